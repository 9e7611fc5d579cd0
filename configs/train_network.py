"""Trains a network of your own, on pairs or on clean photos with synthetic noise.

    cardie --config=train_network --config.network=mine.py:Net --config.inputs=low/ \\
        --config.targets=high/

A short run on small crops to start from. docs/extending.md shows how to write the network.
"""

from cardie_jax.tasks.train import TrainConfig


def get_config() -> TrainConfig:
    """The preset's settings."""
    return TrainConfig(
        network="nafnet_small",
        steps=1000,
        batch_size=8,
        learning_rate=2e-3,
        schedule="cosine",
        beta2=0.99,
        evaluations=4,
        crop=48,
    )
