"""Learns a readable rule for which enhancer to use on which image, from a sweep.

    cardie --config=route --config.inputs=val/ --config.labels=labels.csv

docs/routing.md describes the rule.
"""

from cardie_jax.tasks.route import RouteConfig


def get_config() -> RouteConfig:
    """The preset's settings."""
    return RouteConfig(enhancers="equalize,retinex,auto_levels,auto_gamma,clahe")
