"""NIST's speaker recognition evaluations and their LDC training corpora."""
