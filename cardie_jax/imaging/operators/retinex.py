"""Single-scale Retinex (Jobson, Rahman and Woodell, 1997), as Sanderson and Hasan apply it.

The cost of Retinex is a blur of 601 taps. Convolution with mirrored borders is diagonal in the
cosine basis (DCT-I), and a wide Gaussian passes only the slowest cosines, so the blur here is
four thin matrix products.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cardie_jax.errors import require
from cardie_jax.imaging.color import Images, Mask, from_float, to_float, white
from cardie_jax.imaging.devices import extent, per_image

_COSINES_PER_SIGMA = 12
"""Enough to stay within a level beside a hard edge on black, where the logarithm is steepest."""
_FLAT = 1e-4
"""A range of log ratios below this is rounding error, and is not stretched."""

_einsum = functools.partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)


def retinex(images: Images, sigma: float = 100, *, mask: Mask | None = None) -> Images:
    """Divides each channel by its surround, and stretches the logarithm to the full range.

    On the 0–255 scale R = ln(I + 1) − ln(G ∗ I + 1), and the result is (R − min R) /
    (max R − min R), rounded down for integer pixels. A flat channel is left as it is.

    Args:
        images: sRGB images.
        sigma: The deviation of the Gaussian G in pixels, a Python number. G is cut at 3σ, and
            borders are mirrored without repeating the edge.
        mask: True on each image's rectangle of real pixels.
    """
    require(0 < sigma <= 10_000, f"sigma={sigma} is out of range: use above 0, up to 10000 pixels.")
    return per_image(_retinex, images, mask, sigma=float(sigma))


def _retinex(image: Array, mask: Array | None, sigma: float) -> Array:
    height, width, _ = image.shape
    # A last axis of 3 would defeat vector instructions.
    rows = jnp.clip(image.reshape(height, width * 3), 0, white(image.dtype))
    values = to_float(rows) + 1 / 255
    ratio = values / _blur(values, *(_factors(image, mask, axis, sigma) for axis in (0, 1)))
    inside = None if mask is None else jnp.repeat(mask, 3, axis=1)
    low = jnp.log(ratio.min(0, where=inside, initial=jnp.inf).reshape(width, 3).min(0))
    high = jnp.log(ratio.max(0, where=inside, initial=0).reshape(width, 3).max(0))
    low, span = jnp.tile(low, width), jnp.tile(high - low, width)
    stretched = _round_down((jnp.log(ratio) - low) / jnp.maximum(span, _FLAT), image.dtype)
    return jnp.where(span > _FLAT, stretched, rows).reshape(image.shape)


def _round_down(values: Array, dtype: np.dtype) -> Array:
    """Truncates as the authors do, with a margin that keeps the maximum white."""
    return from_float(values if white(dtype) == 1 else values - 0.49 / white(dtype), dtype)


def _blur(
    values: Float[Array, "h w*3"], down: tuple[Array, Array], across: tuple[Array, Array]
) -> Float[Array, "h w*3"]:
    thin = _einsum("kh,hx->kx", down[0], values).reshape(len(down[0]), -1, 3)
    spectrum = _einsum("lw,kwc->kcl", across[0], thin)
    thin = _einsum("lw,kcl->kwc", across[1], spectrum).reshape(len(thin), -1)
    return _einsum("hk,kx->hx", down[1].T, thin)


def _factors(image: Array, mask: Array | None, axis: int, sigma: float) -> tuple[Any, Any]:
    """Matrices A and B, each cosines × pixels, for which BᵀA blurs along `axis`."""
    xp: Any = np if mask is None else jnp  # Without a mask they are constants.
    size = image.shape[axis]
    start, length = extent(image, mask, axis)
    last = xp.maximum(length - 1, 1)
    position = xp.arange(size) - start
    frequency = xp.arange(min(size, 16 + math.ceil(_COSINES_PER_SIGMA * size / sigma)))

    def cosines(at: Any) -> Any:
        return xp.cos(xp.outer(frequency, at) % (2 * last) * (np.pi / last))

    def multiplicity(index: Any) -> Any:
        """How often an index occurs in one period of the mirrored signal."""
        return ((index >= 0) & (index < length)) * xp.where(index % last == 0, 1, 2)

    taps = np.arange(-int(3 * sigma), int(3 * sigma) + 1)
    kernel = np.exp(-0.5 * (taps / sigma) ** 2)
    response = (cosines(taps) * kernel).sum(1) / kernel.sum() * multiplicity(frequency)
    basis, weights = cosines(position), multiplicity(position)
    analysis = response[:, None] * basis * weights / weights.sum()
    return analysis.astype(np.float32), basis.astype(np.float32)
