"""Held-out photos before and after one or more trained networks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from cardie_jax.report.drawing import picture
from cardie_jax.report.page import Gallery
from cardie_jax.wording import listing

if TYPE_CHECKING:
    from cardie_jax.models.restoration.restorers import Restorer
    from cardie_jax.training.restoration import Restoration

_PICTURES, _HEIGHT = 5, 128
_DETAIL = 64, 96
"""The part of a photo that is shown where the difference is noise."""


def examples(images: pd.DataFrame, part: str) -> pd.DataFrame:
    """A few images of a part, of different scenes and clusters, with the minority's first."""
    held = images[images["part"] == part].drop_duplicates("scene")
    turns = held.assign(turn=held.groupby("cluster").cumcount(), common=~held["minority"])
    return turns.sort_values(["turn", "common"], kind="stable")[:_PICTURES]


def comparison(
    task: "Restoration", models: Mapping[str, "Restorer"], chosen: pd.DataFrame
) -> Gallery:
    """The inputs, each model's results and the targets, for the `chosen` rows of a split."""
    from cardie_jax.models.restoration.tiling import restore

    show = (lambda image: image) if task.images.paired else _detail
    labels = ["input", *models, "target"]
    caption = f"From the left, of the clusters {listing(list(chosen['cluster']))}."
    gallery = Gallery("Held-out images", caption, {label: [] for label in labels})
    for index, name in chosen["image"].items():
        before, after = task.pair(index)
        versions = [before, *(restore(model, before) for model in models.values()), after]
        for label, pixels in zip(labels, versions, strict=True):
            gallery.rows[label].append(picture(name, show(pixels), height=_HEIGHT))
    return gallery


def _detail(image: Shaped[np.ndarray, "h w 3"]) -> Shaped[np.ndarray, "y x 3"]:
    top, left = np.maximum(np.subtract(image.shape[:2], _DETAIL) // 2, 0)
    return image[top : top + _DETAIL[0], left : left + _DETAIL[1]]
