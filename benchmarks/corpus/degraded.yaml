# --config-dir benchmarks corpus=degraded corpus.root=DIR
name: degraded
prepare: degraded.py:prepare
root: null
sets: [test-clean, test-other]
