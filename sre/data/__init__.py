"""Recordings, corpus tables and protocols, with validation and data leakage checks."""
