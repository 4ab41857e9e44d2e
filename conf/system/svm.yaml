class: sre.systems.svm:Svm
nap_rank: 0   # nuisance directions to project out; with rank=0, in place of eigenchannels
rank: ${rank}
iterations: 20
relevance: ${relevance}
seed: ${seed}
