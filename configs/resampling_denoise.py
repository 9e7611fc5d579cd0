"""Does resampling help NAFNet? CARDIE's Tables 5 and 6, with intervals.

    cardie --config=resampling_denoise --config.inputs=clean/ --config.harder

48 trainings of NAFNet at width 32, so it wants an accelerator.
"""

from cardie_jax.tasks.study import StudyConfig


def get_config() -> StudyConfig:
    """The preset's settings."""
    return StudyConfig(network="nafnet32")
