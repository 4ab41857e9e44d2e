"""A trained system: its file, verification and identification."""
