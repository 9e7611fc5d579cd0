"""Applies a network to a photo of any size, in bounded memory and with few compiled shapes."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Shaped

from cardie_jax.errors import require
from cardie_jax.imaging.color import Images, check_images, from_float, to_float
from cardie_jax.imaging.devices import full_precision
from cardie_jax.models.restoration.bilateral import Runs, cut_axis, from_blocks, to_blocks
from cardie_jax.models.restoration.hdrnet import HDRNet
from cardie_jax.models.restoration.nafnet import Means, NAFNet, Window
from cardie_jax.models.restoration.restorers import Restorer

RUN, RUNS_PER_TILE = 16, 16
"""HDRNet renders tiles of this many runs of this many pixels, whatever the photo's size."""
BUCKETS = 64, 128, 256, 384, 512, 768
"""The sides that NAFNet pads to, below its tile size."""


@full_precision
def restore(
    model: Restorer,
    images: Images,
    *,
    dtype: DTypeLike | None = None,
    tile: int = 1024,
    margin: int = 96,
) -> Shaped[np.ndarray, "*batch h w 3"]:
    """The network's result, clipped to [0, 1], in `dtype` or else that of `images`.

    HDRNet's tiles are exact. So is NAFNet on a photo of at most `tile` pixels a side. A larger
    one is cut into tiles that see `margin` pixels beyond the part they keep, and takes two passes,
    because channel attention pools over the whole photo. The first pass runs each tile by itself
    and averages what each block pools, weighted by area. In the second, every tile attends to
    those averages, so that neighbouring tiles agree.
    """
    check_images(images)
    model = nnx.view(model, use_running_average=True, raise_if_not_found=False)
    images = np.asarray(images)
    results = np.empty(images.shape, dtype or images.dtype)
    for index in np.ndindex(images.shape[:-3]):
        if isinstance(model, HDRNet):
            _run_hdrnet(model, images[index], results[index])
        else:
            _run_nafnet(model, images[index], results[index], tile, margin)
    return results


def _run_hdrnet(model: HDRNet, photo: np.ndarray, result: np.ndarray) -> None:
    grid = _predict_grid(model, model.shrink(photo[None]))
    axes = (_groups(cut_axis(size, model.cells, RUN)) for size in photo.shape[:2])
    for (ys, rows), (xs, columns) in product(*axes):
        blocks = to_blocks(np.ascontiguousarray(photo[None, ys, xs]), rows, columns)
        rendered = _render(model, grid, blocks, rows, columns, dtype=result.dtype)
        result[ys, xs] = from_blocks(np.asarray(rendered), rows, columns)[0]


def _groups(runs: Runs) -> Iterator[tuple[slice, Runs]]:
    """Equal groups of runs, each with the span it covers and its pixels counted from there."""
    for start in range(0, len(runs.pixels), RUNS_PER_TILE):
        chosen = np.arange(start, start + RUNS_PER_TILE)
        pixels, cells, weights = (part.take(chosen, 0, mode="clip") for part in runs)
        yield slice(pixels.min(), pixels.max() + 1), Runs(pixels - pixels.min(), cells, weights)


@jax.jit
def _predict_grid(model: HDRNet, thumbnails: Images) -> Float[Array, "b cells cells depth 3 4"]:
    return model.coefficients(to_float(thumbnails))


@jax.jit(static_argnames="dtype")
def _render(
    model: HDRNet, grid: Array, blocks: Array, rows: Runs, columns: Runs, dtype: DTypeLike
) -> Shaped[Array, "b rows columns 3 pixels"]:
    return from_float(model.render(grid, to_float(blocks), rows, columns), dtype)


class _Span(NamedTuple):
    """A tile along one axis: the pixels of the photo that it sees, and which of its own count."""

    seen: slice
    inside: Bool[np.ndarray, " side"]
    kept: Bool[np.ndarray, " side"]


def _spans(size: int, tile: int, margin: int, multiple: int) -> Iterator[_Span]:
    """Covers an axis, which NAFNet takes to go on in zeros up to the next `multiple`."""
    size += -size % multiple
    side = min([tile, *(bucket for bucket in BUCKETS if bucket >= size)])
    done = 0
    while done < size:
        start = max(done - margin, 0)
        stop = size if start + side >= size else start + side - margin
        at = np.arange(start, start + side)
        yield _Span(slice(start, start + side), at < size, (done <= at) & (at < stop))
        done = stop


def _run_nafnet(
    model: NAFNet, photo: np.ndarray, result: np.ndarray, tile: int, margin: int
) -> None:
    require(
        tile % model.multiple == margin % model.multiple == 0 and 0 <= 2 * margin < tile,
        f"tile={tile} and margin={margin} must be multiples of {model.multiple}, "
        "with the tile more than twice the margin.",
    )
    down, across = (_spans(size, tile, margin, model.multiple) for size in photo.shape[:2])
    tiles = list(product(down, across))
    means = _photo_means(model, photo, tiles) if len(tiles) > 1 else None
    for ys, xs in tiles:
        pixels, window = _cut(photo, ys, xs)
        restored = np.asarray(_restore_tile(model, pixels, window, means, dtype=result.dtype))
        # The tiles that come later overwrite this one's far margins.
        top, left = ys.kept.argmax(), xs.kept.argmax()
        target = result[ys.seen, xs.seen][top:, left:]
        target[:] = restored[0, top:, left:][: target.shape[0], : target.shape[1]]


def _photo_means(model: NAFNet, photo: np.ndarray, tiles: list[tuple[_Span, _Span]]) -> list[Means]:
    areas = [ys.kept.sum() * xs.kept.sum() for ys, xs in tiles]
    means = [jax.device_get(_pool_tile(model, *_cut(photo, ys, xs))) for ys, xs in tiles]
    return jax.tree.map(lambda *each: np.average(each, 0, areas).astype(np.float32), *means)


def _cut(photo: np.ndarray, ys: _Span, xs: _Span) -> tuple[np.ndarray, Window]:
    seen = photo[ys.seen, xs.seen]
    pixels = np.zeros((1, len(ys.kept), len(xs.kept), 3), photo.dtype)
    pixels[0, : seen.shape[0], : seen.shape[1]] = seen
    masks = np.outer(ys.inside, xs.inside), np.outer(ys.kept, xs.kept)
    return pixels, Window(*(jnp.asarray(mask[None, ..., None]) for mask in masks))


@jax.jit
def _pool_tile(model: NAFNet, pixels: Images, window: Window) -> list[Means]:
    return model.restore(to_float(pixels), window)[1]


@jax.jit(static_argnames="dtype")
def _restore_tile(
    model: NAFNet, pixels: Images, window: Window, means: list[Means] | None, dtype: DTypeLike
) -> Shaped[Array, "1 h w 3"]:
    return from_float(model.restore(to_float(pixels), window, means)[0], dtype)
