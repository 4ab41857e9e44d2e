"""The results of `sre eval`, `sre compare` and `sre diagnose`, and their output formats."""
