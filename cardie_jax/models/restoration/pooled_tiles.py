"""Runs NAFNet on a large photo, although its channel attention pools over the whole photo.

The first pass runs each tile by itself and averages the means that each block pools, weighted by
area. In the second pass every tile attends to those averages, so that neighbouring tiles agree.
A photo that fits in one tile takes one pass, which is exact.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Shaped

from cardie_jax.errors import require
from cardie_jax.imaging.color import Images, from_float, to_float
from cardie_jax.imaging.operators.patches import overlapping_spans

BUCKETS = 64, 128, 256, 384, 512, 768
"""The sides to which a photo below the tile size is padded."""


class Window(NamedTuple):
    """Marks the pixels of a tile that are `inside` the photo, and those that are `pooled`."""

    inside: Bool[Array, "b h w 1"]
    pooled: Bool[Array, "b h w 1"]

    def at(self, level: int) -> Window:
        """The same window after `level` halvings."""
        return Window(*(mask[:, :: 2**level, :: 2**level] for mask in self))


class _TileAxis(NamedTuple):
    """A tile along one axis: the photo's pixels that it sees, and masks of its own pixels."""

    seen: slice
    inside: Bool[np.ndarray, " side"]
    kept: Bool[np.ndarray, " side"]


def _cover_axis(size: int, tile: int, margin: int, multiple: int) -> Iterator[_TileAxis]:
    """Covers an axis, which NAFNet takes to go on in zeros up to the next `multiple`."""
    size += -size % multiple
    side = min([tile, *(bucket for bucket in BUCKETS if bucket >= size)])
    for seen, kept in overlapping_spans(size, side, margin):
        at = np.arange(seen.start, seen.stop)
        yield _TileAxis(seen, at < size, (kept.start <= at) & (at < kept.stop))


def restore_in_two_passes(
    model: Any,
    photo: Shaped[np.ndarray, "h w 3"],
    result: Shaped[np.ndarray, "h w 3"],
    tile: int,
    margin: int,
) -> None:
    """Writes the clipped output for `photo` into `result`. Tiles see `margin` extra pixels."""
    require(
        tile % model.multiple == margin % model.multiple == 0 and 0 <= 2 * margin < tile,
        f"tile={tile} and margin={margin} must be multiples of {model.multiple}, "
        "with the tile more than twice the margin.",
    )
    down, across = (_cover_axis(size, tile, margin, model.multiple) for size in photo.shape[:2])
    tiles = list(product(down, across))
    means = _photo_means(model, photo, tiles) if len(tiles) > 1 else None
    for ys, xs in tiles:
        pixels, window = _cut(photo, ys, xs)
        restored = np.asarray(_restore_tile(model, pixels, window, means, dtype=result.dtype))
        # The tiles that come later overwrite this one's far margins.
        top, left = ys.kept.argmax(), xs.kept.argmax()
        target = result[ys.seen, xs.seen][top:, left:]
        target[:] = restored[0, top:, left:][: target.shape[0], : target.shape[1]]


def _photo_means(
    model: Any, photo: np.ndarray, tiles: list[tuple[_TileAxis, _TileAxis]]
) -> list[Array]:
    areas = [ys.kept.sum() * xs.kept.sum() for ys, xs in tiles]
    means = [jax.device_get(_pool_tile(model, *_cut(photo, ys, xs))) for ys, xs in tiles]
    return jax.tree.map(lambda *each: np.average(each, 0, areas).astype(np.float32), *means)


def _cut(photo: np.ndarray, ys: _TileAxis, xs: _TileAxis) -> tuple[np.ndarray, Window]:
    seen = photo[ys.seen, xs.seen]
    pixels = np.zeros((1, len(ys.kept), len(xs.kept), 3), photo.dtype)
    pixels[0, : seen.shape[0], : seen.shape[1]] = seen
    masks = np.outer(ys.inside, xs.inside), np.outer(ys.kept, xs.kept)
    return pixels, Window(*(jnp.asarray(mask[None, ..., None]) for mask in masks))


@jax.jit
def _pool_tile(model: Any, pixels: Images, window: Window) -> list[Array]:
    return model.restore(to_float(pixels), window)[1]


@jax.jit(static_argnames="dtype")
def _restore_tile(
    model: Any, pixels: Images, window: Window, means: list[Array] | None, dtype: DTypeLike
) -> Shaped[Array, "1 h w 3"]:
    return from_float(model.restore(to_float(pixels), window, means)[0], dtype)
