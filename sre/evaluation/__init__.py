"""Metrics, comparison and calibration of score sets from any source."""
