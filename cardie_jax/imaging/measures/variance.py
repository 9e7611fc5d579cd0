"""Local variance, the measure of a denoiser's effect (CARDIE's Eq. 5)."""

import jax
import numpy as np
from jaxtyping import Array, Float, Shaped

from cardie_jax.imaging.color import LUMA, ArrayT, Images, check_images, white
from cardie_jax.imaging.devices import full_precision, map_batch

WINDOW = 16
_STRIP = 2**18
"""The pixels that are converted to floats at a time."""


@jax.jit
@full_precision
def local_variance(images: Images) -> Float[Array, "*batch"]:
    """The mean variance of luminance, on [0, 1], in the 16×16 windows that tile each image.

    Pixels beyond the last whole window are left out; a side under 16 pixels is one window wide.

        v = mean over windows W of  mean_W (L − mean_W L)²

    Args:
        images: sRGB of shape (..., h, w, 3), as uint8, uint16, or float in [0, 1].

    Returns:
        The variance of each image, of shape (...).

    Example:
        >>> stripes = np.zeros((32, 32, 3), np.uint8)
        >>> stripes[::2] = 255
        >>> round(float(local_variance(stripes)), 4)
        0.25
    """
    check_images(images)
    flat = _whole_windows(images.reshape(-1, *images.shape[-3:]))
    sums = map_batch(_squared_deviations, flat)
    return (sums / (flat.shape[1] * flat.shape[2])).reshape(images.shape[:-3])


def host_variance(image: Shaped[np.ndarray, "h w 3"]) -> float:
    """`local_variance` of one photo in NumPy, so that no size compiles."""
    whole = _whole_windows(image)
    height, width, _ = whole.shape
    rows = WINDOW * -(-_STRIP // (WINDOW * width))
    strips = (whole[top : top + rows] for top in range(0, height, rows))
    return sum(float(_squared_deviations(strip)) for strip in strips) / (height * width)


def _whole_windows(images: ArrayT) -> ArrayT:
    height, width = (side - side % min(WINDOW, side) for side in images.shape[-3:-1])
    return images[..., :height, :width, :]


def _squared_deviations(image: ArrayT) -> ArrayT:
    """Σ (L − mean_W L)². The means are matrix products, which are faster than reductions."""
    height, width, _ = image.shape
    tall, wide = min(WINDOW, height), min(WINDOW, width)
    down, across = (np.full(side, 1 / side, np.float32) for side in (tall, wide))
    luma = np.array(LUMA, np.float32) / white(image.dtype)
    bands = (image.astype(np.float32).reshape(-1, 3) @ luma).reshape(-1, tall, width)
    means = (down @ bands).reshape(-1, wide) @ across
    deviations = (bands - means.repeat(wide).reshape(-1, 1, width)).ravel()
    return deviations @ deviations
