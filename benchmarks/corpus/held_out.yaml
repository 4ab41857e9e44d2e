# --config-dir benchmarks corpus=held_out corpus.root=DIR
name: held_out
prepare: held_out.py:prepare
scale: small
root: null
every: 3
