"""Slicing a bilateral grid of affine colour transforms (Gharbi et al., 2017, Section 3.2).

Gathering eight corners for each pixel makes the gradient a scatter, which is slow. Instead each
axis is cut into runs of pixels that lie between the same two cells. A block of pixels then shares
its four columns of the grid, and slicing it is one small matrix product.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from cardie_jax.imaging.color import AnyArray


class Runs(NamedTuple):
    """An image axis in runs of equal length. A short run repeats its last pixel."""

    pixels: Int[np.ndarray, "runs length"]
    cells: Int[np.ndarray, "runs 2"]
    weights: Float[np.ndarray, "runs 2 length"]


def cut_axis(size: int, cells: int, length: int) -> Runs:
    """Cuts `size` pixels, which span `cells` grid cells, into runs of `length`."""
    position = cells * (np.arange(size) + 0.5) / size - 0.5
    below = np.floor(position).astype(np.int32)
    rank = np.arange(size) - np.searchsorted(below, below)
    starts = np.flatnonzero(rank % length == 0)
    ends = np.append(starts[1:], size)
    pixels = np.minimum(starts[:, None] + np.arange(length), ends[:, None] - 1)
    fraction = (position - below)[pixels].astype(np.float32)
    neighbours = np.clip(below[starts, None] + np.arange(2), 0, cells - 1)
    return Runs(pixels, neighbours, np.stack([1 - fraction, fraction], axis=1))


def to_blocks(
    images: Shaped[AnyArray, "b h w c"], rows: Runs, columns: Runs
) -> Shaped[AnyArray, "b rows columns c pixels"]:
    """Regroups images into blocks, with pixels last so that arithmetic on them vectorises."""
    picked = _take(_take(images, rows.pixels.ravel(), 1), columns.pixels.ravel(), 2)
    blocks = picked.reshape(images.shape[0], *rows.pixels.shape, *columns.pixels.shape, -1)
    blocks = blocks.transpose(0, 1, 3, 5, 2, 4)
    return blocks.reshape(*blocks.shape[:4], -1)


def from_blocks(
    blocks: Shaped[AnyArray, "b rows columns c pixels"], rows: Runs, columns: Runs
) -> Shaped[AnyArray, "b h w c"]:
    """Undoes `to_blocks`."""
    images = blocks.reshape(*blocks.shape[:4], rows.pixels.shape[1], -1).transpose(0, 1, 4, 2, 5, 3)
    images = images.reshape(blocks.shape[0], rows.pixels.size, columns.pixels.size, -1)
    down, across = (np.unique(runs.pixels, return_index=True)[1] for runs in (rows, columns))
    return _take(_take(images, down, 1), across, 2)


def slice_and_apply(
    grid: Float[Array, "b grid_h grid_w depth 3 4"],
    guide: Float[Array, "b rows columns pixels"],
    blocks: Float[Array, "b rows columns 3 pixels"],
    rows: Runs,
    columns: Runs,
) -> Float[Array, "b rows columns 3 pixels"]:
    """Transforms each pixel by the grid's trilinear sample at its position and guide value."""
    corners = grid[:, rows.cells[:, None, :, None], columns.cells[None, :, None, :]]
    bilinear = jnp.einsum("rip,cjq->ijrcpq", rows.weights, columns.weights, precision="highest")
    depth = _depth_weights(guide, grid.shape[3])
    weights = [depth * corner for corner in bilinear.reshape(4, *guide.shape[1:3], 1, -1)]
    affine = jnp.einsum(
        "brckm,brckp->brcmp",
        corners.reshape(*guide.shape[:3], -1, 12),
        jnp.concatenate(weights, axis=-2),
        precision="highest",
    ).reshape(*guide.shape[:3], 3, 4, -1)
    return affine[..., 3, :] + sum(affine[..., j, :] * blocks[..., j, None, :] for j in range(3))


def _depth_weights(guide: Float[Array, "*b pixels"], depth: int) -> Float[Array, "*b depth pixels"]:
    """Tent weights with a rounded tip. Guides beyond the outer cells' centres clamp to them."""
    level = np.arange(depth)[:, None]
    offset = depth * guide[..., None, :] - 0.5 - level
    clamped = ((level == 0) & (offset < 0)) | ((level == depth - 1) & (offset > 0))
    return jnp.where(clamped, 1, jax.nn.relu(1 - jnp.sqrt(offset**2 + 1e-8)))


def _take(array: AnyArray, indices: Int[np.ndarray, " n"], axis: int) -> AnyArray:
    unchanged = np.array_equal(indices, np.arange(array.shape[axis]))
    return array if unchanged else array.take(indices, axis, mode="clip")
