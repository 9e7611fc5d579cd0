"""The grain pipeline: a resampled, shuffled and endless stream of paired crops."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Protocol

import grain
import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from cardie_jax.errors import require, require_choice

_FLIPPED_AXES = {"none": (), "horizontal": (1,), "both": (0, 1)}


class Examples(Protocol):
    """Dictionaries in which the arrays of three axes are views of one scene."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Mapping[str, Any]: ...


@dataclasses.dataclass(kw_only=True)
class CropSettings:
    """How a training example is cut from a photo. Pixels are picked, never blended."""

    crop: int = 256
    """The side of an example. A smaller photo is mirrored to fill it."""
    spread: bool = False
    """Spread the crop's pixels evenly over most of the photo, as HDRNet's thumbnail does."""
    flips: str = "horizontal"
    """Random mirroring: none, horizontal or both."""

    def check_crops(self) -> None:
        """Refuses values that mean nothing."""
        require(self.crop > 0, "crop must be at least 1.")
        require_choice("flips", self.flips, _FLIPPED_AXES)


def training_stream(
    images: Examples,
    repeats: ArrayLike,
    settings: CropSettings,
    seed: int,
    **columns: ArrayLike,
) -> grain.MapDataset:
    """Epoch after epoch, each a new shuffle in which image i appears `repeats[i]` times.

    An example depends only on the arguments and its position, so a stream resumes by slicing.
    Beside its crops it has its image's `index`, a fresh random `key`, and its entry of each of
    `columns`, such as a loss `weight`. Held-out images have 0 repeats.
    """
    settings.check_crops()
    epoch = np.repeat(np.arange(len(images)), np.asarray(repeats))
    require(len(epoch), "No image is left to train on: give more images, or hold out fewer.")
    per_image = {name: np.asarray(column) for name, column in columns.items()}

    def draw(index: int, rng: np.random.Generator) -> dict[str, Any]:
        example = _crop(images[index], settings, rng)
        example |= {name: column[index] for name, column in per_image.items()}
        return example | {"index": np.int32(index), "key": rng.integers(2**32, size=2, dtype="u4")}

    return grain.MapDataset.source(epoch.tolist()).seed(seed).shuffle().repeat().random_map(draw)


def _crop(
    example: Mapping[str, Any], settings: CropSettings, rng: np.random.Generator
) -> dict[str, Any]:
    views = {name: value for name, value in example.items() if np.ndim(value) == 3}
    picks = [_pick(size, settings, rng) for size in next(iter(views.values())).shape[:2]]
    for axis in _FLIPPED_AXES[settings.flips]:
        picks[axis] = picks[axis][:: rng.choice((1, -1))]
    return {**example, **{name: _take(view, *picks) for name, view in views.items()}}


def _pick(size: int, settings: CropSettings, rng: np.random.Generator) -> Int[np.ndarray, " crop"]:
    """The pixels that a crop takes along one axis."""
    crop = settings.crop
    if size < crop:
        return np.pad(np.arange(size), (0, crop - size), "symmetric")
    span = rng.integers(max(crop, size * 3 // 4), size + 1) if settings.spread else crop
    return rng.integers(size - span + 1) + np.arange(crop) * span // crop


def _take(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    left = columns.min()
    return image[rows, left : columns.max() + 1].take(columns - left, axis=1)
