"""HDRNet (Gharbi et al., 2017): a thumbnail predicts colour transforms for the whole photo."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise, product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Shaped

from cardie_jax.imaging.color import from_float, to_float, white
from cardie_jax.models.restoration.bilateral import (
    Runs,
    cut_axis,
    from_blocks,
    slice_and_apply,
    to_blocks,
)

DEPTH = 8
KNOTS = 16
BLUR = 0.4
"""The deviation of the Gaussian that averages the thumbnail, in cells of the grid."""
RUN, RUNS_PER_TILE = 16, 16
"""A photo is rendered in tiles of this many runs of this many pixels, whatever its size."""

_he = nnx.initializers.he_normal()
_conv = partial(nnx.Conv, kernel_size=(3, 3), kernel_init=_he)
_linear = partial(nnx.Linear, kernel_init=_he)


class Coefficients(nnx.Module):
    """The low-resolution stream: splat, then local and global features, fused into the grid."""

    def __init__(
        self, thumbnail: int, cells: int, width: int, as_identity: bool, *, rngs: nnx.Rngs
    ) -> None:
        halvings = (thumbnail // cells).bit_length() - 1
        splat = [3, *(width >> level for level in reversed(range(halvings)))]
        dense = [(cells // 4) ** 2 * width, 4 * width, 2 * width, width]
        self.splat = nnx.List([_conv(a, b, strides=2, rngs=rngs) for a, b in pairwise(splat)])
        self.local1 = _conv(width, width, rngs=rngs)
        self.local2 = _conv(width, width, use_bias=False, rngs=rngs)
        self.shrink = nnx.List([_conv(width, width, strides=2, rngs=rngs) for _ in range(2)])
        self.dense = nnx.List([_linear(a, b, rngs=rngs) for a, b in pairwise(dense)])
        self.predict = _linear(width, 4 * 3 * DEPTH, rngs=rngs)
        if as_identity:
            self.predict.kernel[...] *= 0
            self.predict.bias = nnx.Param(jnp.eye(4, 3).repeat(DEPTH))

    def __call__(self, x: Float[Array, "b side side 3"]) -> Float[Array, "b cells cells depth 3 4"]:
        for conv in self.splat:
            x = nnx.relu(conv(x))
        local = self.local2(nnx.relu(self.local1(x)))
        for conv in self.shrink:
            x = nnx.relu(conv(x))
        x = x.reshape(x.shape[0], -1)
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
    """Maps images in [0, 1], of any size, to unclipped images. The default sizes are the paper's.

    Args:
        guide: The class of the network that gives each pixel its depth in the grid.
        thumbnail: The side of the low-resolution input; `cells` times a power of two.
        cells: The side of the grid; a multiple of four.
        width: The number of features in each cell.
        standardised: Start the first layer as if the thumbnail had a mean of 0 and a deviation of
            1. At the paper's low learning rate, its features are otherwise too faint and too alike.
        original: Start from random transforms and pick the thumbnail's pixels, as the authors'
            code and checkpoints of version 1 do. Otherwise the network starts as the identity,
            and the thumbnail is averaged, so that it does not flicker as the camera moves.
    """

    needs_pairs = True
    learns_from_spread = True
    pointwise = False

    def __init__(
        self,
        guide: type[CurveGuide | PointwiseGuide] = CurveGuide,
        thumbnail: int = 256,
        cells: int = 16,
        width: int = 64,
        *,
        standardised: bool = False,
        original: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        self.thumbnail, self.cells, self.original = thumbnail, cells, original
        self.coefficients = Coefficients(thumbnail, cells, width, not original, rngs=rngs)
        self.guide = guide(rngs=rngs)
        if standardised and not original:
            first: Any = self.coefficients.splat[0]
            first.kernel[...] *= 4
            first.bias[...] = -0.45 * first.kernel[...].sum((0, 1, 2))

    def __call__(self, images: Float[Array, "b h w 3"]) -> Float[Array, "b h w 3"]:
        return self.render(self.decide(images), images)

    def decide(
        self, images: Float[Array, "b h w 3"], mask: Bool[Array, "b h w"] | None = None
    ) -> Float[Array, "b cells cells depth 3 4"]:
        """Each photo's grid of transforms. Pixels outside `mask` count as the mean of the rest."""
        if mask is not None:
            inside = mask[..., None]
            total, area = ((x * inside).sum((1, 2), keepdims=True) for x in (images, 1))
            images = jnp.where(inside, images, total / jnp.maximum(area, 1))
        for axis, formula in (1, "yh,bhwc->bywc"), (2, "xw,bhwc->bhxc"):
            weights = self._blur() @ self._thumbnail_weights(images.shape[axis])
            images = jnp.einsum(formula, weights, images, precision="highest")
        return self.coefficients(images)

    def render(
        self, decision: Float[Array, "b cells cells depth 3 4"], images: Float[Array, "b h w 3"]
    ) -> Float[Array, "b h w 3"]:
        """The full-resolution stream."""
        rows, columns = (
            cut_axis(size, self.cells, -(-size // (2 * self.cells))) for size in images.shape[1:3]
        )
        blocks = jnp.asarray(to_blocks(images, rows, columns))
        rendered = slice_and_apply(decision, self.guide(blocks), blocks, rows, columns)
        return jnp.asarray(from_blocks(rendered, rows, columns))

    def shrink(self, photo: Shaped[np.ndarray, "h w 3"]) -> Float[np.ndarray, "side side 3"]:
        """A photo at the thumbnail's size, made on the host so that no size compiles."""
        down, across = (self._thumbnail_weights(size) for size in photo.shape[:2])
        thumbnail = _resample(across, _resample(down, photo).swapaxes(0, 1)).swapaxes(0, 1)
        return thumbnail / np.float32(white(photo.dtype))

    def restore_tiles(
        self,
        photo: Shaped[np.ndarray, "h w 3"],
        result: Shaped[np.ndarray, "h w 3"],
        decision: Float[Array, "1 cells cells depth 3 4"],
        **_: int,
    ) -> None:
        """Writes the clipped output for `photo` into `result`, in exact tiles of one shape."""
        axes = (_groups(cut_axis(size, self.cells, RUN)) for size in photo.shape[:2])
        for (ys, rows), (xs, columns) in product(*axes):
            blocks = to_blocks(np.ascontiguousarray(photo[None, ys, xs]), rows, columns)
            rendered = _render_blocks(self, decision, blocks, rows, columns, dtype=result.dtype)
            result[ys, xs] = from_blocks(np.asarray(rendered), rows, columns)[0]

    def _blur(self) -> Float[np.ndarray, "thumbnail thumbnail"]:
        """A Gaussian. The strided convolutions would alias finer detail, which shows as flicker."""
        if self.original:
            return np.eye(self.thumbnail, dtype=np.float32)
        position = np.arange(self.thumbnail) * self.cells / self.thumbnail
        distances = np.abs(position - position[:, None]) / BLUR
        weights = np.exp(-0.5 * distances**2) * (distances < 4)
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32)

    def _thumbnail_weights(self, size: int) -> Float[np.ndarray, "thumbnail size"]:
        """Resamples an axis of `size` pixels by an antialiased linear filter, or by picking."""
        pixels, samples = np.arange(size), np.arange(self.thumbnail)[:, None]
        if self.original:
            return (pixels == samples * size // self.thumbnail).astype(np.float32)
        step = size / self.thumbnail
        weights = np.maximum(1 - np.abs(pixels + 0.5 - (samples + 0.5) * step) / max(step, 1), 0)
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _resample(
    weights: Float[np.ndarray, "m n"], lines: Shaped[np.ndarray, "n length 3"]
) -> Float[np.ndarray, "m length 3"]:
    """`weights @ lines` for banded weights, converting only one band to floats at a time."""
    starts, lengths = (weights > 0).argmax(1), (weights > 0).sum(1)
    bands = (slice(start, start + length) for start, length in zip(starts, lengths, strict=True))
    sums = [
        row[band] @ lines[band].reshape(len(row[band]), -1).astype(np.float32, copy=False)
        for row, band in zip(weights, bands, strict=True)
    ]
    return np.stack(sums).reshape(len(weights), -1, 3)


def _groups(runs: Runs) -> Iterator[tuple[slice, Runs]]:
    """Equal groups of runs, each with the span it covers and its pixels counted from there."""
    for start in range(0, len(runs.pixels), RUNS_PER_TILE):
        chosen = np.arange(start, start + RUNS_PER_TILE)
        pixels, cells, weights = (part.take(chosen, 0, mode="clip") for part in runs)
        yield slice(pixels.min(), pixels.max() + 1), Runs(pixels - pixels.min(), cells, weights)


@jax.jit(static_argnames="dtype")
def _render_blocks(
    model: HDRNet, grid: Array, blocks: Array, rows: Runs, columns: Runs, dtype: DTypeLike
) -> Shaped[Array, "b rows columns 3 pixels"]:
    blocks = to_float(blocks)
    return from_float(slice_and_apply(grid, model.guide(blocks), blocks, rows, columns), dtype)


def _mix_channels(
    x: Float[Array, "*b 3 pixels"], matrix: Float[Array, "3 out"]
) -> Float[Array, "*b out pixels"]:
    """A matrix product as a sum, which fuses with its neighbours and keeps full precision."""
    return jnp.asarray(sum(x[..., c, None, :] * matrix[c, :, None] for c in range(3)))
