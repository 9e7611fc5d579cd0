"""Enhancers that remap levels by their histogram: equalisation and auto-levels."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from cardie_jax.errors import require
from cardie_jax.imaging.color import (
    AnyArray,
    Images,
    Mask,
    from_float,
    look_up,
    to_float,
    to_uint16,
    white,
)
from cardie_jax.imaging.devices import on_cpu
from cardie_jax.imaging.operators.patches import Enhancer, Patch, Patches

_BANDS = 64


def equalize(images: Images, *, mask: Mask | None = None) -> Images:
    """Flattens the histogram of V = max(R, G, B), and keeps hue and saturation.

    With C(v) the number of pixels whose V is at most v, and v₀ the lowest V, each pixel is scaled
    so that its V becomes (C(V) − C(v₀)) / (C(1) − C(v₀)). For uint8 that is exactly OpenCV's
    `equalizeHist`; other dtypes are counted in 65,536 levels. A constant V is left as it is.

    Args:
        images: sRGB, of shape (..., height, width, 3): uint8, uint16, or float in [0, 1].
        mask: Of shape (..., height, width). Pixels where it is False are neither counted nor
            changed.

    Returns:
        Images of the same shape and dtype.

    Example:
        >>> greys = jnp.uint8([[10, 11, 12, 90]])[..., None].repeat(3, -1)
        >>> equalize(greys)[..., 0].tolist()
        [[0, 85, 170, 255]]
    """
    return Equalize()(images, mask)


def auto_levels(images: Images, clip: float = 0.005, *, mask: Mask | None = None) -> Images:
    """Stretches levels linearly: (x − low) / (high − low), clipped to [0, 1].

    The channels share one stretch, which keeps greys grey. A flat image is left as it is.

    Args:
        images: sRGB, of shape (..., height, width, 3): uint8, uint16, or float in [0, 1].
        clip: The share of all values that lies below `low`, and likewise above `high`.
        mask: Of shape (..., height, width). Pixels where it is False are neither counted nor
            changed.

    Returns:
        Images of the same shape and dtype.

    Example:
        >>> auto_levels(jnp.uint8([[[10, 20, 60]]])).tolist()
        [[[0, 51, 255]]]
    """
    require(0 <= clip < 0.5, f"clip={clip} is out of range: use a share from 0 to below 0.5.")
    return AutoLevels(clip)(images, mask)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Equalize(Enhancer):
    """`equalize`. Its decision is a gain for each level of V."""

    def decide(self, photo: Patches) -> Float[Array, " levels"]:
        return _equalizing_gains(photo.total(_count_values))

    def render(
        self, decision: Float[Array, " levels"], photo: Patches
    ) -> Shaped[AnyArray, "h w 3"]:
        return photo.map(_scale_by_value, decision)


def _scale_by_value(patch: Patch, gains: Float[Array, " levels"]) -> Shaped[Array, "h w 3"]:
    pixels = _levels(patch.pixels)
    if len(gains) != white(pixels.dtype) + 1:  # The gains were decided on another depth.
        pixels = from_float(to_float(pixels), jnp.uint8 if len(gains) == 256 else jnp.uint16)
    values = hsv_value(pixels)
    if pixels.dtype == patch.rows.dtype == jnp.uint8:  # A table by V and channel value is faster.
        table = from_float(jnp.outer(gains, jnp.arange(256) / 255), jnp.uint8).ravel()
        return look_up(table, values.astype(jnp.int32)[..., None] * 256 + pixels)
    return from_float(to_float(pixels) * look_up(gains, values)[..., None], patch.rows.dtype)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AutoLevels(Enhancer):
    """`auto_levels`. Its decision is the two values that become black and white."""

    clip: float = 0.005

    def decide(self, photo: Patches) -> Float[Array, "2"]:
        return _end_points(photo.total(_count_levels), self.clip)

    def render(self, decision: Float[Array, "2"], photo: Patches) -> Shaped[AnyArray, "h w 3"]:
        return photo.map(_stretch, decision)


def _stretch(patch: Patch, ends: Float[Array, "2"]) -> Shaped[Array, "h w 3"]:
    low, high = ends
    stretched = (to_float(_levels(patch.pixels)) - low) * (1 / (high - low))
    return from_float(stretched, patch.pixels.dtype)


def hsv_value(image: Shaped[Array, "*shape 3"]) -> Shaped[Array, "*shape"]:
    """V = max(R, G, B), which is several times faster written out than as a reduction."""
    return jnp.maximum(jnp.maximum(image[..., 0], image[..., 1]), image[..., 2])


def histogram(indices: Array, bins: int, where: Array | None) -> Int[Array, " bins"]:
    """How often each index occurs, at the places that `where` marks."""
    if where is not None:
        where = jnp.broadcast_to(where, indices.shape)
    if indices.dtype == jnp.uint8 and not on_cpu():
        # A GPU's threads queue for a counter that they share, so neighbouring rows get their own.
        band = (jnp.arange(len(indices)) % _BANDS).reshape(-1, *[1] * (indices.ndim - 1))
        return histogram(band * bins + indices, _BANDS * bins, where).reshape(_BANDS, bins).sum(0)
    if indices.dtype == jnp.uint8 and where is None and indices.size > 1:
        # Counting neighbours in pairs halves the increments, which cannot be vectorised.
        paired, odd = jnp.split(indices.ravel(), [indices.size // 2 * 2])
        pairs = jax.lax.bitcast_convert_type(paired.reshape(-1, 2), jnp.uint16)
        counts = histogram(pairs, bins * bins, None).reshape(bins, bins)
        return (counts.sum(0) + counts.sum(1)).at[odd].add(1)
    ones = 1 if where is None else where.ravel().astype(jnp.int32)
    counters = jnp.zeros(bins, jnp.int32).at[indices.ravel()]
    return counters.add(ones, mode="promise_in_bounds", wrap_negative_indices=False)


def _levels(values: Array) -> Array:
    return values if values.dtype == jnp.uint8 else to_uint16(values)


def _count_values(patch: Patch) -> Int[Array, " levels"]:
    values = hsv_value(_levels(patch.pixels))
    return histogram(values, white(values.dtype) + 1, patch.counted)


def _count_levels(patch: Patch) -> Int[Array, " levels"]:
    pixels = _levels(patch.pixels)
    where = None if patch.counted is None else patch.counted[..., None]
    return histogram(pixels, white(pixels.dtype) + 1, where)


@jax.jit
def _equalizing_gains(counts: Int[Array, " levels"]) -> Float[Array, " levels"]:
    top = len(counts) - 1
    above = jnp.maximum(jnp.cumsum(counts) - counts[jnp.argmax(counts > 0)], 0)
    target = jnp.round(above * (jnp.float32(top) / jnp.maximum(above[-1], 1)))
    return jnp.where(above[-1] > 0, target / jnp.maximum(jnp.arange(top + 1), 1), 1)


@jax.jit
def _end_points(counts: Int[Array, " levels"], clip: float) -> Float[Array, "2"]:
    below = jnp.cumsum(counts)
    cut = (clip * below[-1]).astype(jnp.int32)
    low, high = (below <= cut).sum(), (below < below[-1] - cut).sum()
    return jnp.where(high > low, jnp.stack([low, high]) / (len(counts) - 1), jnp.arange(2))
