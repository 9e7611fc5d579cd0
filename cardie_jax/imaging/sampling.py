"""Fixed shapes from images of any size, so that compiled functions are reused."""

import functools
import math
from typing import Any

import numpy as np
from jaxtyping import Int
from numpy.typing import DTypeLike

from cardie_jax.imaging.color import AnyArray, ArrayT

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


def pick_sample(images: ArrayT) -> ArrayT:
    """`pick_grid`, followed by the next row and column after every fourth one.

    The neighbours, which noise is measured on, make the result 160×160.
    """
    height, width = images.shape[-3:-1]
    return take_pixels(images, _fixed_positions(height), _fixed_positions(width))


def take_pixels(images: ArrayT, rows: Int[AnyArray, " y"], columns: Int[AnyArray, " x"]) -> ArrayT:
    """The pixels where `rows` cross `columns`, from images of shape (..., h, w, channels)."""
    span, values = _values_of(np.asarray(columns, np.intp).tobytes(), images.shape[-1])
    band = images[..., rows, span, :]
    *outer, width, channels = band.shape
    picked = band.reshape(*outer, width * channels).take(values, axis=-1, mode="clip")
    return picked.reshape(*outer, len(columns), channels)


@functools.lru_cache(maxsize=256)
def _values_of(columns: bytes, channels: int) -> tuple[slice, Int[np.ndarray, " values"]]:
    """NumPy takes single values several times faster than pixels of three."""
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
