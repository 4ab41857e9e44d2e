"""Normalisation, calibration, fusion, metrics and intervals, on plain arrays."""
