"""Scores a pair of any size in tiles of one shape, which compile once and need little memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from cardie_jax.imaging.color import LUMA, to_float, white
from cardie_jax.imaging.devices import map_batch
from cardie_jax.imaging.measures import metrics
from cardie_jax.imaging.measures.ciede2000 import delta_e_map
from cardie_jax.imaging.measures.metrics import HALO
from cardie_jax.imaging.sampling import aligned_empty

Image: TypeAlias = Shaped[np.ndarray, "h w 3"]

_TILE = 128
_AT_ONCE = 4
_SIDE = _TILE + 2 * HALO


class _Map(NamedTuple):
    """A metric that is a mean of local values."""

    values: Callable[[Array, Array], Array]
    windowed: bool = False
    """Whether `values` needs the pixels around a tile."""
    margin: int = 0
    """The width of the image's border that the mean leaves out."""


def _squares(x: Array, y: Array) -> Array:
    return jnp.square(to_float(x.reshape(len(x), -1)) - to_float(y.reshape(len(y), -1)))


_MAPS = {
    "psnr": _Map(_squares),
    "psnr_matched": _Map(_squares),
    "psnr_y": _Map(metrics.squared_error_y),
    "ssim": _Map(metrics.ssim_map, windowed=True, margin=HALO),
    "ssim_y": _Map(metrics.ssim_map_y, windowed=True, margin=HALO),
    "ssim_3d": _Map(metrics.ssim_map_3d, windowed=True),
    "delta_e": _Map(delta_e_map),
}
TILED_METRICS = tuple(_MAPS)


def score_any_size(
    output: Image, target: Image, names: Sequence[str] = ("psnr", "ssim")
) -> tuple[float, ...]:
    """The metrics called `names` of one pair, which are among `TILED_METRICS`.

    `psnr_matched` is `psnr` after one gain has given the output the target's mean luminance.
    """
    metrics.check_pair(output, target)
    height, width, _ = output.shape
    gain = _mean_luma(target) / max(_mean_luma(output), 1e-9) if "psnr_matched" in names else 1.0
    corners = [(y, x) for y in range(0, height, _TILE) for x in range(0, width, _TILE)]
    sums = np.zeros(len(names))
    for start in range(0, len(corners), _AT_ONCE):
        group = corners[start : start + _AT_ONCE]
        places = np.array(group + [(height, width)] * (_AT_ONCE - len(group)), np.int32)
        tiles = _cut(output, group), _cut(target, group)
        found = _sums(*tiles, places, np.array([height, width], np.int32), gain, tuple(names))
        sums += np.asarray(found)[: len(group)].sum(axis=0, dtype=np.float64)
    return tuple(_score(n, total, height, width) for n, total in zip(names, sums, strict=True))


def _score(name: str, total: float, height: int, width: int) -> float:
    rows, columns = (length - 2 * _MAPS[name].margin for length in (height, width))
    if min(rows, columns) <= 0:
        return np.nan
    mean = float(total / (rows * columns))
    if not name.startswith("psnr"):
        return mean
    return float(np.minimum(-10 * np.log10(max(mean, 1e-30)), metrics.MAX_PSNR))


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


@partial(jax.jit, static_argnums=5)
def _sums(
    outputs: Array, targets: Array, corners: Array, size: Array, gain: float, names: tuple[str, ...]
) -> Float[Array, "tiles names"]:
    def total(name: str, x: Array, y: Array, corner: Array) -> Array:
        values_of, windowed, margin = _MAPS[name]
        if not windowed:
            x, y = (tile[HALO:-HALO, HALO:-HALO] for tile in (x, y))
        values = values_of(jnp.minimum(gain * to_float(x), 1) if name == "psnr_matched" else x, y)
        places = corner[:, None] + np.arange(_TILE)
        rows, columns = (margin <= places) & (places < size[:, None] - margin)
        channels = values.shape[1] // _TILE
        return jnp.where(rows[:, None] & columns.repeat(channels), values, 0).sum() / channels

    return map_batch(
        lambda *tile: jnp.stack([total(name, *tile) for name in names]), outputs, targets, corners
    )
