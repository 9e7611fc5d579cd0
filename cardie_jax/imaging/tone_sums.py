"""All that a pair has to leave behind for tone curves to be fitted and scored on it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt16

from cardie_jax.imaging.color import AnyArray, to_float

BINS = 256


class ToneSums(NamedTuple):
    """A pair's pixels, binned for each channel by the input's 8-bit level."""

    counts: UInt16[AnyArray, "*batch 3 256"]
    sums: Float[AnyArray, "*batch 3 256"]
    """The sum of the target's values, on [0, 1], in each bin."""
    squares: Float[AnyArray, "*batch"]
    """The sum of the squares of all the target's values."""


@jax.jit
@jax.vmap
def tone_sums(before: UInt16[Array, "p 3"], after: UInt16[Array, "p 3"]) -> ToneSums:
    """Bins a batch of pairs of at most 65,535 pixels each."""
    bins = (before.astype(jnp.int32) + 128) // 257 + BINS * jnp.arange(3)

    def total(values: Array | int) -> Array:
        totals = jnp.zeros(3 * BINS, jnp.uint32).at[bins].add(values, mode="promise_in_bounds")
        return totals.reshape(3, BINS)

    sums = total(after.astype(jnp.uint32)) / 65535
    return ToneSums(total(1).astype(jnp.uint16), sums, jnp.square(to_float(after)).sum())
