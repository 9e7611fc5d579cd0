"""What bad light and weather cost a classifier or detector, and which enhancer wins it back.

    cardie --config=adverse --config.inputs=val/ --config.labels=labels.csv

Models run as they do when deployed. docs/adverse.md has results.
"""

from cardie_jax.tasks.adverse import AdverseConfig


def get_config() -> AdverseConfig:
    """The preset's settings."""
    return AdverseConfig()
