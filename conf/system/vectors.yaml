class: sre.systems.given:Vectors
source: null      # one vector a recording: an .scp, .ark or .npz, or a list of them
centre: false     # as it stands, the plain cosine, which needs no training set
nap_rank: 0
wccn: false
lda_rank: null
scoring: cosine   # or plda, svm
seed: ${seed}
