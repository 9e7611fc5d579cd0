"""Local variance, the measure of a denoiser's effect (CARDIE's Eq. 5)."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from cardie_jax.imaging.color import ArrayT, Images, check_images, luminance
from cardie_jax.imaging.devices import map_batch, unsplit_jit
from cardie_jax.imaging.sampling import pad_to

WINDOW = 16
_TILE = (320, 512)


@jax.jit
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
    return map_batch(lambda image: _window_variances(image).mean(), flat).reshape(images.shape[:-3])


def variance_parts(*images: Shaped[np.ndarray, "h w 3"]) -> list[Float[Array, " images"]]:
    """Terms that add up to the `local_variance` of each of some images of one size.

    Each term is from a tile of a fixed shape, so that no new size compiles. The terms may still be
    under way: a reader that waited for them would leave its core idle.
    """
    if min(images[0].shape[:2]) < WINDOW:
        return [jnp.stack(list(map(local_variance, images)))]
    wholes = list(map(_whole_windows, images))
    height, width, _ = wholes[0].shape
    tall, wide = _TILE[::-1] if height > width else _TILE
    tiles = (
        [pad_to(whole[y : y + tall, x : x + wide], tall, wide) for whole in wholes]
        for y, x in itertools.product(range(0, height, tall), range(0, width, wide))
    )
    return [_tile_terms(tile, height * width // WINDOW**2) for tile in tiles]


@unsplit_jit
def _tile_terms(tiles: list[Array], windows: int) -> Float[Array, " images"]:
    return jnp.stack([_window_variances(tile).sum() for tile in tiles]) / windows


def _whole_windows(images: ArrayT) -> ArrayT:
    height, width = (side - side % min(WINDOW, side) for side in images.shape[-3:-1])
    return images[..., :height, :width, :]


def _window_variances(image: Shaped[Array, "h w 3"]) -> Float[Array, "rows columns"]:
    """The variance within a window's columns, plus that between them."""
    height, width, _ = image.shape
    bands = luminance(image).reshape(-1, min(WINDOW, height), width)
    rows = [bands[:, k] for k in range(bands.shape[1])]  # XLA adds slices faster than it reduces.
    means = functools.reduce(jnp.add, rows) / len(rows)
    within = functools.reduce(jnp.add, [jnp.square(row - means) for row in rows]) / len(rows)
    windows = len(bands), -1, min(WINDOW, width)
    return within.reshape(windows).mean(axis=-1) + means.reshape(windows).var(axis=-1)
