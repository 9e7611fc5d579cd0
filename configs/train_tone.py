"""Finds and trains the small tone model that suits a set of pairs, on a laptop's CPU.

    cardie --config=train_tone --config.inputs=low/ --config.targets=high/

It tries a few networks and strategies by cross-validation. docs/training.md has its results.
"""

from cardie_jax.tasks.train import ToneConfig


def get_config() -> ToneConfig:
    """The preset's settings, which are those of `curves`; other candidates scale them."""
    return ToneConfig(
        network="auto",
        resample="auto",
        steps=1000,
        learning_rate=1e-2,
        schedule="cosine",
        beta2=0.99,
        weight_decay=0.3,
        evaluations=1,
        crop=16,
        spread=True,
    )
