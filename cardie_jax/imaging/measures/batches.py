"""Everything that an audit measures on a batch of sampled images or pairs."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped, UInt8, UInt16

from cardie_jax.imaging.color import to_uint16
from cardie_jax.imaging.devices import unsplit_jit
from cardie_jax.imaging.hue import HueRule
from cardie_jax.imaging.measures.descriptors import describe, luminance_levels
from cardie_jax.imaging.measures.features import sample_features
from cardie_jax.imaging.measures.metrics import psnr
from cardie_jax.imaging.measures.naka_rushton import Fit, fit_naka_rushton
from cardie_jax.imaging.sampling import GRID, pick_grid, shrink

FIT_SIDE = 64
"""Fits and the input PSNR see a regular choice of this many pixels along each side."""


class Side(NamedTuple):
    """The inputs or the targets of a batch, at three sizes."""

    grids: UInt16[Array, "batch 128 128 3"]
    levels: UInt16[Array, "batch 128 128"]
    """The grids' luminance."""
    previews: UInt8[Array, "batch 64 64 3"]
    thumbnails: Float[Array, "batch 16 16 3"]
    """Means of the grids, on [0, 1]."""


def measure_batch(
    samples: Shaped[np.ndarray, "batch 160 160 3"],
    targets: Shaped[np.ndarray, "batch 128 128 3"] | None,
    hue: HueRule,
    fit_side: int,
) -> tuple[dict[str, Array], list[Side]]:
    """The measures by name, each with the batch as its first axis, and the one or two sides.

    It calls several compiled functions, since XLA would fuse a single one into repeating its work.
    """
    before = _side(samples)
    results = _describe(before.grids, dataclasses.astuple(hue))._asdict()
    results["features"] = _features(samples)
    if targets is None:
        return results, [before]
    after = _side(targets)
    fit, results["input_psnr"] = _compare(before, after, fit_side)
    return results | fit._asdict(), [before, after]


_describe = unsplit_jit(lambda grids, hue: describe(grids, HueRule(*hue)), static_argnums=1)
_features = unsplit_jit(sample_features)


@unsplit_jit
def _side(samples: Array) -> Side:
    grids = jax.lax.optimization_barrier(to_uint16(samples[:, :GRID, :GRID]))
    halves = jax.lax.optimization_barrier(shrink(grids, 2))
    previews = (halves / 257 + 0.5).astype(jnp.uint8)
    return Side(grids, luminance_levels(grids), previews, shrink(halves, 4) / 65535)


@functools.partial(unsplit_jit, static_argnums=2)
def _compare(before: Side, after: Side, side: int) -> tuple[Fit, Float[Array, " batch"]]:
    lights = (pick_grid(s.levels[..., None], side).reshape(-1, side**2) for s in (before, after))
    return fit_naka_rushton(*lights), psnr(*(pick_grid(s.grids, FIT_SIDE) for s in (before, after)))
