"""Composition and validation of settings from YAML files and the command line."""
