"""Compiled loops for the operations that BLAS alone leaves slow."""
