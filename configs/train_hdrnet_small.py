"""train_hdrnet with a small network, for a laptop's CPU.

    cardie --config=train_hdrnet_small --config.inputs=low/ --config.targets=high/

docs/training.md describes it.
"""

from cardie_jax.tasks.train import TrainConfig


def get_config() -> TrainConfig:
    """The preset's settings."""
    return TrainConfig(
        network="hdrnet_small",
        steps=2000,
        learning_rate=1e-3,
        schedule="cosine",
        evaluations=10,
        crop=64,
        spread=True,
    )
