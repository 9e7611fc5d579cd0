"""Everything that an audit measures on a batch of sampled images or pairs."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped, UInt16, UInt32

from cardie_jax.imaging.color import to_uint16
from cardie_jax.imaging.devices import map_batch, unsplit_jit
from cardie_jax.imaging.hue import HueRule
from cardie_jax.imaging.measures.descriptors import describe, luminance_levels
from cardie_jax.imaging.measures.features import sample_features
from cardie_jax.imaging.measures.metrics import psnr
from cardie_jax.imaging.measures.naka_rushton import Fit, fit_naka_rushton
from cardie_jax.imaging.measures.tone_sums import ToneSums, tone_sums
from cardie_jax.imaging.sampling import GRID, pick_grid

FIT_SIDE = 64
"""Fits and tone curves see a regular choice of this many pixels along each side."""


def measure_batch(
    samples: Shaped[np.ndarray, "batch 160 160 3"],
    targets: Shaped[np.ndarray, "batch 128 128 3"] | None,
    hue: HueRule,
    fit_side: int,
) -> dict[str, Array]:
    """The measures by name, each with the batch as its first axis.

    It calls several compiled functions, since XLA would fuse a single one into repeating its work.
    """
    grids, levels, thumbnails = _prepare(samples)
    results = _describe(grids, dataclasses.astuple(hue))._asdict() | {
        "features": _features(samples),
        "digests": _digests(grids),
        "levels": levels,
        "thumbnails": thumbnails,
    }
    if targets is None:
        return results
    target_grids, target_levels, results["target_thumbnails"] = _prepare(targets)
    fit, results["views"] = _compare_levels(levels, target_levels, fit_side)
    sums, results["input_psnr"] = _compare_colors(grids, target_grids)
    return results | fit._asdict() | sums._asdict()


_describe = unsplit_jit(lambda grids, hue: describe(grids, HueRule(*hue)), static_argnums=1)
_features = unsplit_jit(sample_features)


@unsplit_jit
def _prepare(samples: Array) -> tuple[UInt16[Array, "batch 128 128 3"], Array, Array]:
    """The grids in 16 bits, their luminance, and its thumbnails of 16×16."""
    grids = jax.lax.optimization_barrier(to_uint16(samples[:, :GRID, :GRID]))
    levels = jax.lax.optimization_barrier(luminance_levels(grids))
    return grids, levels, _shrink(levels, 8).astype(jnp.uint16)


@functools.partial(unsplit_jit, static_argnums=2)
def _compare_levels(
    before: Array, after: Array, side: int
) -> tuple[Fit, Float[Array, "batch 2 64 64"]]:
    """The fit, and views of both sides in which to look for a shift."""
    lights = (pick_grid(levels[..., None], side).reshape(-1, side**2) for levels in (before, after))
    views = jnp.stack([_shrink(before, 2), _shrink(after, 2)], axis=1)
    return fit_naka_rushton(*lights), jnp.sqrt(views)


@unsplit_jit
def _compare_colors(before: Array, after: Array) -> tuple[ToneSums, Float[Array, " batch"]]:
    def compare(*pair: Array) -> tuple[ToneSums, Array]:
        return tone_sums(*(side.reshape(-1, 3) for side in pair)), psnr(*pair)

    return map_batch(compare, pick_grid(before, FIT_SIDE), pick_grid(after, FIT_SIDE))


def _shrink(levels: UInt16[Array, "batch 128 128"], factor: int) -> UInt32[Array, "batch h w"]:
    rows = functools.reduce(
        jnp.add, [levels[:, k::factor].astype(jnp.uint32) for k in range(factor)]
    )
    return functools.reduce(jnp.add, [rows[..., k::factor] for k in range(factor)]) // factor**2


@unsplit_jit
def _digests(grids: UInt16[Array, "batch 128 128 3"]) -> UInt32[Array, "batch 2"]:
    """Two sums of the values times fixed random words: a universal hash."""
    values = grids.reshape(len(grids), 16, -1).astype(jnp.uint32)
    words = np.random.default_rng(0).integers(2**32, size=(2, *values.shape[1:]), dtype=np.uint32)
    parts = (functools.reduce(jnp.add, [values[:, k] * w[k] for k in range(16)]) for w in words)
    return jnp.stack([part.sum(axis=1) for part in parts], axis=1)
