# What more training speakers, or a cohort that training has not met, do for each system.
# --config-dir benchmarks recipe=speakers corpus=librispeech, or corpus=held_out
ubm: {size: 256}
systems: [linear, cosine, svm, ivector, plda]
norms: [none, t]
system:
  plda: {type: ivector, scoring: plda}
