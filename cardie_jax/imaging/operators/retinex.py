"""Single-scale Retinex (Jobson, Rahman and Woodell, 1997), as Sanderson and Hasan apply it.

The cost of Retinex is a blur of 601 taps. Convolution with mirrored borders is diagonal in the
cosine basis (DCT-I), and a wide Gaussian passes only the slowest cosines, so the blur here is
four thin matrix products.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from cardie_jax.errors import require
from cardie_jax.imaging.color import AnyArray, Images, Mask, from_float, to_float, white
from cardie_jax.imaging.devices import extent
from cardie_jax.imaging.operators.patches import Enhancer, Patch, Patches

_COSINES_PER_SIGMA = 12
"""Enough to stay within a level beside a hard edge on black, where the logarithm is steepest."""
_FLAT = 1e-4
"""A range of log ratios below this is rounding error, and is not stretched."""
_SPARSE = 2e-3
"""Where less of the surround is picture, its mean is rounding error, and counts as the pixel."""

_einsum = functools.partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)


def retinex(images: Images, sigma: float = 100, *, mask: Mask | None = None) -> Images:
    """Divides each channel by its surround, and stretches the logarithm to the full range.

    On the 0–255 scale R = ln(I + 1) − ln(G ∗ I + 1), and the result is (R − min R) /
    (max R − min R), rounded down for integer pixels. A flat channel is left as it is.

    Args:
        images: sRGB, of shape (..., height, width, 3): uint8, uint16, or float in [0, 1].
        sigma: The deviation of the Gaussian G in pixels, a Python number. G is cut at 3σ, and
            the picture's borders are mirrored without repeating the edge.
        mask: Of shape (..., height, width). Pixels where it is False are neither counted nor
            changed.

    Returns:
        Images of the same shape and dtype.

    Example:
        >>> greys = np.uint8([[0, 3, 9, 99]])[..., None].repeat(3, -1)
        >>> retinex(greys)[..., 0].tolist()
        [[0, 76, 127, 255]]
    """
    require(0 < sigma <= 10_000, f"sigma={sigma} is out of range: use above 0, up to 10000 pixels.")
    return Retinex(float(sigma))(images, mask)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Retinex(Enhancer):
    """`retinex`. Its decision is −min R and max R, for each channel."""

    sigma: float = dataclasses.field(default=100.0, metadata={"static": True})
    pointwise = False

    @property
    def reach(self) -> int:
        return int(3 * self.sigma)

    def decide(self, photo: Patches) -> Float[Array, "2 3"]:
        return photo.peak(_log_range, self)

    def render(self, decision: Float[Array, "2 3"], photo: Patches) -> Shaped[AnyArray, "h w 3"]:
        return photo.map(_stretch, self, decision)


def _log_range(patch: Patch, retinex: Retinex) -> Float[Array, "2 3"]:
    ratio = _ratio(patch, retinex.sigma)
    inside = None if patch.counted is None else jnp.repeat(patch.counted, 3, axis=1)
    # The initial values keep the range finite where nothing is counted.
    low = ratio.min(0, where=inside, initial=1e9).reshape(-1, 3).min(0)
    high = ratio.max(0, where=inside, initial=1e-9).reshape(-1, 3).max(0)
    return jnp.stack([-jnp.log(low), jnp.log(high)])


def _stretch(patch: Patch, retinex: Retinex, ends: Float[Array, "2 3"]) -> Shaped[Array, "h w 3"]:
    image, ratio = patch.pixels, _ratio(patch, retinex.sigma)
    low, span = (jnp.tile(values, image.shape[1]) for values in (-ends[0], ends.sum(0)))
    stretched = _round_down((jnp.log(ratio) - low) / jnp.maximum(span, _FLAT), image.dtype)
    return jnp.where(span > _FLAT, stretched, _clipped(patch)).reshape(image.shape)


def _clipped(patch: Patch) -> Shaped[Array, "h w*3"]:
    return jnp.clip(patch.rows, 0, white(patch.rows.dtype))


def _ratio(patch: Patch, sigma: float) -> Float[Array, "h w*3"]:
    """Each value over its surround, which is a weighted mean of the picture alone."""
    values = to_float(_clipped(patch)) + 1 / 255
    factors = [_factors(patch.pixels, patch.mask, axis, sigma) for axis in (0, 1)]
    if patch.mask is None:
        return values / _blur(values, *factors)
    inside = jnp.repeat(patch.mask, 3, axis=1)
    weights = jnp.repeat(_blur(patch.mask.astype(jnp.float32), *factors), 3, axis=1)
    surround = jnp.maximum(_blur(jnp.where(inside, values, 0), *factors) / weights, 1 / 255)
    return jnp.where(weights > _SPARSE, values / surround, 1)


def _round_down(values: Array, dtype: np.dtype) -> Array:
    """Truncates as the authors do, with a margin that keeps the maximum white."""
    return from_float(values if white(dtype) == 1 else values - 0.49 / white(dtype), dtype)


def _blur(
    values: Float[Array, "h w*channels"], down: tuple[Array, Array], across: tuple[Array, Array]
) -> Float[Array, "h w*channels"]:
    thin = _einsum("kh,hx->kx", down[0], values).reshape(down[0].shape[0], across[0].shape[1], -1)
    spectrum = _einsum("lw,kwc->kcl", across[0], thin)
    thin = _einsum("lw,kcl->kwc", across[1], spectrum).reshape(thin.shape[0], -1)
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
