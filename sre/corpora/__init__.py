"""One `prepare` function for each corpus or list format. Each returns a `Corpus`."""
