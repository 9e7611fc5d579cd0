"""NIQE, from Mittal, Soundararajan and Bovik, "Making a 'Completely Blind' Image Quality Analyzer".

Luminance is normalised by its local mean and deviation. In each block of 96×96 pixels, at full
and at half size, asymmetric generalised Gaussians are fitted to the result and to the products
of its neighbours. The score is the distance of those 36 features from natural photos' features.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from cardie_jax.errors import UserError
from cardie_jax.imaging.color import Images, check_images, luminance
from cardie_jax.imaging.devices import map_batch
from cardie_jax.models.weights.weight_files import locate

BLOCK = 96
_SOURCE = (
    "https://raw.githubusercontent.com/megvii-research/NAFNet/"
    "2b4af71ebe098a92a75910c233a3965a3e93ede4/basicsr/metrics/niqe_pris_params.npz"
    "#2a7c182a68c9e7f1b2e2e5ec723279d6f65d912b6fcaf37eb2bf03d7367c4296"
)
_WINDOW = np.exp(-0.5 * (np.arange(-3, 4) / (7 / 6)) ** 2)
_WINDOW /= _WINDOW.sum()
_HALVING = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 256
"""MATLAB's bicubic kernel, widened against aliasing."""
_NEIGHBOURS = (0, 1), (1, 0), (1, 1), (1, -1)
_BIAS = -1e-7
"""The fits count the values on each side of 0. In pyiqa, rounding puts a flat patch just below."""


class NaturalScenes(NamedTuple):
    """The mean and covariance of the features of pristine photos."""

    mean: Float[np.ndarray, " 36"]
    covariance: Float[np.ndarray, "36 36"]


def niqe(images: Images, *, weights: str | Path | None = None) -> Float[np.ndarray, "*batch"]:
    """√((ν₁ − ν₂)ᵀ ((Σ₁ + Σ₂) / 2)⁻¹ (ν₁ − ν₂)) of each image; lower is more natural.

    ν and Σ are the mean and covariance of the features, of pristine photos and of the image's
    blocks. The conventions are pyiqa's. It has no gradient, and cannot be called under `jit`.

    Args:
        images: RGB of shape (..., height, width, 3). Fewer than two blocks with detail give NaN.
        weights: A folder that holds niqe_pris_params.npz; by default that is downloaded.

    >>> niqe(photos)  # doctest: +SKIP
    """
    check_images(images)
    natural = load_natural_scenes(weights)
    scores = [_score(image, natural) for image in images.reshape(-1, *images.shape[-3:])]
    return np.reshape(scores, images.shape[:-3])


@functools.lru_cache(maxsize=4)
def load_natural_scenes(weights: str | Path | None = None) -> NaturalScenes:
    """The parameters that NIQE's authors published, as BasicSR stores them."""
    path = locate(_SOURCE, "niqe_pris_params", weights)
    try:
        with np.load(path) as stored:
            mean, covariance = stored["mu_pris_param"], stored["cov_pris_param"]
        return NaturalScenes(mean.reshape(36), covariance.reshape(36, 36))
    except Exception as error:  # Damage can break the parser in any way.
        raise UserError(f"{path} does not hold NIQE's parameters: download it again.") from error


def _score(image: Shaped[np.ndarray, "h w 3"], natural: NaturalScenes) -> float:
    rows, columns = (side // BLOCK for side in image.shape[:2])
    if rows * columns < 2:
        return np.nan
    scales = _block_moments(image[: rows * BLOCK, : columns * BLOCK])
    features = np.hstack([_features(np.asarray(moments, np.float64)) for moments in scales])
    whole = features[np.isfinite(features).all(axis=1)]
    if len(whole) < 2:
        return np.nan
    gap = natural.mean - np.nanmean(features, axis=0)
    pooled = (natural.covariance + np.cov(whole, rowvar=False)) / 2
    return float(np.sqrt(gap @ np.linalg.pinv(pooled, hermitian=True) @ gap))


@jax.jit
def _block_moments(image: Shaped[Array, "h w 3"]) -> list[Float[Array, "blocks 5 5"]]:
    grey = jnp.round(255 * luminance(image))
    scales = (grey, BLOCK), (_halved(_halved(grey, 0), 1), BLOCK // 2)
    return [map_batch(_moments, _blocks(_normalised(plane), side)) for plane, side in scales]


def _halved(plane: Float[Array, "h w"], axis: int) -> Array:
    padded = jnp.pad(plane, [(3, 3) if a == axis else (0, 0) for a in range(2)], "symmetric")
    padded, length = jax.lax.optimization_barrier(padded), plane.shape[axis]
    taps = (jax.lax.slice_in_dim(padded, k, k + length - 1, 2, axis) for k in range(8))
    return jnp.asarray(sum(w * tap for w, tap in zip(_HALVING.tolist(), taps, strict=True)))


def _normalised(plane: Float[Array, "h w"]) -> Float[Array, "h w"]:
    """(x − μ) / (σ + 1), from differences to the centre, which keep float32 exact enough."""
    (height, width), padded = plane.shape, jnp.pad(plane, 3, "edge")
    mean = squares = jnp.zeros_like(plane)
    for (y, x), weight in np.ndenumerate(np.outer(_WINDOW, _WINDOW).astype(np.float32)):
        difference = padded[y : y + height, x : x + width] - plane
        mean, squares = mean + weight * difference, squares + weight * difference**2
    return _BIAS - mean / (jnp.sqrt(jnp.abs(squares - mean**2)) + 1)


def _blocks(plane: Float[Array, "h w"], side: int) -> Float[Array, "blocks side side"]:
    grid = plane.reshape(len(plane) // side, side, -1, side)
    return grid.swapaxes(1, 2).reshape(-1, side, side)


def _moments(block: Float[Array, "side side"]) -> Float[Array, "5 5"]:
    """For the block and its products with four neighbours, the means that a fit needs."""
    products = (block * jnp.roll(block, shift, (0, 1)) for shift in _NEIGHBOURS)
    x = jnp.stack([block, *products]).reshape(5, -1)
    terms = x < 0, x > 0, jnp.minimum(x, 0) ** 2, jnp.maximum(x, 0) ** 2, jnp.abs(x)
    return jnp.stack([term.mean(axis=1) for term in terms], axis=1)


def _features(moments: Float[np.ndarray, "blocks 5 5"]) -> Float[np.ndarray, "blocks 18"]:
    """Each fit's shape, mean and two scales, by matching moments; NaN where a side is empty."""
    below, above, left, right, size = np.moveaxis(moments, -1, 0)
    shapes, ratios, to_scale, to_mean = _shape_table()
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = size**2 / (left + right)
        left, right = np.sqrt(left / below), np.sqrt(right / above)
        skew = left / right
        ratio *= (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    nearest = np.searchsorted((ratios[1:] + ratios[:-1]) / 2, np.nan_to_num(ratio))
    left, right = left * to_scale[nearest], right * to_scale[nearest]
    fits = np.stack([shapes[nearest], (right - left) * to_mean[nearest], left, right], axis=-1)
    symmetric = fits[:, 0, 0], (left + right)[:, 0] / 2
    return np.column_stack([*symmetric, fits[:, 1:].reshape(len(fits), 16)])


@functools.cache
def _shape_table() -> tuple[np.ndarray, ...]:
    """Shapes α, and for each E[|x|]² / E[x²] and the factors that give its scale and its mean."""
    from scipy.special import gamma

    shapes = np.arange(200, 10_001) / 1000
    first, second, third = (gamma(n / shapes) for n in (1, 2, 3))
    return shapes, second**2 / (first * third), np.sqrt(first / third), second / first
