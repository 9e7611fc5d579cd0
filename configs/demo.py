"""An audit of pairs made from photos that scikit-image ships; needs no data or download.

cardie --config=demo
"""

from cardie_jax.tasks.demo import DemoConfig


def get_config() -> DemoConfig:
    """The preset's settings."""
    return DemoConfig()
