class: sre.systems.ivector:Ivector
rank: 150         # the i-vectors' dimension
iterations: 10
lda_rank: null    # null keeps every dimension, which is WCCN alone
scoring: cosine   # or plda
seed: ${seed}
