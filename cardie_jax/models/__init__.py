"""Flax NNX networks and their weights."""
