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
_SAME_TONE = 0.015
_ODD_DEVIATIONS, _ODD_DB = 3.5, 8.0
_TREND_PAIRS, _TREND_SHARE = 12, 0.8
"""A set has a trend if it has this many pairs, and this share of them follows it."""
_CLEAR, _RARE_DEVIATIONS = 0.5, 2.33
"""A swapped pair lies clearly against the trend, and where under 1% of sound pairs would."""
_ALIEN_DEVIATIONS = 6.5
"""A pair this far from the trend either way round is odd, not swapped. Sound ones reach 5.6."""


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
    return (pairs.tone_change < _SAME_TONE) & (psnr >= np.clip(np.median(psnr) + 12, 28, 80))


def _swapped(changes: Float[np.ndarray, "n k"]) -> Bool[np.ndarray, " n"]:
    """Pairs whose changes run against the trend. Swapping a pair's sides negates them.

    The trend is found twice, the second time without the pairs that the first one suspects.
    """
    scaled = np.arcsinh(changes / (np.median(np.abs(changes), axis=0) + 0.01))
    along = np.ones(len(changes))
    for _ in range(2):
        if np.count_nonzero(along > 0) < _TREND_PAIRS:
            return np.zeros(len(changes), bool)
        along, misfit = _against_others(scaled, usual=along > 0)
    if np.mean(along > _CLEAR) < _TREND_SHARE:
        return np.zeros(len(changes), bool)
    middle = np.median(along)  # A discriminant's variance is at most its mean.
    limit = min(-_CLEAR, middle - _RARE_DEVIATIONS * np.sqrt(middle))
    return (along < limit) & (misfit < _ALIEN_DEVIATIONS)


def _against_others(
    changes: Float[np.ndarray, "n k"], usual: Bool[np.ndarray, " n"]
) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """Compares each pair with the other `usual` ones. Among few, an odd one would vouch for itself.

    Returns:
        Fisher's discriminant between the usual changes and their negatives, and the Mahalanobis
        distance of the pair from the usual changes once its sides are swapped.
    """
    others, own = (usual.sum() - usual)[:, None], changes * usual[:, None]
    means = (own.sum(axis=0) - own) / others
    squares = (own.T @ own - own[:, :, None] * own[:, None]) / others[..., None]
    spreads = squares - means[:, :, None] * means[:, None] + 0.05 * np.eye(changes.shape[1])
    gaps = -changes - means
    trend, scaled_gaps = np.linalg.solve(spreads, np.stack([means, gaps], -1)).transpose(2, 0, 1)
    return np.vecdot(changes, trend), np.sqrt(np.vecdot(gaps, scaled_gaps))


def _odd_curves(pairs: PairMeasures, clusters: np.ndarray) -> Bool[np.ndarray, " n"]:
    """Pairs that their cluster's curve fits far worse than the rest, in deviations and in dB."""
    errors = pd.Series(10 * np.log10(curve_errors(pairs.pixels, clusters)))
    excess = (errors - errors.groupby(clusters).transform("median")).to_numpy()
    return excess > max(_ODD_DEVIATIONS * 1.4826 * float(np.median(np.abs(excess))), _ODD_DB)
