"""Names the reason, if there is one, for which an image or a pair should be looked at."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Shaped

from cardie_jax.auditing.curve_gain import curve_errors
from cardie_jax.auditing.measurements import Measurements, PairMeasures

PROBLEMS = {
    "blank": "shows nothing",
    "identical": "has a target that equals its input",
    "mirrored": "has one side mirrored or turned",
    "misaligned": "has sides that are shifted, or show different things",
    "blurry_target": "has a target that is blurrier than its input",
    "swapped": "seems to have its sides swapped, against the set's trend",
    "odd_curve": "has a tone curve far from its cluster's",
}
"""Each kind of problem, as the end of a sentence. An image gets the first kind that it has."""

_UNRELATED = 0.3
"""The likeness under which input and target show different things."""
_LEAST_SHIFT = 2
_BLURRY = 1.8
_ODD_DEVIATIONS, _ODD_DB = 3.5, 8.0
_TREND_PAIRS, _TREND_SHARE = 12, 0.8
"""A set has a trend if it has this many pairs, and this share of them follows it."""


def problem_flags(measured: Measurements, clusters: Shaped[np.ndarray, " n"]) -> pd.DataFrame:
    """A boolean column for each kind in `PROBLEMS` that the set can be checked for."""
    flags, pairs = {"blank": measured.blank}, measured.pairs
    if pairs is not None:
        mirrored = pairs.turned_likeness > np.maximum(pairs.likeness + 0.1, 0.5)
        shifted = np.where(
            np.isnan(pairs.shift), pairs.likeness < _UNRELATED, pairs.shift >= _LEAST_SHIFT
        )
        misaligned = (shifted | mirrored) & ~measured.blank
        flags |= {
            "identical": _identical(measured.table["input_psnr"].to_numpy(), pairs),
            "mirrored": mirrored,
            "misaligned": misaligned,
            "blurry_target": pairs.blur > _BLURRY,
            "swapped": _swapped(pairs.changes),
            "odd_curve": _odd_curves(pairs, clusters) & ~misaligned,
        }
    return pd.DataFrame(flags)


def first_problems(flags: pd.DataFrame) -> pd.Series:
    """The column `problem`: each row's first kind, or ""."""
    return flags.idxmax(axis=1).where(flags.any(axis=1), "")


def _identical(psnr: Float[np.ndarray, " n"], pairs: PairMeasures) -> Bool[np.ndarray, " n"]:
    """Equal sides or, in a set whose sides differ much more, sides equal but for compression."""
    same_tone = (pairs.tone_change < 0.015) | (psnr > 42)  # Rounding weighs more in the dark.
    return same_tone & (psnr >= np.clip(np.median(psnr) + 12, 28, 80))


def _swapped(changes: Float[np.ndarray, "n k"]) -> Bool[np.ndarray, " n"]:
    """Pairs whose changes run against the trend. Swapping a pair's sides negates them.

    The trend is Fisher's discriminant between the changes and their negatives. It is found twice,
    the second time without the pairs that the first one suspects.
    """
    scaled = np.arcsinh(changes / (np.median(np.abs(changes), axis=0) + 0.01))
    along = np.ones(len(changes))
    for _ in range(2):
        if len(usual := scaled[along > 0]) < _TREND_PAIRS:
            return np.zeros(len(changes), bool)
        spread = np.cov(usual.T) + 0.05 * np.eye(scaled.shape[1])
        along = scaled @ np.linalg.solve(spread, usual.mean(axis=0))
    has_trend = np.mean(along > 0.5) >= _TREND_SHARE
    return has_trend & (along < -max(0.15 * np.median(along), 1))


def _odd_curves(pairs: PairMeasures, clusters: np.ndarray) -> Bool[np.ndarray, " n"]:
    """Pairs that their cluster's curve fits far worse than the rest, in deviations and in dB."""
    errors = pd.Series(10 * np.log10(curve_errors(pairs.pixels, clusters)))
    excess = (errors - errors.groupby(clusters).transform("median")).to_numpy()
    return excess > max(_ODD_DEVIATIONS * 1.4826 * float(np.median(np.abs(excess))), _ODD_DB)
