"""train_nafnet with a small network, for a laptop's CPU.

    cardie --config=train_nafnet_small --config.inputs=clean/

docs/training.md describes it.
"""

from cardie_jax.tasks.train import TrainConfig


def get_config() -> TrainConfig:
    """The preset's settings."""
    return TrainConfig(
        network="nafnet_small",
        steps=1000,
        batch_size=8,
        learning_rate=4e-3,
        schedule="cosine",
        beta2=0.9,
        clip_norm=0.01,
        evaluations=4,
        crop=32,
    )
