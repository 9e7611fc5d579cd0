"""PSNR and SSIM in their usual conventions: one score per image, on the [0, 1] scale."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped, UInt8

from cardie_jax.errors import require
from cardie_jax.imaging.color import AnyArray, Images, check_images, to_float, white
from cardie_jax.imaging.devices import map_batch, on_cpu, unfused

MAX_PSNR = 100.0
"""The score of identical images, which keeps means finite."""
HALO = 5
"""The reach of SSIM's window on each side of a pixel."""

_TAPS = 2 * HALO + 1
_GAUSSIAN = np.exp(-0.5 * (np.arange(_TAPS) - HALO) ** 2 / 1.5**2).astype(np.float32)
_GAUSSIAN /= _GAUSSIAN.sum()
_ACROSS_CHANNELS = [
    np.bincount(np.clip(np.arange(_TAPS) - HALO + channel, 0, 2), _GAUSSIAN).tolist()
    for channel in range(3)
]
_STUDIO_LUMA = 65.481 / 255, 128.553 / 255, 24.966 / 255
_PARTS = 8
_CACHE_LINE = 64
_WORTH_ALIGNING = 2**20


def psnr(outputs: Images, targets: Images) -> Float[Array, "*batch"]:
    """10 log₁₀(1 / MSE) in dB over R, G and B, at most 100. A set's score is its images' mean.

    Images are (..., height, width, 3), and the result has their leading axes.

    >>> grey = np.full((16, 16, 3), 0.5, np.float32)
    >>> round(float(psnr(grey + 0.1, grey)), 2)
    20.0
    """
    check_pair(outputs, targets)
    if not (on_cpu() and _is_large_on_host(outputs) and _is_large_on_host(targets)):
        return _psnr(outputs, targets)
    return _psnr_in_place(np.asarray(outputs), np.asarray(targets))


@jax.jit
def psnr_y(outputs: Images, targets: Images) -> Float[Array, "*batch"]:
    """`psnr` of Y = (16 + 65.481 R + 128.553 G + 24.966 B) / 255, unrounded, as in BasicSR.

    >>> grey = np.full((16, 16, 3), 0.5, np.float32)
    >>> round(float(psnr_y(grey + 0.1, grey)), 2)
    21.32
    """
    return decibels(mean_of_map(squared_error_y, outputs, targets))


@jax.jit
def ssim(outputs: Images, targets: Images) -> Float[Array, "*batch"]:
    """The mean of (2 μx μy + c₁)(2 σxy + c₂) / ((μx² + μy² + c₁)(σx² + σy² + c₂)).

    c₁ is 0.01² and c₂ is 0.03². The window is an 11×11 Gaussian of σ = 1.5, wherever it fits
    whole, with each channel on its own: scikit-image's `structural_similarity` with
    `gaussian_weights=True, use_sample_covariance=False`. Images are (..., height, width, 3), and
    one under 11 pixels on a side gives NaN.

    >>> grey = np.full((16, 16, 3), 0.5, np.float32)
    >>> round(float(ssim(grey / 2, grey)), 2)
    0.8
    """
    return _mean_of_windows(ssim_map, outputs, targets)


@jax.jit
def ssim_y(outputs: Images, targets: Images) -> Float[Array, "*batch"]:
    """`ssim` of the Y that `psnr_y` uses, as in BasicSR.

    >>> grey = np.full((16, 16, 3), 0.5, np.float32)
    >>> round(float(ssim_y(grey / 2, grey)), 2)
    0.86
    """
    return _mean_of_windows(ssim_map_y, outputs, targets)


@jax.jit
def ssim_3d(outputs: Images, targets: Images) -> Float[Array, "*batch"]:
    """NAFNet's `ssim`, whose window also runs across the channels and repeats the image's edges.

    It is usually well above `ssim`, since differences between channels count as structure.

    >>> grey = np.full((16, 16, 3), 0.5, np.float32)
    >>> round(float(ssim_3d(grey / 2, grey)), 2)
    0.8
    """

    def padded_map(*pair: Array) -> Array:
        return ssim_map_3d(*(jnp.pad(x, [(HALO, HALO)] * 2 + [(0, 0)], "edge") for x in pair))

    return mean_of_map(padded_map, outputs, targets)


def decibels(mean_squared_error: Float[AnyArray, "*batch"]) -> Float[Array, "*batch"]:
    """The PSNR of an error on the [0, 1] scale. Its gradient is finite at an error of 0."""
    floor = 10 ** (-MAX_PSNR / 10)
    score = -10 * jnp.log10(jnp.maximum(mean_squared_error, floor))
    return jnp.where(mean_squared_error <= floor, MAX_PSNR, score)


def check_pair(outputs: Images, targets: Images) -> None:
    """Refuses arrays that are not RGB images of one shape."""
    check_images(outputs)
    require(outputs.shape == targets.shape, f"Shapes differ: {outputs.shape} and {targets.shape}.")


def mean_of_map(
    score_map: Callable[[Array, Array], Array], outputs: Images, targets: Images
) -> Float[Array, "*batch"]:
    """The mean of `score_map(output, target)` for each pair of images."""
    check_pair(outputs, targets)
    pairs = (side.reshape(-1, *side.shape[-3:]) for side in (outputs, targets))
    return map_batch(lambda x, y: score_map(x, y).mean(), *pairs).reshape(outputs.shape[:-3])


def squared_error_y(x: Shaped[Array, "h w 3"], y: Shaped[Array, "h w 3"]) -> Float[Array, "h w"]:
    """The squared difference of Y at each pixel."""
    return jnp.square(_studio_luma(x) - _studio_luma(y))


def ssim_map(x: Shaped[Array, "h w 3"], y: Shaped[Array, "h w 3"]) -> Float[Array, "rows values"]:
    """SSIM wherever the window fits, with the channels run together into one long axis."""
    rows = (to_float(image.reshape(len(image), -1)) for image in (x, y))
    return _similarity(*_moments(*rows, step=3))


def ssim_map_y(x: Shaped[Array, "h w 3"], y: Shaped[Array, "h w 3"]) -> Float[Array, "h-10 w-10"]:
    """SSIM of Y wherever the window fits."""
    return _similarity(*_moments(_studio_luma(x), _studio_luma(y), step=1))


def ssim_map_3d(x: Shaped[Array, "h w 3"], y: Shaped[Array, "h w 3"]) -> Float[Array, "h-10 w-10"]:
    """NAFNet's SSIM wherever the window fits, averaged over the channels."""
    planes = (to_float(jnp.moveaxis(image, -1, 0)) for image in (x, y))
    red, green, blue = map_batch(lambda x, y: jnp.stack(_moments(x, y, step=1)), *planes)
    mixed = (r * red + g * green + b * blue for r, g, b in _ACROSS_CHANNELS)
    return jnp.asarray(sum(_similarity(*moments) for moments in mixed)) / 3


def _mean_of_windows(score_map: Callable, outputs: Images, targets: Images) -> Array:
    check_pair(outputs, targets)
    if min(outputs.shape[-3:-1]) < _TAPS:
        return jnp.full(outputs.shape[:-3], jnp.nan)
    return mean_of_map(score_map, outputs, targets)


def _studio_luma(image: Shaped[Array, "h w 3"]) -> Float[Array, "h w"]:
    red, green, blue = (w * to_float(image[..., c]) for c, w in enumerate(_STUDIO_LUMA))
    return red + green + blue + 16 / 255


def _moments(x: Float[Array, "h w"], y: Float[Array, "h w"], *, step: int) -> list[Array]:
    """The local means of x, y, x² + y² and xy. A pixel's right neighbour is `step` values on."""
    terms = unfused(lambda: [x, y, x * x + y * y, x * y])
    columns = unfused(lambda: [_blur(term, 0, 1) for term in terms])
    return unfused(lambda: [_blur(term, 1, step) for term in columns])


def _similarity(mean_x: Array, mean_y: Array, squares: Array, product: Array) -> Array:
    cross, power = mean_x * mean_y, mean_x**2 + mean_y**2
    brightness = (2 * cross + 0.01**2) / (power + 0.01**2)
    return brightness * (2 * (product - cross) + 0.03**2) / (squares - power + 0.03**2)


def _blur(values: Float[Array, "h w"], axis: int, step: int) -> Array:
    length = values.shape[axis] - step * (_TAPS - 1)
    taps = [
        jax.lax.slice_in_dim(values, k * step, k * step + length, 1, axis) for k in range(_TAPS)
    ]
    pairs = (_GAUSSIAN[k] * (taps[k] + taps[-1 - k]) for k in range(HALO))
    return sum(pairs, _GAUSSIAN[HALO] * taps[HALO])


@jax.jit
def _psnr(outputs: Images, targets: Images) -> Float[Array, "*batch"]:
    size = math.prod(outputs.shape[-3:])
    errors = map_batch(squared_error_sum, outputs.reshape(-1, size), targets.reshape(-1, size))
    return decibels(errors / size).reshape(outputs.shape[:-3])


def squared_error_sum(x: Shaped[Array, " n"], y: Shaped[Array, " n"]) -> Float[Array, ""]:
    """Σ (x − y)² on the [0, 1] scale. A CPU adds a few long slices far faster than it reduces."""
    exact = x.dtype == y.dtype == jnp.uint8

    def squares(start: int, stop: int) -> Array:
        a, b = (
            v[start:stop].astype(jnp.int32) if exact else to_float(v[start:stop]) for v in (x, y)
        )
        return jnp.square(a - b)

    step = len(x) // _PARTS
    folded = jnp.asarray(sum(squares(i * step, (i + 1) * step) for i in range(_PARTS)))
    total = folded.astype(jnp.float32).sum() + squares(_PARTS * step, len(x)).sum()
    return total / white(x.dtype) ** 2 if exact else total


def _is_large_on_host(images: Images) -> bool:
    return (
        isinstance(images, np.ndarray)
        and images.dtype == np.uint8
        and images.flags.c_contiguous
        and images.size > _WORTH_ALIGNING
        and math.prod(images.shape[-3:]) > 4 * _CACHE_LINE
    )


def _psnr_in_place(*pair: UInt8[np.ndarray, "*batch h w 3"]) -> Float[Array, "*batch"]:
    """JAX copies a NumPy array unless it starts on a cache line, which takes most of the time.

    So it gets views that do, and the ends of each image, which those may lack, separately.
    """
    shape = pair[0].shape
    flats = [images.reshape(-1, math.prod(shape[-3:])) for images in pair]
    starts = tuple(-flat.ctypes.data % _CACHE_LINE for flat in flats)
    views = [flat.ravel()[start:] for flat, start in zip(flats, starts, strict=True)]
    ends = [np.hstack([flat[:, :_CACHE_LINE], flat[:, -_CACHE_LINE:]]) for flat in flats]
    return _psnr_of_views(views, ends, starts, shape)


@partial(jax.jit, static_argnums=(2, 3))
def _psnr_of_views(views: list, ends: list, starts: tuple, shape: tuple) -> Float[Array, "*batch"]:
    count, size = len(ends[0]), math.prod(shape[-3:])
    middle = size - 2 * _CACHE_LINE
    views = [view[_CACHE_LINE - start :] for view, start in zip(views, starts, strict=True)]
    errors = jax.vmap(squared_error_sum)
    others = errors(*(view[: (count - 1) * size].reshape(-1, size)[:, :middle] for view in views))
    last = squared_error_sum(*(view[(count - 1) * size :][:middle] for view in views))
    return decibels((jnp.append(others, last) + errors(*ends)) / size).reshape(shape[:-3])
