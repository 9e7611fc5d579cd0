"""PSNR and SSIM, one score per image, on the [0, 1] scale over all three channels."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from cardie_jax.errors import require
from cardie_jax.imaging.color import AnyArray, Images, check_images, to_float
from cardie_jax.imaging.devices import map_batch
from cardie_jax.imaging.sampling import pad_to

MAX_PSNR = 100.0
"""The score of identical images, which keeps means finite."""

_TAPS = 11
_GAUSSIAN = np.exp(-0.5 * (np.arange(_TAPS) - _TAPS // 2) ** 2 / 1.5**2).astype(np.float32)
_TILE = 128


@jax.jit
def psnr(outputs: Images, targets: Images) -> Float[Array, "*batch"]:
    """10 log₁₀(1 / MSE) in dB, at most `MAX_PSNR`. A set's score is the mean of its images'."""
    _check_pair(outputs, targets)
    return decibels(_each(lambda x, y: jnp.square(x - y).mean(), outputs, targets))


def decibels(mean_squared_error: Float[AnyArray, "*batch"]) -> Float[Array, "*batch"]:
    """The PSNR of an error on the [0, 1] scale."""
    return jnp.minimum(-10 * jnp.log10(mean_squared_error), MAX_PSNR)


@jax.jit
def ssim(outputs: Images, targets: Images) -> Float[Array, "*batch"]:
    """The mean structural similarity; NaN for an image under 11 pixels on a side.

    The window is an 11×11 Gaussian of σ = 1.5, wherever it fits whole, with population
    covariances and each channel on its own: scikit-image's `structural_similarity` with
    `gaussian_weights=True, use_sample_covariance=False`.
    """
    _check_pair(outputs, targets)
    if min(outputs.shape[-3:-1]) < _TAPS:
        return jnp.full(outputs.shape[:-3], jnp.nan)
    return _each(lambda x, y: _ssim_map(x, y).mean(), outputs, targets)


def score_any_size(
    output: Shaped[np.ndarray, "h w 3"], target: Shaped[np.ndarray, "h w 3"]
) -> tuple[float, float]:
    """`psnr` and `ssim` of one pair, in tiles: no size compiles, and memory stays small."""
    _check_pair(output, target)
    height, width, _ = output.shape
    side = _TILE + _TAPS - 1
    tiles = []
    for y in range(0, height, _TILE):
        for x in range(0, width, _TILE):
            pair = (pad_to(im[y : y + side, x : x + side], side, side) for im in (output, target))
            tiles.append(_tile_sums(*pair, height - y, width - x))
    error, similarity = np.array(jax.device_get(tiles), np.float64).sum(axis=0)
    windows = 3 * max(height - _TAPS + 1, 0) * max(width - _TAPS + 1, 0)
    return float(decibels(error / output.size)), float(similarity / windows) if windows else np.nan


def _each(score: Callable[[Array, Array], Array], outputs: Images, targets: Images) -> Array:
    pairs = (side.reshape(-1, *side.shape[-3:]) for side in (outputs, targets))
    return map_batch(lambda x, y: score(_rows(x), _rows(y)), *pairs).reshape(outputs.shape[:-3])


def _rows(image: Shaped[Array, "h w 3"]) -> Float[Array, "h w*3"]:
    """With its channels run together, so that every step works along a long axis."""
    return to_float(image.reshape(len(image), -1))


@jax.jit
def _tile_sums(output: Array, target: Array, rows_left: int, columns_left: int) -> Array:
    x, y = _rows(output), _rows(target)
    ends = np.arange(_TILE) + _TAPS
    fits = (ends <= rows_left)[:, None] & (ends.repeat(3) <= columns_left)
    return jnp.stack(
        [jnp.square(x - y)[:_TILE, : 3 * _TILE].sum(), _ssim_map(x, y).sum(where=fits)]
    )


def _ssim_map(x: Float[Array, "h w*3"], y: Float[Array, "h w*3"]) -> Float[Array, "h-10 w*3-30"]:
    # A loop on a CPU, and a barrier elsewhere, keep XLA from fusing the passes into 121 taps.
    moments = map_batch(partial(_blur, axis=0, step=1), jnp.stack([x, y, x * x + y * y, x * y]))
    moments = map_batch(partial(_blur, axis=1, step=3), jax.lax.optimization_barrier(moments))
    mean_x, mean_y, squares, product = moments
    cross, power = mean_x * mean_y, mean_x**2 + mean_y**2
    brightness = (2 * cross + 0.01**2) / (power + 0.01**2)
    return brightness * (2 * (product - cross) + 0.03**2) / (squares - power + 0.03**2)


def _blur(values: Float[Array, "h w*3"], axis: int, step: int) -> Array:
    length = values.shape[axis] - step * (_TAPS - 1)
    shifted = [
        jax.lax.slice_in_dim(values, k, k + length, axis=axis) for k in range(0, step * _TAPS, step)
    ]
    return jnp.asarray(
        sum(w * part for w, part in zip(_GAUSSIAN / _GAUSSIAN.sum(), shifted, strict=True))
    )


def _check_pair(outputs: Images, targets: Images) -> None:
    check_images(outputs)
    require(outputs.shape == targets.shape, f"Shapes differ: {outputs.shape} and {targets.shape}.")
