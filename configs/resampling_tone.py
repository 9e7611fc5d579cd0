"""Does resampling help HDRNet? CARDIE's Tables 5 and 6, with intervals.

    cardie --config=resampling_tone --config.inputs=low/ --config.targets=high/

64 trainings of the full network, so it wants an accelerator.
"""

from cardie_jax.tasks.study import StudyConfig


def get_config() -> StudyConfig:
    """The preset's settings."""
    return StudyConfig(
        network="hdrnet",
        spread=True,
        arms="none,random,semantic,cardie,operator,smooth,dro,relight",
    )
