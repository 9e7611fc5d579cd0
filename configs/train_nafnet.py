"""Trains NAFNet on pairs, or on clean photos with synthetic noise.

    cardie --config=train_nafnet --config.inputs=clean/

Width 32 with CARDIE's training: Adam at 1e-4 for 30 epochs. It wants an accelerator.
"""

from cardie_jax.tasks.train import TrainConfig


def get_config() -> TrainConfig:
    """The preset's settings."""
    return TrainConfig(network="nafnet32")
