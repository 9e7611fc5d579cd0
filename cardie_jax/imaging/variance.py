"""Local variance, the measure of what a denoiser does (CARDIE's Eq. 5)."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from cardie_jax.imaging.color import AnyArray, ArrayT, Images, check_images, luminance
from cardie_jax.imaging.devices import map_batch
from cardie_jax.imaging.sampling import pad_to

WINDOW = 16
_TILE = (320, 512)


@jax.jit
def local_variance(images: Images) -> Float[Array, "*batch"]:
    """The mean variance of luminance, on [0, 1], in the 16×16 windows that tile each image.

    Pixels beyond the last whole window are left out; a side under 16 pixels is one window wide.
    """
    check_images(images)
    flat = _whole_windows(images.reshape(-1, *images.shape[-3:]))
    return map_batch(lambda image: _window_variances(image).mean(), flat).reshape(images.shape[:-3])


def local_variance_any_size(image: Shaped[np.ndarray, "h w 3"]) -> float:
    """`local_variance` of one image, fed in tiles of a fixed shape so that no size compiles."""
    if min(image.shape[:2]) < WINDOW:
        return float(local_variance(image))
    whole = _whole_windows(image)
    tall, wide = _TILE[::-1] if whole.shape[0] > whole.shape[1] else _TILE
    corners = itertools.product(range(0, whole.shape[0], tall), range(0, whole.shape[1], wide))
    tiles = [
        _window_variances(pad_to(whole[y : y + tall, x : x + wide], tall, wide)) for y, x in corners
    ]
    return float(np.sum(tiles, dtype=np.float64)) / (whole[..., 0].size // WINDOW**2)


def _whole_windows(images: ArrayT) -> ArrayT:
    height, width = (side - side % min(WINDOW, side) for side in images.shape[-3:-1])
    return images[..., :height, :width, :]


@jax.jit
def _window_variances(image: Shaped[AnyArray, "h w 3"]) -> Float[Array, "rows columns"]:
    height, width, _ = image.shape
    tall, wide = min(WINDOW, height), min(WINDOW, width)
    bands = luminance(image).reshape(-1, tall, width)
    # The variance within a window's columns plus that between them: all but one sum is over rows.
    means = bands.mean(axis=1, keepdims=True)
    within = jnp.square(bands - means).mean(axis=1).reshape(len(bands), -1, wide)
    return within.mean(axis=-1) + means.reshape(within.shape).var(axis=-1)
