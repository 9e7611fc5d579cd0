"""Scores several methods on one set of photos, and compares them."""
