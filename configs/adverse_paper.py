"""The adverse study as Sanderson and Hasan's code runs it: batch statistics, no normalisation.

    cardie --config=adverse_paper --config.inputs=val/ --config.labels=labels.csv

A CNN then hardly notices darkness, as in the paper. docs/adverse.md explains why.
"""

from cardie_jax.tasks.adverse import AdverseConfig


def get_config() -> AdverseConfig:
    """The preset's settings."""
    return AdverseConfig(
        conditions="dark,overexposed,fog,dark_rainy",
        resize="stretch",
        normalize=False,
        batch_statistics=True,
        batch_size=128,
        confidence=0.25,
        nms_iou=0.7,
        multi_label=False,
    )
