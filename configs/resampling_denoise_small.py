"""resampling_denoise with a tiny network and small photos, for a laptop's CPU.

    cardie --config=resampling_denoise_small --config.inputs=clean/ --config.harder

docs/resampling.md describes the study.
"""

from cardie_jax.tasks.study import StudyConfig


def get_config() -> StudyConfig:
    """The preset's settings."""
    return StudyConfig(
        network="nafnet_tiny",
        max_side=128,
        steps=600,
        batch_size=8,
        learning_rate=1e-2,
        schedule="cosine",
        beta2=0.9,
        clip_norm=0.01,
        evaluations=1,
        crop=16,
    )
