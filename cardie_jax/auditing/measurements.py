"""What one pass over a set of images leaves behind."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, UInt16, UInt64

from cardie_jax.imaging.measures.features import FEATURES
from cardie_jax.imaging.measures.tone_sums import ToneSums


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
    digests: UInt64[np.ndarray, " n"]
    """Equal for inputs whose 128×128 grids are."""
    tone_sums: ToneSums | None
    shifts: tuple[Int[np.ndarray, "n 2"], Float[np.ndarray, " n"]] | None
    """For pairs, the result of `phase_shift` at 64×64."""
    out_of_range: list[str]
    """The images with float values outside [0, 1]."""

    @property
    def features(self) -> Float[np.ndarray, "n features"]:
        """The `FEATURES` of each image."""
        return self.table[list(FEATURES)].to_numpy(np.float32)
