"""The CIEDE2000 colour difference of sRGB images.

The equations are those of Sharma, Wu and Dalal, "The CIEDE2000 Color-Difference Formula:
Implementation Notes, Supplementary Test Data, and Mathematical Observations". Hues are held as
unit vectors, so that their difference and mean need no cases for angles that wrap around.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from cardie_jax.imaging.color import Images, by_level, srgb_to_linear
from cardie_jax.imaging.devices import unfused
from cardie_jax.imaging.measures.metrics import mean_of_map

_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / [[0.95047], [1], [1.08883]]
"""From linear sRGB to XYZ, relative to the white of D65."""
_HUE_TERMS = (-0.17, -30), (0.24, 0), (0.32, 6), (-0.20, -63)
"""T is 1 plus these amplitudes times cos(n × hue + phase in degrees), for n from 1 to 4."""


@jax.jit
def delta_e(outputs: Images, targets: Images) -> Float[Array, "*batch"]:
    """The mean over pixels of ΔE₀₀ = √(L² + C² + H² + R C H), under D65; lower is better.

    L, C and H are the weighted differences of lightness, chroma and hue, and R is the rotation
    term for blues. Images are sRGB of shape (..., height, width, 3). About 1 is just noticeable.

    >>> black = np.zeros((4, 4, 3), np.uint8)
    >>> round(float(delta_e(black + 255, black)), 2)
    100.0
    """
    return mean_of_map(delta_e_map, outputs, targets)


def delta_e_map(x: Shaped[Array, "h w 3"], y: Shaped[Array, "h w 3"]) -> Float[Array, "h w"]:
    """ΔE₀₀ at each pixel."""
    (light_1, a_1, b_1), (light_2, a_2, b_2) = unfused(lambda: (_lab(x), _lab(y)))
    stretch = 1.5 - 0.5 * _saturation((_length(a_1, b_1) + _length(a_2, b_2)) / 2)
    chroma_1, cos_1, sin_1 = _polar(stretch * a_1, b_1)
    chroma_2, cos_2, sin_2 = _polar(stretch * a_2, b_2)
    chroma, (_, cos, sin) = (chroma_1 + chroma_2) / 2, _polar(cos_1 + cos_2, sin_1 + sin_2)
    turn = jnp.where(cos_1 * sin_2 < sin_1 * cos_2, -1, 1) * _length(cos_2 - cos_1, sin_2 - sin_1)
    from_grey = jnp.square((light_1 + light_2) / 2 - 50)

    by_light = (light_2 - light_1) / (1 + 0.015 * from_grey / jnp.sqrt(20 + from_grey))
    by_chroma = (chroma_2 - chroma_1) / (1 + 0.045 * chroma)
    by_hue = _root(chroma_1 * chroma_2) * turn / (1 + 0.015 * chroma * _hue_weight(cos, sin))
    rotation = -2 * _saturation(chroma) * _blueness(cos, sin)
    return _root(by_light**2 + by_chroma**2 + by_hue**2 + rotation * by_chroma * by_hue)


def _lab(image: Shaped[Array, "h w 3"]) -> tuple[Array, Array, Array]:
    red, green, blue = (by_level(_linear, image[..., channel]) for channel in range(3))
    x, y, z = (_compressed(r * red + g * green + b * blue) for r, g, b in _XYZ.tolist())
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


def _linear(values: Array) -> Array:
    """Below the toe, the unused power would give a NaN gradient."""
    return jnp.where(values > 0, srgb_to_linear(jnp.maximum(values, 0)), values / 12.92)


def _compressed(ratio: Array) -> Array:
    cube_root = jnp.exp(jnp.log(jnp.maximum(ratio, 0.008856)) / 3)
    return jnp.where(ratio > 0.008856, cube_root, 7.787 * ratio + 16 / 116)


def _hue_weight(cos: Array, sin: Array) -> Array:
    weight, cos_n, sin_n = jnp.ones_like(cos), cos, sin
    for amplitude, degrees in _HUE_TERMS:
        phase = math.radians(degrees)
        weight += amplitude * (cos_n * math.cos(phase) - sin_n * math.sin(phase))
        cos_n, sin_n = cos_n * cos - sin_n * sin, sin_n * cos + cos_n * sin
    return weight


def _blueness(cos: Array, sin: Array) -> Array:
    """sin(60° × exp(−((hue − 275°) / 25°)²)), by series, which a CPU computes in vectors."""
    blue = math.radians(275)
    chord = jnp.square(cos - math.cos(blue)) + jnp.square(sin - math.sin(blue))
    angle_squared = chord * jnp.polyval(np.array([1 / 3150, 1 / 560, 1 / 90, 1 / 12, 1]), chord)
    angle = math.radians(60) * jnp.exp(-angle_squared / math.radians(25) ** 2)
    return angle * jnp.polyval(np.array([-1 / 5040, 1 / 120, -1 / 6, 1]), angle**2)


def _saturation(chroma: Array) -> Array:
    return _root(chroma**7 / (chroma**7 + 25.0**7))


def _polar(a: Array, b: Array) -> tuple[Array, Array, Array]:
    length = _length(a, b)
    inverse = 1 / jnp.maximum(length, 1e-9)
    return length, a * inverse, b * inverse


def _length(a: Array, b: Array) -> Array:
    return _root(a * a + b * b)


def _root(value: Array) -> Array:
    """A square root whose gradient is finite at 0."""
    return jnp.where(value > 1e-12, jnp.sqrt(jnp.maximum(value, 1e-12)), 0 * value)
