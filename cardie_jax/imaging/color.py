"""Pixel conventions, shared by every array function.

Images are channels-last sRGB with any leading batch axes: uint8, uint16, or float in [0, 1].
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Integer, Shaped, UInt16

from cardie_jax.errors import require

type AnyArray = jax.Array | np.ndarray
ArrayT = TypeVar("ArrayT", np.ndarray, jax.Array, AnyArray)
type Images = Shaped[AnyArray, "*batch h w 3"]
type Mask = Shaped[AnyArray, "*#batch h w"]
"""True on real pixels and False on padding, which then stays out of an image's statistics."""

LUMA = (0.299, 0.587, 0.114)


def check_images(images: Images) -> None:
    """Refuses arrays that are not channels-last RGB."""
    require(
        images.ndim >= 3 and images.shape[-1] == 3 and 0 not in images.shape[-3:],
        f"Images must have the shape (..., height, width, 3), not {images.shape}.",
    )


def white(dtype: DTypeLike) -> int:
    """The value that stands for full brightness in `dtype`."""
    if jnp.issubdtype(dtype, jnp.floating):
        return 1
    require(
        np.dtype(dtype) in (np.uint8, np.uint16),
        f"Pixels must be uint8, uint16 or float in [0, 1], not {np.dtype(dtype)}.",
    )
    return 256 ** np.dtype(dtype).itemsize - 1


def to_float(values: Shaped[AnyArray, "*shape"]) -> Float[Array, "*shape"]:
    """Pixel values as float32 in [0, 1]."""
    return jnp.asarray(values, jnp.float32) / white(values.dtype)


def from_float(values: Float[Array, "*shape"], dtype: DTypeLike) -> Shaped[Array, "*shape"]:
    """Clips to [0, 1] and converts to `dtype`, rounding to the nearest level."""
    levels = jnp.clip(values, 0, 1) * white(dtype)
    return (levels if white(dtype) == 1 else jnp.round(levels)).astype(dtype)


def to_uint16(values: Shaped[AnyArray, "*shape"]) -> UInt16[Array, "*shape"]:
    """Pixel values on the 16-bit scale, where a picture is the same whatever dtype held it."""
    if white(values.dtype) == 1:
        return from_float(to_float(values), jnp.uint16)
    return jnp.asarray(values, jnp.uint16) * np.uint16(65535 // white(values.dtype))


def look_up(
    table: Shaped[Array, " n"], indices: Integer[Array, "*shape"]
) -> Shaped[Array, "*shape"]:
    """`table[indices]`, without the cost of checking them."""
    return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def by_level(curve: Callable[[Array], Array], values: Shaped[Array, "*shape"]) -> Array:
    """`curve(to_float(values))` for an elementwise curve; for uint8, by a table of its results."""
    if values.dtype != jnp.uint8:
        return curve(to_float(values))
    return look_up(
        jax.lax.optimization_barrier(curve(to_float(jnp.arange(256, dtype=jnp.uint8)))), values
    )


@jax.jit
def luminance(pixels: Shaped[AnyArray, "*shape 3"]) -> Float[Array, "*shape"]:
    """CARDIE's Eq. 10: L = 0.299 R + 0.587 G + 0.114 B, on the sRGB-encoded values in [0, 1].

    Args:
        pixels: uint8, uint16 or float, of shape (..., 3).

    Returns:
        float32 of shape (...).

    >>> round(float(luminance(np.array([255, 0, 0], np.uint8))), 3)
    0.299
    """
    red, green, blue = (to_float(pixels[..., channel]) for channel in range(3))
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


def srgb_to_linear(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Undoes the sRGB transfer curve (IEC 61966-2-1)."""
    return jnp.where(values <= 0.04045, values / 12.92, _power((values + 0.055) / 1.055, 2.4))


def linear_to_srgb(light: ArrayT) -> ArrayT:
    """Applies the sRGB transfer curve, in NumPy or in JAX, as `light` is."""
    curve = 1.055 * _power(light.clip(min=1e-9), 1 / 2.4) - 0.055
    return light.__array_namespace__().where(light <= 0.0031308, 12.92 * light, curve)


def _power(values: ArrayT, exponent: float) -> ArrayT:
    """A power of positive values. Unlike `**`, XLA turns this into vector code on a CPU."""
    xp = values.__array_namespace__()
    return xp.exp(exponent * xp.log(values))
