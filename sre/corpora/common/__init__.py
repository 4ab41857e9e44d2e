"""The readers and the protocol construction that several corpora share."""
