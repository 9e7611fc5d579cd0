"""Fits a look that helps a frozen classifier or detector on your own labelled photos.

    cardie --config=tune --config.inputs=night/ --config.labels=boxes.json

docs/tuning.md has results.
"""

from cardie_jax.tasks.tune import TuneConfig


def get_config() -> TuneConfig:
    """The preset's settings."""
    return TuneConfig(conditions="none", enhancers="none")
