"""Richer descriptors than Algorithm 1's: exposure, contrast, clipping, colour cast and noise.

A new one needs an entry in `FEATURES` and a value in `sample_features`, and no other change.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cardie_jax.imaging.color import Images, Mask, check_images, to_uint16
from cardie_jax.imaging.devices import extent
from cardie_jax.imaging.measures.descriptors import luminance_levels, order_statistics
from cardie_jax.imaging.sampling import GRID, pick_grid, pick_sample, sample_positions

_SIDE = 64
_PERCENTILES = (1, 10, 25, 50, 75, 90, 99)

FEATURES = {
    **{f"luminance_p{p}": f"percentile {p} of luminance" for p in _PERCENTILES},
    "mean_luminance": "mean luminance",
    "contrast": "standard deviation of luminance",
    "black_share": "share of pixels with every channel at 1 of 255 or less",
    "white_share": "share of pixels with a channel at 254 of 255 or more",
    "red_cast": "mean red over mean green, in stops",
    "blue_cast": "mean blue over mean green, in stops",
    "noise": "standard deviation of the noise",
}
"""The name and meaning of each feature, in order. Luminance and noise are on [0, 1]."""


def features(images: Images, *, mask: Mask | None = None) -> Float[Array, "*batch features"]:
    """Measures `FEATURES` on every other row and column of the pixels that `describe` sees.

        red_cast = log₂(mean R / mean G), and blue_cast likewise
        noise    = median |a − b − c + d| / (2 · 0.6745), over squares of 2×2 pixels

    Args:
        images: sRGB of shape (..., h, w, 3), as uint8, uint16, or float in [0, 1].
        mask: Of shape (..., h, w); true on the rectangle that is no padding.

    Returns:
        The values in the order of `FEATURES`, of shape (..., features).

    Example:
        >>> warm = jnp.full((8, 8, 3), jnp.array([0.8, 0.4, 0.2]))
        >>> round(dict(zip(FEATURES, features(warm).tolist()))["red_cast"], 1)
        1.0
    """
    check_images(images)
    if mask is None:
        return sample_features(pick_sample(images))
    pick = jnp.vectorize(_pick_inside, signature="(h,w,c),(h,w)->(y,x,c)")
    return sample_features(pick(images, jnp.broadcast_to(mask, images.shape[:-1])))


def _pick_inside(image: Array, mask: Array) -> Array:
    """`pick_sample` of the rectangle that `mask` marks."""
    for axis in 0, 1:
        start, length = extent(image, mask, axis)
        image = image.take(start + sample_positions(length), axis, mode="clip")
    return image


@jax.jit
def sample_features(samples: Images) -> Float[Array, "*batch features"]:
    """`features` of the pixels that `pick_sample` chose."""
    pixels = to_uint16(pick_grid(samples[..., :GRID, :GRID, :], _SIDE))
    pixels = pixels.reshape(*samples.shape[:-3], -1, 3)
    red, green, blue = (pixels[..., channel] for channel in range(3))
    levels = luminance_levels(pixels)
    percentiles = order_statistics(levels, tuple(_SIDE**2 * p // 100 for p in _PERCENTILES))
    top = jnp.maximum(jnp.maximum(red, green), blue)
    mean = _mean(levels)
    spread = jnp.sqrt(jnp.square(levels - mean[..., None]).mean(axis=-1))
    red_cast, blue_cast = (_stops(_mean(c) + 64, _mean(green) + 64) for c in (red, blue))
    values = {f"luminance_p{p}": percentiles[..., k] / 65535 for k, p in enumerate(_PERCENTILES)}
    values |= {
        "mean_luminance": mean / 65535,
        "contrast": spread / 65535,
        "black_share": _mean(top <= 257),
        "white_share": _mean(top >= 254 * 257),
        "red_cast": red_cast,
        "blue_cast": blue_cast,
        "noise": _noise(samples),
    }
    return jnp.stack([values[name] for name in FEATURES], axis=-1)


def _mean(values: Array) -> Float[Array, "*batch"]:
    return values.sum(axis=-1, dtype=jnp.uint32) / values.shape[-1]


def _stops(value: Array, reference: Array) -> Array:
    """log₂ of their ratio; exactly 0 for equal values, whose ratio on a GPU need not be 1."""
    return jnp.log1p((value - reference) / reference) / math.log(2)


def _noise(samples: Images) -> Float[Array, "*batch"]:
    """Donoho's estimate: the median size of the finest diagonal Haar coefficients, over 0.6745."""
    values = to_uint16(samples).astype(jnp.int32)
    down = values[..., :GRID:4, :, :] - values[..., GRID:, :, :]
    diagonal = jnp.abs(down[..., :GRID:4, :] - down[..., GRID:, :]) // 2
    sizes = diagonal.reshape(*samples.shape[:-3], -1).astype(jnp.uint16)
    return order_statistics(sizes, (sizes.shape[-1] // 2,))[..., 0] / (0.6745 * 65535)
