"""The result of one pass over a set of images."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, UInt16, UInt64

from cardie_jax.imaging.measures.features import FEATURES
from cardie_jax.imaging.measures.sketches import Sketches


class PairMeasures(NamedTuple):
    """How each target differs from its input."""

    pixels: UInt16[np.ndarray, "n 2 p 3"]
    """The same few hundred pixels of the input and of the target, on which curves are fitted."""
    changes: Float[np.ndarray, "n 8"]
    """The log of the target's statistic over the input's: the means of red, green and blue, their
    deviations, the chroma, and the fine detail."""
    tone_change: Float[np.ndarray, " n"]
    """The distance between the two sides at 8×8, beyond rounding, relative to their brightness."""
    likeness: Float[np.ndarray, " n"]
    """The correlation of their edges at 16×16."""
    turned_likeness: Float[np.ndarray, " n"]
    """The same with the target mirrored or turned, at best; 0 if `likeness` leaves no doubt."""
    shift: Float[np.ndarray, " n"]
    """The pixels by which the sides are clearly shifted; NaN if no shift, even of 0, is clear."""
    blur: Float[np.ndarray, " n"]
    """How many times weaker the shared fine detail is in the target, relative to coarse detail."""

    @property
    def log_gains(self) -> Float[np.ndarray, "n 3"]:
        """The log of each channel's mean in the target over its mean in the input."""
        return self.changes[:, :3]


class Previews(NamedTuple):
    """Every image at 64×64, as a row of a JPEG sheet. A target stands right of its input."""

    sheets: list[bytes]
    sheet: Int[np.ndarray, " n"]
    slot: Int[np.ndarray, " n"]


@dataclasses.dataclass(frozen=True)
class Measurements:
    """A row for each image, in the order that they were read."""

    table: pd.DataFrame
    """`image`, `median_luminance` and the `FEATURES`; for pairs, also the fit and Eq. 5."""
    color_shares: Float[np.ndarray, "n 6"]
    mean_image: Float[np.ndarray, " p"]
    """Eq. 1: the luminance of the mean image."""
    sizes: Int[np.ndarray, "n 2"]
    digests: UInt64[np.ndarray, " n"]
    """Equal for inputs whose 128×128 grids are."""
    blank: Bool[np.ndarray, " n"]
    """Whether the image, or its target, shows nothing."""
    sketches: Sketches
    """Of the targets, where there are any that are not blank, and otherwise of the inputs."""
    previews: Previews
    pairs: PairMeasures | None
    out_of_range: list[str]
    """The images with values below black or above white."""

    @property
    def features(self) -> Float[np.ndarray, "n features"]:
        """The `FEATURES` of each image."""
        return self.table[list(FEATURES)].to_numpy(np.float32)
