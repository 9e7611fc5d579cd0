"""The scenes of a scanned set: the one grouping that splits, folds and intervals keep together."""

import numpy as np
from jaxtyping import Int

from cardie_jax.analysis.scenes import find_scenes
from cardie_jax.auditing.measurements import Measurements


def scenes_of(measured: Measurements) -> Int[np.ndarray, " n"]:
    """Each image's scene, as a number from 0."""
    return find_scenes(*measured.thumbnails)
