"""What one pass over a set of images leaves behind."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Float, UInt16

from cardie_jax.imaging.tone_sums import ToneSums


@dataclasses.dataclass(frozen=True)
class Measurements:
    """A row for each image, in the order that they were read."""

    table: pd.DataFrame
    """`image`, `median_luminance` and the `FEATURES`; for pairs, also the fit and Eq. 5."""
    color_shares: Float[np.ndarray, "n 6"]
    mean_image: Float[np.ndarray, " p"]
    """Eq. 1: the luminance of the mean image."""
    thumbnails: tuple[UInt16[np.ndarray, "n 16 16"], ...]
    """The inputs' luminance and, for pairs, the targets'."""
    tone_sums: ToneSums | None
    out_of_range: list[str]
    """The images with float values outside [0, 1]."""
