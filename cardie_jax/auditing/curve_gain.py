"""The curve gain: how much better a tone curve per group predicts targets than none.

Both predictions start from one colour mapping that is fitted to the whole set, so an operator that
treats every pixel of one colour alike gains nothing, however the groups differ in colour.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt16

from cardie_jax.analysis.intervals import Estimate, mean_interval
from cardie_jax.analysis.scenes import scene_folds

type Refit = Callable[[Bool[np.ndarray, " n"]], np.ndarray]
"""Gives every pair's group, fitted only on the targets of the pairs marked True."""
type PixelPairs = UInt16[np.ndarray, "n 2 p 3"]
"""The same `p` pixels of each pair's input and target."""

FOLDS = 5
_ERROR_FLOOR = (1 / 255) ** 2
_FITTED_PIXELS = 2**17
"""The most pixels that the mappings and curves are fitted on."""
_NODES = 17
"""The nodes along each axis of the mapping's lattice, evenly spaced in √value."""
_STIFFNESS = 0.03
_BINS, _COARSENING = 320, 5
"""The shared curves have a bin for every 8-bit level, and 64 more among the shadows. A group's
curves have one for every five of these."""
_PRIOR = 0.005
"""Each bin of a group's curve starts with this share of one image's pixels at no change."""
_CHUNK = 256


class _Fold(NamedTuple):
    """The errors of a mapping that was fitted without the fold."""

    held_out: Bool[np.ndarray, " n"]
    fitted: Float[np.ndarray, "seen q 3"]
    """On the pixels that it was fitted on."""
    scored: Float[np.ndarray, "held_out p 3"]


class CurveGain:
    """Scores groupings of one set of pairs, which share its folds and colour mappings."""

    def __init__(self, pixels: PixelPairs, scenes: Int[np.ndarray, " n"]) -> None:
        self._pixels, self._scenes, self._few = pixels, scenes, _thinned(pixels)

    def of(self, groups: Shaped[np.ndarray, " n"] | Refit) -> Estimate | None:
        """The mean gain in dB on held-out scenes; None with fewer scenes than folds.

        A pair whose group is −1 is left out.
        """
        known = np.ones(len(self._scenes), bool) if callable(groups) else groups != -1
        if len(np.unique(self._scenes[known])) < FOLDS:
            return None
        gains = np.zeros(len(known))
        for held_out, fitted, scored in self._folds:
            labels = groups(~held_out) if callable(groups) else groups
            index = np.unique(labels, return_inverse=True)[1]
            curves = _group_curves(self._few[~held_out, 0], fitted, index[~held_out], index.max())
            rows = np.flatnonzero(held_out)
            for part in _chunks(len(rows)):
                moved = curves.take(_group_bins(self._pixels[rows[part], 0], index[rows[part]]))
                ratio = _mean_squares(scored[part]) / _mean_squares(scored[part] - moved)
                gains[rows[part]] = 10 * np.log10(ratio)
        return mean_interval(gains[known], self._scenes[known])

    @functools.cached_property
    def _folds(self) -> list[_Fold]:
        folds = scene_folds(self._scenes, FOLDS)
        parts = [_normal_equations(self._few[folds == fold]) for fold in range(FOLDS)]
        found = []
        for fold in range(FOLDS):
            grams, moments = zip(*parts[:fold], *parts[fold + 1 :], strict=True)
            lattice, held_out = _solve(sum(grams), np.sum(moments, axis=0)), folds == fold
            seen, unseen = self._few[~held_out], self._pixels[held_out]
            fitted, scored = _lattice_errors(lattice, seen), _lattice_errors(lattice, unseen)
            shared = _binned_means(_bins(seen[:, 0]), fitted, 3 * _BINS, prior=1)
            fitted -= shared.take(_bins(seen[:, 0]))
            scored -= shared.take(_bins(unseen[:, 0]))
            found.append(_Fold(held_out, fitted, scored))
        return found


def curve_errors(pixels: PixelPairs, groups: Shaped[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Each pair's mean squared error under its group's tone curves alone."""
    index, few = np.unique(groups, return_inverse=True)[1], _thinned(pixels)
    shared = _binned_means(_bins(few[:, 0]), _change(few), 3 * _BINS, prior=0.01)

    def remaining(pairs: PixelPairs) -> np.ndarray:
        return _change(pairs) - shared.take(_bins(pairs[:, 0]))

    curves = _group_curves(few[:, 0], remaining(few), index, index.max())
    errors = [
        _mean_squares(
            remaining(pixels[part]) - curves.take(_group_bins(pixels[part, 0], index[part]))
        )
        for part in _chunks(len(pixels))
    ]
    return np.concatenate(errors)


def _thinned(pixels: PixelPairs) -> PixelPairs:
    """Equally many pixels of each pair, and about `_FITTED_PIXELS` at most."""
    order = np.random.default_rng(0).permutation(pixels.shape[2])
    return pixels.take(order[: max(_FITTED_PIXELS // len(pixels), 4)], axis=2)


def _change(pixels: PixelPairs) -> Float[np.ndarray, "n p 3"]:
    return (pixels[:, 1].astype(np.float32) - pixels[:, 0]) / 65535


def _mean_squares(errors: Float[np.ndarray, "n p 3"]) -> Float[np.ndarray, " n"]:
    """Each pair's mean squared error, and at least that of one 8-bit level."""
    flat = errors.reshape(len(errors), -1)
    return np.maximum(np.vecdot(flat, flat) / flat.shape[1], _ERROR_FLOOR)


def _chunks(length: int) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, length, _CHUNK)]


@functools.cache
def tone_bins() -> Int[np.ndarray, " 65536"]:
    """The bin of each 16-bit level."""
    unit = np.arange(65536) / 65535
    return (255 * unit + 64 * unit**0.25 + 0.5).astype(np.int32)


def _bins(inputs: UInt16[np.ndarray, "n p 3"]) -> Int[np.ndarray, "n p 3"]:
    """The bins of the three channels' curves, one curve after another."""
    starts = np.tile(np.arange(3, dtype=np.int32) * _BINS, (inputs.shape[1], 1))
    return tone_bins().take(inputs) + starts


def _group_bins(inputs: UInt16[np.ndarray, "n p 3"], index: np.ndarray) -> Int[np.ndarray, "n p 3"]:
    return (_bins(inputs) + 3 * _BINS * index.astype(np.int32)[:, None, None]) // _COARSENING


def _group_curves(
    inputs: np.ndarray, errors: np.ndarray, index: np.ndarray, last: np.integer
) -> np.ndarray:
    """The mean error in each of the `_group_bins` of the groups from 0 to `last`."""
    length = (last + 1) * 3 * _BINS // _COARSENING
    return _binned_means(_group_bins(inputs, index), errors, length, _PRIOR * inputs.shape[1] + 1)


def _binned_means(bins: np.ndarray, values: np.ndarray, length: int, prior: float) -> np.ndarray:
    """The mean of each bin's values and of `prior` zeros."""
    totals, counts = (np.bincount(bins.ravel(), w, length) for w in (values.ravel(), None))
    return (totals / (counts + prior)).astype(np.float32)


def _interpolation(inputs: UInt16[np.ndarray, "*shape 3"]) -> Any:
    """The sparse matrix that interpolates the lattice, trilinearly, at each colour."""
    from scipy.sparse import csr_array

    places = np.sqrt(inputs.reshape(-1, 3).T.astype(np.float32, order="C") / 65536) * (_NODES - 1)
    cells, strides = np.floor(places), np.array([_NODES**2, _NODES, 1], np.int32)
    red, green, blue = zip(1 - (places - cells), places - cells, strict=True)
    weights = np.column_stack([r * g * b for r in red for g in green for b in blue])
    corners = np.array(list(itertools.product((0, 1), repeat=3)), np.int32) @ strides
    nodes = (strides.astype(np.float32) @ cells).astype(np.int32)[:, None] + corners
    starts = np.arange(0, weights.size + 1, 8, dtype=np.int32)
    return csr_array((weights.ravel(), nodes.ravel(), starts), (len(weights), _NODES**3))


def _normal_equations(pixels: PixelPairs) -> tuple[Any, Float[np.ndarray, "nodes 3"]]:
    matrix = _interpolation(pixels[:, 0])
    return matrix.T @ matrix, matrix.T @ _change(pixels).reshape(-1, 3)


def _solve(gram: Any, moments: Float[np.ndarray, "nodes 3"]) -> Float[np.ndarray, "nodes 3"]:
    """The lattice of least squared error plus bending, by conjugate gradients."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import cg

    system = (gram + _STIFFNESS * _bending()).tocsr()
    scaling = diags_array(1 / system.diagonal())
    columns = [cg(system, moment, rtol=1e-4, maxiter=200, M=scaling)[0] for moment in moments.T]
    return np.column_stack(columns).astype(np.float32)


@functools.cache
def _bending() -> Any:
    """The quadratic form that sums the squared second differences along each axis."""
    from scipy.sparse import csr_array, kronsum

    second = np.diff(np.eye(_NODES, dtype=np.float32), 2, axis=0)
    return functools.reduce(kronsum, [csr_array(second.T @ second)] * 3)


def _lattice_errors(lattice: np.ndarray, pixels: PixelPairs) -> Float[np.ndarray, "n p 3"]:
    errors = _change(pixels)
    for part in _chunks(len(pixels)):
        errors[part] -= (_interpolation(pixels[part, 0]) @ lattice).reshape(errors[part].shape)
    return errors
