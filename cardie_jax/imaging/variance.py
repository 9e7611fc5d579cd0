"""Local variance, the measure of what a denoiser does (CARDIE's Eq. 5)."""

import jax
import numpy as np
from jaxtyping import Array, Float, Shaped

from cardie_jax.imaging.color import AnyArray, ArrayT, Images, check_images, luminance
from cardie_jax.imaging.per_image import map_batch
from cardie_jax.imaging.sampling import pad_to

WINDOW = 16
_CHUNK = 320


@jax.jit
def local_variance(images: Images) -> Float[Array, "*batch"]:
    """The mean variance of luminance, on [0, 1], in the 16×16 windows that tile each image.

    Pixels beyond the last whole window are left out; a side under 16 pixels is one window wide.
    """
    check_images(images)
    flat = images.reshape(-1, *images.shape[-3:])
    each = map_batch(lambda image: _window_variances(_windows(image)).mean(), flat)
    return each.reshape(images.shape[:-3])


def local_variance_any_size(image: Shaped[np.ndarray, "h w 3"]) -> float:
    """`local_variance` of one image, fed in chunks of a fixed shape so that no size compiles."""
    windows = _windows(image)
    chunks = (pad_to(windows[i : i + _CHUNK], _CHUNK) for i in range(0, len(windows), _CHUNK))
    variances = [_window_variances(chunk) for chunk in chunks]
    return sum(float(np.asarray(chunk).sum(dtype=np.float64)) for chunk in variances) / len(windows)


def _windows(images: ArrayT) -> ArrayT:
    *batch, height, width, _ = images.shape
    tall, wide = min(WINDOW, height), min(WINDOW, width)
    rows, columns = height // tall, width // wide
    tiled = images[..., : rows * tall, : columns * wide, :].reshape(*batch, rows, tall, columns, -1)
    return tiled.swapaxes(-2, -3).reshape(*batch, rows * columns, tall * wide, 3)


@jax.jit
def _window_variances(windows: Shaped[AnyArray, "*batch n p 3"]) -> Float[Array, "*batch n"]:
    return luminance(windows).var(axis=-1)
