"""Held-out photos before and after one or more trained networks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from cardie_jax.report.drawing import image_uri, picture
from cardie_jax.report.formatting import number
from cardie_jax.report.page import Gallery, Picture
from cardie_jax.wording import listing

if TYPE_CHECKING:
    from cardie_jax.training.restoration import Restoration

_PICTURES, _HEIGHT = 5, 128
_DETAIL = _HEIGHT, 192
"""The size of the part of a photo that is shown pixel for pixel."""


def training_galleries(task: Restoration, model: Any, scored: pd.DataFrame) -> list[Gallery]:
    """The images that gained least and a typical few; also at 1:1, if the network can denoise."""
    changes = (scored["psnr"] - scored["input_psnr"]).nsmallest(_PICTURES)
    models, typical = {"result": model}, typical_images(scored)
    caption = f"Their PSNR changed by {listing([number(c, '+.2f') for c in changes])} dB."
    worst = comparison(task, models, scored.loc[changes.index])
    galleries = [
        worst._replace(title="The worst", caption=caption),
        comparison(task, models, typical),
    ]
    if task.images.paired and not getattr(model, "pointwise", False):
        galleries.append(comparison(task, models, typical, detail=True))
    return galleries


def typical_images(held: pd.DataFrame) -> pd.DataFrame:
    """A few of the `held` images, of different scenes and clusters, with the minority's first."""
    held = held.drop_duplicates("scene")
    turns = held.assign(turn=held.groupby("cluster").cumcount(), common=~held["minority"])
    return turns.sort_values(["turn", "common"], kind="stable")[:_PICTURES]


def comparison(
    task: Restoration, models: Mapping[str, Any], chosen: pd.DataFrame, detail: bool = False
) -> Gallery:
    """The inputs, each model's results and the targets, for the `chosen` rows of a split.

    Shrinking a photo hides its noise. So with `detail`, and always for clean photos that were
    given noise, the pictures are the centres of the photos, pixel for pixel.
    """
    from cardie_jax.models.restoration.tiling import restore

    detail = detail or not task.images.paired
    labels = ["input", *models, "target"]
    title = "Held-out images at 1:1" if detail else "Held-out images"
    caption = f"From the left, of the clusters {listing(list(chosen['cluster']))}."
    gallery = Gallery(title, caption, {label: [] for label in labels})
    for index, name in chosen["image"].items():
        before, after = task.pair(index)
        versions = [before, *(restore(model, before) for model in models.values()), after]
        for label, pixels in zip(labels, versions, strict=True):
            shown = _centre(name, pixels) if detail else picture(name, pixels, height=_HEIGHT)
            gallery.rows[label].append(shown)
    return gallery


def _centre(name: str, image: Shaped[np.ndarray, "h w 3"]) -> Picture:
    """Lossless, as JPEG would remove or add the very noise that is to be judged."""
    top, left = np.maximum(np.subtract(image.shape[:2], _DETAIL) // 2, 0)
    return Picture(name, image_uri(image[top : top + _DETAIL[0], left : left + _DETAIL[1]], "png"))
