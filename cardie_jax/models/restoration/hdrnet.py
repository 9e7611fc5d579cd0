"""HDRNet (Gharbi et al., 2017): a thumbnail predicts colour transforms for the whole photo."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Shaped

from cardie_jax.imaging.color import AnyArray
from cardie_jax.models.restoration.bilateral import (
    Runs,
    cut_axis,
    from_blocks,
    slice_and_apply,
    to_blocks,
)

DEPTH = 8
KNOTS = 16

_he = nnx.initializers.he_normal()
_conv = partial(nnx.Conv, kernel_size=(3, 3), kernel_init=_he)
_linear = partial(nnx.Linear, kernel_init=_he)


class Coefficients(nnx.Module):
    """The low-resolution stream: splat, then local and global features, fused into the grid."""

    def __init__(self, thumbnail: int, cells: int, width: int, *, rngs: nnx.Rngs) -> None:
        halvings = (thumbnail // cells).bit_length() - 1
        splat = [3, *(width >> level for level in reversed(range(halvings)))]
        dense = [(cells // 4) ** 2 * width, 4 * width, 2 * width, width]
        self.splat = nnx.List([_conv(a, b, strides=2, rngs=rngs) for a, b in pairwise(splat)])
        self.local1 = _conv(width, width, rngs=rngs)
        self.local2 = _conv(width, width, use_bias=False, rngs=rngs)
        self.shrink = nnx.List([_conv(width, width, strides=2, rngs=rngs) for _ in range(2)])
        self.dense = nnx.List([_linear(a, b, rngs=rngs) for a, b in pairwise(dense)])
        self.predict = _linear(width, 4 * 3 * DEPTH, rngs=rngs)

    def __call__(self, x: Float[Array, "b side side 3"]) -> Float[Array, "b cells cells depth 3 4"]:
        for conv in self.splat:
            x = nnx.relu(conv(x))
        local = self.local2(nnx.relu(self.local1(x)))
        for conv in self.shrink:
            x = nnx.relu(conv(x))
        x = x.reshape(len(x), -1)
        for dense in self.dense:
            x = dense(nnx.relu(x))
        grid = self.predict(nnx.relu(local + x[:, None, None]))
        return grid.reshape(*grid.shape[:3], 4, 3, DEPTH).swapaxes(-1, -3)


class CurveGuide(nnx.Module):
    """A colour matrix, a piecewise-linear curve for each channel, and a mix of the three."""

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.matrix = nnx.Param(jnp.eye(3) + 1e-4 * jax.random.normal(rngs.params()))
        self.offset = nnx.Param(jnp.zeros(3))
        self.knots = nnx.Param(jnp.tile(jnp.arange(KNOTS) / KNOTS, (3, 1)))
        self.slopes = nnx.Param(jnp.zeros((3, KNOTS)).at[:, 0].set(1))
        self.mix = nnx.Param(jnp.ones(3) / 3)
        self.bias = nnx.Param(jnp.zeros(()))

    def __call__(self, x: Float[Array, "*b 3 pixels"]) -> Float[Array, "*b pixels"]:
        colours = _mix_channels(x, self.matrix[...]) + self.offset[...][:, None]
        ramps = nnx.relu(colours[..., None, :] - self.knots[...][..., None])
        slopes = self.slopes[...] * self.mix[...][:, None]
        mixed = jnp.einsum("...ckp,ck->...p", ramps, slopes, precision="highest")
        return jnp.clip(mixed + self.bias[...], 0, 1)


class PointwiseGuide(nnx.Module):
    """A two-layer network on each pixel's colour."""

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Param(_he(rngs.params(), (3, 16)))
        self.norm = nnx.BatchNorm(16, axis=-2, epsilon=1e-3, use_scale=False, rngs=rngs)
        self.mix = nnx.Param(_he(rngs.params(), (16, 1)))
        self.bias = nnx.Param(jnp.zeros(()))

    def __call__(self, x: Float[Array, "*b 3 pixels"]) -> Float[Array, "*b pixels"]:
        hidden = nnx.relu(self.norm(_mix_channels(x, self.hidden[...])))
        return nnx.sigmoid((hidden * self.mix[...]).sum(-2) + self.bias[...])


class HDRNet(nnx.Module):
    """Maps images in [0, 1], of any size, to unclipped images. The defaults are the paper's.

    Args:
        guide: The class of the network that gives each pixel its depth in the grid.
        thumbnail: The side of the low-resolution input; `cells` times a power of two.
        cells: The side of the grid; a multiple of four.
        width: The number of features in each cell.
    """

    def __init__(
        self,
        guide: type[CurveGuide | PointwiseGuide] = CurveGuide,
        thumbnail: int = 256,
        cells: int = 16,
        width: int = 64,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.thumbnail, self.cells = thumbnail, cells
        self.coefficients = Coefficients(thumbnail, cells, width, rngs=rngs)
        self.guide = guide(rngs=rngs)

    def __call__(self, images: Float[Array, "b h w 3"]) -> Float[Array, "b h w 3"]:
        rows, columns = (
            cut_axis(size, self.cells, -(-size // (2 * self.cells))) for size in images.shape[1:3]
        )
        grid = self.coefficients(jnp.asarray(self.shrink(images)))
        blocks = self.render(grid, jnp.asarray(to_blocks(images, rows, columns)), rows, columns)
        return jnp.asarray(from_blocks(blocks, rows, columns))

    def shrink(self, images: Shaped[AnyArray, "b h w 3"]) -> Shaped[AnyArray, "b side side 3"]:
        """The low-resolution input, by nearest neighbour."""
        y, x = (np.arange(self.thumbnail) * size // self.thumbnail for size in images.shape[1:3])
        return images[:, y][:, :, x]

    def render(
        self,
        grid: Float[Array, "b cells cells depth 3 4"],
        blocks: Float[Array, "b rows columns 3 pixels"],
        rows: Runs,
        columns: Runs,
    ) -> Float[Array, "b rows columns 3 pixels"]:
        """The full-resolution stream, on any blocks of the images."""
        return slice_and_apply(grid, self.guide(blocks), blocks, rows, columns)


def _mix_channels(
    x: Float[Array, "*b 3 pixels"], matrix: Float[Array, "3 out"]
) -> Float[Array, "*b out pixels"]:
    """A matrix product as a sum, which fuses with its neighbours and keeps full precision."""
    return jnp.asarray(sum(x[..., c, None, :] * matrix[c, :, None] for c in range(3)))
