"""resampling_tone with a tiny network, for a laptop's CPU.

    cardie --config=resampling_tone_small --config.inputs=low/ --config.targets=high/

docs/resampling.md describes the study.
"""

from cardie_jax.tasks.study import StudyConfig


def get_config() -> StudyConfig:
    """The preset's settings."""
    return StudyConfig(
        network="hdrnet_tiny",
        steps=1000,
        learning_rate=3e-3,
        schedule="cosine",
        evaluations=2,
        crop=16,
        spread=True,
        arms="none,random,semantic,cardie,operator,smooth,dro,relight",
    )
