"""Audit, rebalance and stress-test image-enhancement data."""
