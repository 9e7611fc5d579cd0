"""Frozen classifiers and detectors under bad light and weather."""
