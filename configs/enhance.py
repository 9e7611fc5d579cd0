"""Applies an operator to a folder, into WORKDIR/images.

cardie --config=enhance --config.inputs=photos/ --config.operator=reinhard
"""

from cardie_jax.tasks.enhance import EnhanceConfig


def get_config() -> EnhanceConfig:
    """The preset's settings."""
    return EnhanceConfig()
