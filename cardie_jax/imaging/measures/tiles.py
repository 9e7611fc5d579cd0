"""Scores a pair of any size in tiles of one shape, which compile once and need little memory."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from cardie_jax.imaging.color import LUMA, to_float, white
from cardie_jax.imaging.devices import map_batch, unfused
from cardie_jax.imaging.measures import metrics
from cardie_jax.imaging.measures.ciede2000 import delta_e_map
from cardie_jax.imaging.measures.metrics import HALO
from cardie_jax.imaging.sampling import aligned_empty, pad_to

type Image = Shaped[np.ndarray, "h w 3"]

_TILE = 128
_AT_ONCE = 4
_SIDE = _TILE + 2 * HALO
_RUNS = 2**16, 2**18
"""The pixels in a short and a long run, which stand in for tiles where neighbours do not matter."""


def _squares(x: Array, y: Array) -> Array:
    return metrics.squared_error_sum(x.ravel(), y.ravel()) / 3


_POINTWISE: dict[str, Callable[[Array, Array], Array]] = {
    "psnr": _squares,
    "psnr_matched": _squares,
    "psnr_y": metrics.squared_error_y,
    "delta_e": delta_e_map,
}
"""Each gives values that add up to the sum over a run's pixels, and 0 for black padding."""
_WINDOWED: dict[str, tuple[Callable[[Array, Array], Array], int]] = {
    "ssim": (metrics.ssim_map, HALO),
    "ssim_y": (metrics.ssim_map_y, HALO),
    "ssim_3d": (metrics.ssim_map_3d, 0),
}
"""Each metric's map, and the width of the image's border that its mean leaves out."""
TILED_METRICS = (*_POINTWISE, *_WINDOWED)


def score_any_size(
    output: Image, target: Image, names: Sequence[str] = ("psnr", "ssim")
) -> tuple[float, ...]:
    """The metrics called `names` of one pair, which are among `TILED_METRICS`.

    `psnr_matched` is `psnr` after one gain has given the output the target's mean luminance.
    """
    metrics.check_pair(output, target)
    scores: dict[str, float] = {}
    for table, means in (_POINTWISE, _pointwise_means), (_WINDOWED, _windowed_means):
        if chosen := tuple(name for name in names if name in table):
            scores |= zip(chosen, means(output, target, chosen).tolist(), strict=True)
    return tuple(_decibels(scores[n]) if n.startswith("psnr") else scores[n] for n in names)


def _decibels(error: float) -> float:
    """`metrics.decibels` without a call to the device."""
    return min(-10 * math.log10(error), metrics.MAX_PSNR) if error else metrics.MAX_PSNR


def _pointwise_means(output: Image, target: Image, names: tuple[str, ...]) -> np.ndarray:
    gain = _mean_luma(target) / max(_mean_luma(output), 1e-9) if "psnr_matched" in names else 1.0
    x, y = output.reshape(-1, 3), target.reshape(-1, 3)
    n = _RUNS[len(x) > 2 * _RUNS[0]]
    runs = ([pad_to(side[at : at + n], n) for side in (x, y)] for at in range(0, len(x), n))
    return sum(
        np.asarray(_run_sums(run[0][None], run[1][None], gain, names), np.float64) for run in runs
    ) / np.array(len(x))


@partial(jax.jit, static_argnums=3)
def _run_sums(x: Array, y: Array, gain: float, names: tuple[str, ...]) -> Float[Array, " names"]:
    matched = jnp.minimum(gain * to_float(x), 1)
    values = unfused(
        lambda: [_POINTWISE[n](matched if n == "psnr_matched" else x, y) for n in names]
    )
    return jnp.stack([part.sum() for part in values])


def _windowed_means(output: Image, target: Image, names: tuple[str, ...]) -> np.ndarray:
    size, sums = np.array(output.shape[:2], np.int32), np.zeros(len(names))
    corners = [(y, x) for y in range(0, size[0], _TILE) for x in range(0, size[1], _TILE)]
    for start in range(0, len(corners), _AT_ONCE):
        group = corners[start : start + _AT_ONCE]
        places = np.array(group + [size] * (_AT_ONCE - len(group)), np.int32)
        found = _tile_sums(_cut(output, group), _cut(target, group), places, size, names)
        sums += np.asarray(found).sum(axis=0)
    windows = np.array([np.maximum(size - 2 * _WINDOWED[name][1], 0).prod() for name in names])
    return sums / np.where(windows, windows, np.nan)


def _mean_luma(image: Image) -> float:
    exact = np.uint32 if image.dtype == np.uint8 else np.float64
    columns = image.sum(axis=0, dtype=exact)
    return float(columns.mean(axis=0) @ LUMA) / len(image) / white(image.dtype)


def _cut(image: Image, corners: Sequence[tuple[int, int]]) -> Shaped[np.ndarray, "n side side 3"]:
    """The tiles at `corners` with their halos, in which the image's edges are repeated."""
    tiles = aligned_empty((_AT_ONCE, _SIDE, _SIDE, 3), image.dtype)
    tiles[len(corners) :] = 0
    for tile, (y, x) in zip(tiles, corners, strict=False):
        top, left = max(HALO - y, 0), max(HALO - x, 0)
        part = image[y + top - HALO : y + _TILE + HALO, x + left - HALO : x + _TILE + HALO]
        bottom, right = top + part.shape[0], left + part.shape[1]
        tile[top:bottom, left:right] = part
        tile[top:bottom, :left], tile[top:bottom, right : right + HALO] = part[:, :1], part[:, -1:]
        tile[top:bottom, right + HALO :] = 0
        tile[:top], tile[bottom:] = tile[top], tile[bottom - 1]
    return tiles


@partial(jax.jit, static_argnums=4)
def _tile_sums(
    outputs: Array, targets: Array, corners: Array, size: Array, names: tuple[str, ...]
) -> Float[Array, "tiles names"]:
    def total(name: str, x: Array, y: Array, corner: Array) -> Array:
        score_map, margin = _WINDOWED[name]
        values, places = score_map(x, y), corner[:, None] + np.arange(_TILE)
        rows, columns = (margin <= places) & (places < size[:, None] - margin)
        channels = values.shape[1] // _TILE
        return jnp.where(rows[:, None] & columns.repeat(channels), values, 0).sum() / channels

    return map_batch(
        lambda *tile: jnp.stack([total(name, *tile) for name in names]), outputs, targets, corners
    )
