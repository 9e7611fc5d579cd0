"""Enhancers that remap levels by their histogram: equalisation and auto-levels."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from cardie_jax.errors import require
from cardie_jax.imaging.color import (
    Images,
    Mask,
    by_level,
    from_float,
    look_up,
    to_float,
    to_uint16,
    white,
)
from cardie_jax.imaging.devices import map_batch, on_cpu, per_batch, per_image

_BANDS = 64


def equalize(images: Images, *, mask: Mask | None = None) -> Images:
    """Flattens the histogram of V = max(R, G, B), and keeps hue and saturation.

    For uint8, V is exactly that of OpenCV's `equalizeHist`. Other dtypes are counted in 65,536
    levels. An image whose V is constant is left as it is.
    """
    return per_batch(_equalize, images, mask)


def auto_levels(images: Images, clip: float = 0.005, *, mask: Mask | None = None) -> Images:
    """Stretches levels linearly, so that the share `clip` of values falls off each end.

    The channels share one stretch, which keeps greys grey. A flat image is left as it is.
    """
    require(0 <= clip < 0.5, f"clip={clip} is out of range: use a share from 0 to below 0.5.")
    return per_image(_auto_levels, images, mask, clip)


def hsv_value(image: Shaped[Array, "*shape 3"]) -> Shaped[Array, "*shape"]:
    """V = max(R, G, B), which is several times faster written out than as a reduction."""
    return jnp.maximum(jnp.maximum(image[..., 0], image[..., 1]), image[..., 2])


def _levels(values: Array) -> Array:
    return values if values.dtype == jnp.uint8 else to_uint16(values)


def histogram(indices: Array, bins: int, where: Array | None) -> Int[Array, " bins"]:
    """How often each index occurs `where` it counts."""
    if indices.dtype == jnp.uint8 and not on_cpu():
        # A GPU's threads queue for a counter that they share, so neighbouring rows get their own.
        band = (jnp.arange(len(indices)) % _BANDS).reshape(-1, *[1] * (indices.ndim - 1))
        return histogram(band * bins + indices, _BANDS * bins, where).reshape(_BANDS, bins).sum(0)
    if indices.dtype == jnp.uint8 and where is None and indices.size % 2 == 0:
        # Counting neighbours in pairs halves the increments, which cannot be vectorised.
        pairs = jax.lax.bitcast_convert_type(indices.reshape(-1, 2), jnp.uint16)
        counts = histogram(pairs, bins * bins, None).reshape(bins, bins)
        return counts.sum(0) + counts.sum(1)
    ones = 1 if where is None else jnp.broadcast_to(where, indices.shape).ravel().astype(jnp.int32)
    return jnp.zeros(bins, jnp.int32).at[indices.ravel()].add(ones, mode="promise_in_bounds")


def _equalize(images: Array, masks: Array | None) -> Array:
    """Only the counting goes image by image: XLA spreads the rest over a CPU's cores."""
    pixels = _levels(images)
    values = hsv_value(pixels)
    gains = map_batch(_equalizing_gains, values, masks)
    if images.dtype == jnp.uint8:  # Looking up the result by V and channel value is faster still.
        tables = map_batch(_gain_table, gains)
        return jax.vmap(look_up)(tables, values.astype(jnp.int32)[..., None] * 256 + pixels)
    return from_float(to_float(pixels) * jax.vmap(look_up)(gains, values)[..., None], images.dtype)


def _equalizing_gains(value: Array, mask: Array | None) -> Float[Array, " levels"]:
    top = white(value.dtype)
    counts = histogram(value, top + 1, mask)
    above = jnp.cumsum(counts) - counts[jnp.argmax(counts > 0)]
    target = jnp.round(above * (jnp.float32(top) / jnp.maximum(above[-1], 1)))
    return jnp.where(above[-1] > 0, target / jnp.maximum(jnp.arange(top + 1), 1), 1)


def _gain_table(gains: Float[Array, " 256"]) -> Shaped[Array, " 256*256"]:
    return from_float(jnp.outer(gains, jnp.arange(256) / 255), jnp.uint8).ravel()


def _auto_levels(image: Array, mask: Array | None, clip: Array) -> Array:
    pixels = _levels(image)
    top = white(pixels.dtype)
    below = jnp.cumsum(histogram(pixels, top + 1, None if mask is None else mask[..., None]))
    cut = (clip * below[-1]).astype(jnp.int32)
    low, high = (below <= cut).sum(), (below < below[-1] - cut).sum()

    def stretch(values: Array) -> Array:
        levels = jnp.round(jnp.clip(values, 0, 1) * top)
        return from_float(
            jnp.where(high > low, (levels - low) / jnp.maximum(high - low, 1), values), image.dtype
        )

    return by_level(stretch, image)
