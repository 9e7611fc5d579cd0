"""Fixed shapes from images of any size, so that compiled functions are reused."""

import functools
import math
import operator
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped
from numpy.typing import DTypeLike

from cardie_jax.imaging.color import AnyArray, ArrayT
from cardie_jax.imaging.picture import bounding_box

GRID = 128
"""Descriptors see this many pixels along each side of an image."""


def pick_grid(images: ArrayT, size: int = GRID) -> ArrayT:
    """A regular `size`×`size` choice of pixels from images of shape (..., h, w, channels).

    Picking keeps an image's histogram, which averaging would narrow.
    """
    height, width = images.shape[-3:-1]
    if height == width and height % size == 0:  # Slicing costs far less than gathering.
        step = height // size
        return images[..., step // 2 :: step, step // 2 :: step, :]
    return take_pixels(images, centres(height, size), centres(width, size))


def pick_sample(images: ArrayT, mask: Bool[np.ndarray, "h w"] | None = None) -> ArrayT:
    """`pick_grid`, followed by the next row and column after every fourth one.

    The neighbours, which noise is measured on, make the result 160×160.

    Args:
        images: Of shape (..., h, w, channels).
        mask: A `picture_mask`. The grid then spans the picture, and takes no pixel outside it.
    """
    if mask is not None:
        rows, columns = bounding_box(mask)
        images, visible = images[..., rows, columns, :], mask[rows, columns]
        if not visible.all():
            y, x = _visible_positions(visible)
            return images[..., y, x, :]
    height, width = images.shape[-3:-1]
    return take_pixels(images, _fixed_positions(height), _fixed_positions(width))


def _visible_positions(mask: Bool[np.ndarray, "h w"]) -> tuple[Int[np.ndarray, "160 160"], ...]:
    """The rows and columns of a sample whose hidden grid points repeat the visible ones evenly."""
    height, width = mask.shape
    grid = centres(height, GRID)[:, None] * width + centres(width, GRID)
    seen = mask.ravel()[grid]
    visible = grid[seen] if seen.any() else np.flatnonzero(mask)
    grid[~seen] = visible[centres.__wrapped__(len(visible), np.count_nonzero(~seen))]
    source = np.r_[:GRID, :GRID:4]
    step = np.arange(len(source)) >= GRID
    y, x = np.divmod(grid[np.ix_(source, source)], width)
    next_y, next_x = (y + step[:, None]).clip(max=height - 1), (x + step).clip(max=width - 1)
    return np.where(mask[next_y, next_x], next_y, y), np.where(mask[next_y, next_x], next_x, x)


def take_pixels(images: ArrayT, rows: Int[AnyArray, " y"], columns: Int[AnyArray, " x"]) -> ArrayT:
    """The pixels where `rows` cross `columns`, from images of shape (..., h, w, channels)."""
    span, values = _values_of(np.asarray(columns, np.intp).tobytes(), images.shape[-1])
    band = images[..., rows, span, :]
    *outer, width, channels = band.shape
    picked = band.reshape(*outer, width * channels).take(values, axis=-1, mode="clip")
    return picked.reshape(*outer, len(columns), channels)


@functools.lru_cache(maxsize=256)
def _values_of(columns: bytes, channels: int) -> tuple[slice, Int[np.ndarray, " values"]]:
    """The columns' span and value indices: NumPy takes values far faster than whole pixels."""
    at = np.frombuffer(columns, np.intp)
    values = channels * (at - at.min())[:, None] + np.arange(channels)
    return slice(at.min(), at.max() + 1), values.ravel()


def sample_positions(length: Any) -> Int[AnyArray, " 160"]:
    """The rows or columns that `pick_sample` takes of `length`, which may be traced."""
    grid = centres.__wrapped__(length, GRID)
    return grid.__array_namespace__().concat([grid, (grid[::4] + 1).clip(max=length - 1)])


_fixed_positions = functools.lru_cache(maxsize=256)(sample_positions)


@functools.lru_cache(maxsize=256)
def centres(length: int, count: int) -> Int[np.ndarray, " count"]:
    """The middle index of each of `count` equal parts of `length`."""
    return (2 * np.arange(count) + 1) * length // (2 * count)


def shrink(images: Shaped[Array, "batch h w 3"], factor: int) -> Float[Array, "batch y x 3"]:
    """The means of squares of pixels. Sums of slices are far quicker than a reduction."""
    rows = functools.reduce(
        operator.add, [images[:, k::factor].astype("f4") for k in range(factor)]
    )
    return (
        functools.reduce(operator.add, [rows[:, :, k::factor] for k in range(factor)]) / factor**2
    )


def bucket(length: int, smallest: int = 256) -> int:
    """Rounds up to a power of two, or to one and a half times one."""
    power = max(1 << (length - 1).bit_length(), smallest)
    return power * 3 // 4 if power > smallest and length <= power * 3 // 4 else power


def pad_to(values: np.ndarray, *lengths: int) -> np.ndarray:
    """Appends zeros to the leading axes until they have `lengths`."""
    if values.shape[: len(lengths)] == lengths:
        return values
    padded = aligned_empty(lengths + values.shape[len(lengths) :], values.dtype)
    inside = tuple(slice(length) for length in values.shape)
    padded[inside] = values
    for axis in range(len(lengths)):
        padded[(*inside[:axis], slice(values.shape[axis], None))] = 0
    return padded


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that starts on a cache line, which lets JAX use it on a CPU without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)
