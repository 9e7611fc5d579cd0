"""All that a pair has to leave behind for tone curves to be fitted and scored on it."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt16

from cardie_jax.imaging.color import AnyArray, ArrayT

BINS = 320


class ToneSums(NamedTuple):
    """A pair's pixels, binned for each channel by the input's level."""

    counts: UInt16[AnyArray, "*batch 3 bins"]
    sums: Float[AnyArray, "*batch 3 bins"]
    """The sum of the target's values, on [0, 1], in each bin."""
    squares: Float[AnyArray, "*batch"]
    """The sum of the squares of all the target's values."""

    def take(self, rows: AnyArray) -> "ToneSums":
        """The sums of some of the pairs."""
        return ToneSums(self.counts[rows], self.sums[rows], self.squares[rows])


def tone_bins(levels: UInt16[AnyArray, "*shape"]) -> Int[Array, "*shape"]:
    """A bin for every 8-bit level, and 64 more among the shadows, where tone curves are steep."""
    return (_position(jnp.asarray(levels, jnp.float32) / 65535) + 0.5).astype(jnp.int32)


@functools.cache
def bin_levels() -> Float[np.ndarray, " bins"]:
    """The input level, on [0, 1], in the middle of each bin."""
    unit = np.linspace(0, 1, 1000) ** 4
    return np.interp(np.arange(BINS), _position(unit), unit)


def _position(unit: ArrayT) -> ArrayT:
    xp = unit.__array_namespace__()
    return 255 * unit + 64 * xp.sqrt(xp.sqrt(unit))


def tone_sums(before: UInt16[Array, "p 3"], after: UInt16[Array, "p 3"]) -> ToneSums:
    """Bins a pair of at most 128² pixels, in integers, so that order cannot matter."""
    bins = tone_bins(before) + BINS * jnp.arange(3)

    def total(values: Array | int) -> Array:
        totals = jnp.zeros(3 * BINS, jnp.uint32).at[bins].add(values, mode="promise_in_bounds")
        return totals.reshape(3, BINS)

    levels = after.astype(jnp.uint32)
    high, low = (part.sum().astype(jnp.float32) for part in divmod(levels * levels, 2**16))
    squares = (high * 2**16 + low) / 65535.0**2
    return ToneSums(total(1).astype(jnp.uint16), total(levels) / 65535, squares)
