"""Trains HDRNet on pairs, with resampling; resumes when run again.

    cardie --config=train_hdrnet --config.inputs=low/ --config.targets=high/

The full network with CARDIE's training: Adam at 1e-4 for 30 epochs. It wants an accelerator.
"""

from cardie_jax.tasks.train import TrainConfig


def get_config() -> TrainConfig:
    """The preset's settings."""
    return TrainConfig(network="hdrnet", spread=True)
