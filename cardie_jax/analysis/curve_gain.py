"""The curve gain: how much better a tone curve per group predicts targets than one for all."""

import numpy as np
from jaxtyping import Float, Int, Shaped

from cardie_jax.analysis.intervals import Estimate, mean_interval
from cardie_jax.analysis.scenes import scene_folds
from cardie_jax.imaging.tone_sums import BINS, ToneSums

FOLDS = 5
_ERROR_FLOOR = (1 / 255) ** 2
_PRIOR = 0.02
"""Each bin of a group's curve starts with this share of one image's pixels on the pooled curve."""
_CHUNK = 2048


def curve_gain(
    sums: ToneSums, groups: Shaped[np.ndarray, " n"], scenes: Int[np.ndarray, " n"]
) -> Estimate | None:
    """The mean gain in dB on held-out scenes; None with fewer scenes than folds."""
    if len(np.unique(scenes)) < FOLDS:
        return None
    folds, gains = scene_folds(scenes, FOLDS), np.zeros(len(groups))
    for fold in range(FOLDS):
        gains[folds == fold] = held_out_gains(sums, groups, folds == fold)
    return mean_interval(gains, scenes)


def held_out_gains(
    sums: ToneSums, groups: Shaped[np.ndarray, " n"], held_out: Shaped[np.ndarray, " n"]
) -> Float[np.ndarray, " held_out"]:
    """The gain of each held-out pair, with curves fitted on the others."""
    index = np.unique(groups, return_inverse=True)[1]
    members = [np.flatnonzero((index == group) & ~held_out) for group in range(index.max() + 1)]
    counts, totals = (
        np.stack([_total(values, rows) for rows in members]) for values in (sums.counts, sums.sums)
    )
    pooled = _binned_means(counts.sum(axis=0), totals.sum(axis=0))
    prior = _PRIOR * sums.counts[0, 0].sum()
    curves = (totals + prior * pooled) / (counts + prior)
    ratios = [
        squared_errors(sums, rows, pooled) / squared_errors(sums, rows, curves[index[rows]])
        for rows in _chunks(np.flatnonzero(held_out))
    ]
    return 10 * np.log10(np.concatenate(ratios))


def squared_errors(
    sums: ToneSums, rows: Int[np.ndarray, " m"], curves: Float[np.ndarray, "*m 3 256"]
) -> Float[np.ndarray, " m"]:
    """Each pair's mean squared error under a curve, and at least that of one 8-bit level."""
    counts = sums.counts[rows]
    error = sums.squares[rows] + (curves * (counts * curves - 2 * sums.sums[rows])).sum(axis=(1, 2))
    return np.maximum(error / counts.sum(axis=(1, 2)), _ERROR_FLOOR)


def _binned_means(counts: np.ndarray, totals: np.ndarray) -> Float[np.ndarray, "3 256"]:
    """The mean target for each input level, interpolated across levels that never occur."""
    levels = np.arange(BINS)
    return np.stack(
        [
            np.interp(levels, levels[count > 0], total[count > 0] / count[count > 0])
            for count, total in zip(counts, totals, strict=True)
        ]
    )


def _total(values: Shaped[np.ndarray, "n 3 256"], rows: np.ndarray) -> Float[np.ndarray, "3 256"]:
    return np.sum([values[chunk].sum(axis=0, dtype=np.float64) for chunk in _chunks(rows)], axis=0)


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // _CHUNK + 1)
