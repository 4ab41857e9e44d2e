"""Parsing of text tables of any dialect, and detection of their columns."""
