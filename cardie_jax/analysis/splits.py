"""Divides a set into training, validation and test parts, keeping each scene in one."""

from fractions import Fraction

import numpy as np
from jaxtyping import Int, Shaped

from cardie_jax.analysis.scenes import scene_folds

TRAIN, VALIDATION, TEST, UNUSED = "train", "validation", "test", "unused"

type Parts = Shaped[np.ndarray, " n"]
"""The name of each image's part."""


def hold_out_fold(scenes: Int[np.ndarray, " n"], folds: int, fold: int) -> Parts:
    """Makes one of `folds` the test part, and the others the training part."""
    return np.where(scene_folds(scenes, folds) == fold, TEST, TRAIN).astype(object)


def with_validation(parts: Parts, scenes: Int[np.ndarray, " n"], share: float) -> Parts:
    """Sets whole scenes aside from the training part, unless there is a validation part."""
    trained = np.flatnonzero(parts == TRAIN)
    units = len(np.unique(scenes[trained]))
    if VALIDATION in parts or units < 2:
        return parts
    ratio = max(Fraction(share).limit_denominator(min(units, 1000)), Fraction(1, units))
    # The last folds, since the first ones are dealt the largest scenes.
    held = scene_folds(scenes[trained], ratio.denominator) >= ratio.denominator - ratio.numerator
    parts = parts.copy()
    parts[trained[held]] = VALIDATION
    return parts
