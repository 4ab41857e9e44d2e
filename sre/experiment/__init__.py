"""Running experiments, and reading, exporting, comparing and diagnosing finished ones."""
