"""Everything that an audit measures on a batch of sampled images or pairs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt16, UInt32

from cardie_jax.imaging.descriptors import describe, luminance_levels
from cardie_jax.imaging.features import sample_features
from cardie_jax.imaging.hue import HueRule
from cardie_jax.imaging.metrics import psnr
from cardie_jax.imaging.naka_rushton import Fit, fit_naka_rushton
from cardie_jax.imaging.sampling import GRID, pick_grid
from cardie_jax.imaging.tone_sums import ToneSums, tone_sums

FIT_SIDE = 64
"""Fits and tone curves see a regular choice of this many pixels along each side."""


def measure_batch(
    samples: UInt16[np.ndarray, "batch 160 160 3"],
    targets: UInt16[np.ndarray, "batch 128 128 3"] | None,
    hue: HueRule,
    fit_side: int,
) -> dict[str, Array]:
    """The measures by name, each with the batch as its first axis.

    It calls several compiled functions, since XLA would fuse a single one into repeating its work.
    """
    grids = jnp.asarray(samples[:, :GRID, :GRID])
    levels, thumbnails = _luminance(grids)
    results = describe(grids, hue)._asdict() | {
        "features": sample_features(jnp.asarray(samples)),
        "digests": _digests(grids),
        "levels": levels,
        "thumbnails": thumbnails,
    }
    if targets is None:
        return results
    target_levels, results["target_thumbnails"] = _luminance(targets)
    fit, results["views"] = _compare_levels(levels, target_levels, fit_side)
    sums, results["input_psnr"] = _compare_colors(grids, targets)
    return results | fit._asdict() | sums._asdict()


@jax.jit
def _luminance(grids: Array) -> tuple[UInt16[Array, "batch 128 128"], UInt16[Array, "batch 16 16"]]:
    levels = jax.lax.optimization_barrier(luminance_levels(grids))
    return levels, _shrink(levels, 8).astype(jnp.uint16)


@functools.partial(jax.jit, static_argnums=2)
def _compare_levels(
    before: Array, after: Array, side: int
) -> tuple[Fit, Float[Array, "batch 2 64 64"]]:
    """The fit, and views of both sides in which to look for a shift."""
    lights = (pick_grid(levels[..., None], side).reshape(-1, side**2) for levels in (before, after))
    return fit_naka_rushton(*lights), jnp.sqrt(
        jnp.stack([_shrink(before, 2), _shrink(after, 2)], axis=1)
    )


@jax.jit
def _compare_colors(before: Array, after: Array) -> tuple[ToneSums, Float[Array, " batch"]]:
    before, after = jax.lax.optimization_barrier(
        (pick_grid(before, FIT_SIDE), pick_grid(after, FIT_SIDE))
    )
    return tone_sums(*(side.reshape(len(side), -1, 3) for side in (before, after))), psnr(
        before, after
    )


def _shrink(levels: UInt16[Array, "batch 128 128"], factor: int) -> UInt32[Array, "batch h w"]:
    rows = functools.reduce(
        jnp.add, [levels[:, k::factor].astype(jnp.uint32) for k in range(factor)]
    )
    return functools.reduce(jnp.add, [rows[..., k::factor] for k in range(factor)]) // factor**2


@jax.jit
def _digests(grids: UInt16[Array, "batch 128 128 3"]) -> UInt32[Array, "batch 2"]:
    """Two sums of the values times fixed random words: a universal hash."""
    values = grids.reshape(len(grids), -1).astype(jnp.uint32)
    words = np.random.default_rng(0).integers(2**32, size=(2, values.shape[1]), dtype=np.uint32)
    return jnp.stack([(values * row).sum(axis=1) for row in words], axis=1)
