"""The per-image half of CARDIE's Algorithm 1: median luminance and colour shares."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt16

from cardie_jax.imaging.color import LUMA, AnyArray, Images, check_images, to_uint16
from cardie_jax.imaging.devices import map_batch
from cardie_jax.imaging.hue import COLORS, HueRule, hue_windows
from cardie_jax.imaging.sampling import GRID, pick_grid


class Descriptors(NamedTuple):
    """Algorithm 1's measures of each image."""

    median_luminance: Float[Array, "*batch"]
    """The median of Eq. 10, from 0 to 1."""
    color_shares: Float[Array, "*batch 6"]
    """The share of pixels that are red, yellow, green, cyan, blue and magenta."""


def describe(images: Images, hue: HueRule | None = None) -> Descriptors:
    """Measures luminance and colour on a regular 128×128 choice of each image's pixels.

        median_luminance = median(0.299 R + 0.587 G + 0.114 B)
        color_shares[k]  = the share of pixels that have colour, and a hue within 30° of 60° · k

    The work is in integers, so a picture gets the same result in any dtype and on any device.

    Args:
        images: sRGB of shape (..., h, w, 3), as uint8, uint16, or float in [0, 1].
        hue: Another rule for the hue and its windows.

    Returns:
        `median_luminance` of shape (...), and `color_shares` of shape (..., 6).

    Example:
        >>> sky = np.full((20, 30, 3), (40, 90, 230), np.uint8)
        >>> describe(sky).color_shares.tolist()
        [0.0, 0.0, 0.0, 0.0, 1.0, 0.0]
    """
    check_images(images)
    return _describe(pick_grid(images), dataclasses.astuple(hue or HueRule()))


@functools.partial(jax.jit, static_argnums=1)
def _describe(grids: Images, hue: tuple) -> Descriptors:
    def measure(grid: Array) -> tuple[Array, Array]:
        pixels = to_uint16(grid)
        middle = order_statistics(luminance_levels(pixels), (GRID**2 // 2 - 1, GRID**2 // 2))
        return middle.mean() / 65535, _color_shares(pixels, HueRule(*hue))

    median, shares = map_batch(measure, grids.reshape(-1, GRID**2, 3), together=8)
    return Descriptors(median.reshape(grids.shape[:-3]), shares.reshape(*grids.shape[:-3], 6))


def _color_shares(pixels: UInt16[Array, "p 3"], rule: HueRule) -> Float[Array, "6"]:
    windows = jax.lax.optimization_barrier(hue_windows(pixels, rule))  # Once, not for each colour.
    return _count(windows == np.arange(len(COLORS), dtype=np.uint8)[:, None]) / len(windows)


def luminance_levels(pixels: UInt16[Array, "*shape 3"]) -> UInt16[Array, "*shape"]:
    """Eq. 10 in 16-bit fixed point."""
    weights = [np.uint32(round(weight * 2**16)) for weight in LUMA]
    total = sum(weight * pixels[..., c].astype(jnp.uint32) for c, weight in enumerate(weights))
    return ((jnp.asarray(total) + 2**15) >> 16).astype(jnp.uint16)


def order_statistics(
    levels: UInt16[Array, "*batch p"], ranks: tuple[int, ...]
) -> UInt16[Array, "*batch ranks"]:
    """The values that sorting would put at `ranks`; `p` is a multiple of 128.

    Each is found bit by bit, by counting the values below a guess: sorting is far slower.
    """

    def set_bit(step: Array, found: Array) -> Array:
        guess = found | (jnp.uint16(2**15) >> step.astype(jnp.uint16))
        below = _count(levels[..., None, :] < guess[..., None])
        return jnp.where(below <= np.array(ranks), guess, found)

    return jax.lax.fori_loop(0, 16, set_bit, jnp.zeros((*levels.shape[:-1], len(ranks)), "uint16"))


def _count(flags: Array) -> Array:
    """Counts along the last axis, in bytes for as long as they cannot overflow."""
    counts = flags.astype(jnp.uint8)
    for parts in (16, 8):
        counts = functools.reduce(jnp.add, jnp.split(counts, parts, axis=-1))
    return counts.sum(axis=-1, dtype=jnp.int32)


def exact_median(median: Float[AnyArray, "*batch"]) -> Float[np.ndarray, "*batch"]:
    """A median luminance in float64, on its half-level, where it can equal a threshold."""
    return np.rint(np.asarray(median, np.float64) * (2 * 65535)) / 2 / 65535
