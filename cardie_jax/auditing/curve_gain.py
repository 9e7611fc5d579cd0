"""The curve gain: how much better a tone curve per group predicts targets than one for all."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from cardie_jax.analysis.intervals import Estimate, mean_interval
from cardie_jax.analysis.scenes import scene_folds
from cardie_jax.imaging.color import AnyArray
from cardie_jax.imaging.measures.tone_sums import ToneSums, bin_levels

Refit = Callable[[Bool[np.ndarray, " n"]], np.ndarray]
"""Gives every pair's group, having looked only at the targets of the pairs marked True."""

FOLDS = 5
_ERROR_FLOOR = (1 / 255) ** 2
_PRIOR = 0.002
"""Each bin of a group's curve starts with this share of one image's pixels on the pooled curve."""
_CHUNK = 256


def curve_gain(
    sums: ToneSums, groups: Shaped[np.ndarray, " n"] | Refit, scenes: Int[np.ndarray, " n"]
) -> Estimate | None:
    """The mean gain in dB on held-out scenes; None with fewer scenes than folds."""
    if len(np.unique(scenes)) < FOLDS:
        return None
    folds, gains = scene_folds(scenes, FOLDS), np.zeros(len(scenes))
    for fold in range(FOLDS):
        seen = folds != fold
        index = np.unique(groups(seen) if callable(groups) else groups, return_inverse=True)[1]
        pooled, curves = _fit_curves(sums, index, seen)
        for rows in _chunks(np.flatnonzero(~seen)):
            errors = [
                squared_errors(sums, rows, fitted) for fitted in (pooled, curves[index[rows]])
            ]
            gains[rows] = 10 * np.log10(errors[0] / errors[1])
    return mean_interval(gains, scenes)


def group_errors(sums: ToneSums, groups: Shaped[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Each pair's error under the curve of its group."""
    index = np.unique(groups, return_inverse=True)[1]
    _, curves = _fit_curves(sums, index, np.ones(len(index), bool))
    chunks = _chunks(np.arange(len(index)))
    return np.concatenate([squared_errors(sums, rows, curves[index[rows]]) for rows in chunks])


def squared_errors(
    sums: ToneSums, rows: Int[np.ndarray, " m"], curves: Float[np.ndarray, "*m 3 bins"]
) -> Float[np.ndarray, " m"]:
    """Each pair's mean squared error under a curve, and at least that of one 8-bit level."""
    counts, totals, squares = sums.take(rows)
    error = squares + (curves * (counts * curves - 2 * totals)).sum(axis=(1, 2))
    return np.maximum(error / (3 * int(counts[0, 0].sum())), _ERROR_FLOOR)


def _fit_curves(
    sums: ToneSums, index: Int[np.ndarray, " n"], seen: Bool[np.ndarray, " n"]
) -> tuple[Float[np.ndarray, "3 bins"], Float[np.ndarray, "groups 3 bins"]]:
    """The pooled curve, and each group's, shrunk towards it."""
    members = [np.flatnonzero((index == group) & seen) for group in range(index.max() + 1)]
    counts, totals = (
        np.stack([_total(values, rows) for rows in members]) for values in (sums.counts, sums.sums)
    )
    pooled = np.stack(list(map(_binned_means, counts.sum(axis=0), totals.sum(axis=0))))
    prior = _PRIOR * sums.counts[0, 0].sum()
    return pooled, (totals + prior * pooled) / (counts + prior)


def _binned_means(counts: np.ndarray, totals: np.ndarray) -> Float[np.ndarray, " bins"]:
    """The mean target for each input level, interpolated across levels that never occur."""
    levels, occurs = bin_levels(), counts > 0
    return np.interp(levels, levels[occurs], totals[occurs] / counts[occurs])


def _total(values: Shaped[AnyArray, "n 3 bins"], rows: np.ndarray) -> Float[np.ndarray, "3 bins"]:
    return np.sum([values[chunk].sum(axis=0, dtype=np.float64) for chunk in _chunks(rows)], axis=0)


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // _CHUNK + 1)
