"""Signal-dependent camera noise (CARDIE's Eq. 9)."""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key, PRNGKeyArray, Shaped, UInt32

from cardie_jax.imaging.color import AnyArray, Images, check_images, from_float, to_float
from cardie_jax.imaging.devices import map_batch
from cardie_jax.imaging.sampling import bucket, pad_to

type Keys = Key[Array, "*batch"] | UInt32[AnyArray, "*batch 2"]
"""A random key for each image: JAX's own, or the raw keys that `noise_key` makes."""

_LOW, _HIGH = (0.3, 0.1), (0.5, 0.2)
_ROW, _PART = 1024, 3 * 2**24


def noise_key(seed: int, name: str) -> UInt32[np.ndarray, "2"]:
    """A random key that depends on the seed and an image's name alone, made without the device.

    Example:
        >>> noise_key(0, "a.png").shape
        (2,)
    """
    digest = hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=8).digest()
    return np.frombuffer(digest, "<u4")


def noise_parameters(key: PRNGKeyArray, harder: bool | Bool[AnyArray, ""]) -> Float[Array, "2"]:
    """Eq. 9's a from [0.3, 0.5] and b from [0.1, 0.2]; twice those if `harder`."""
    drawn = jax.random.uniform(key, (2,), minval=np.array(_LOW), maxval=np.array(_HIGH))
    return drawn * jnp.where(harder, 2, 1)


@jax.jit
def add_noise(
    keys: Keys, images: Images, *, harder: bool | Bool[AnyArray, "*batch"] = False
) -> Images:
    """Adds Gaussian noise of variance a·x + b on the 0–255 scale, and clips.

    Args:
        keys: A key for each image, so that its noise does not depend on the rest of the batch.
        images: sRGB, of shape (..., height, width, 3): uint8, uint16, or float in [0, 1].
        harder: Where to double a and b, as the paper does for its two rarest clusters.

    Returns:
        Images of the same shape and dtype.

    Example:
        >>> noisy = add_noise(noise_key(0, "a.png"), np.full((64, 64, 3), 100, np.uint8))
        >>> round(float(noisy.mean())), bool(5 < noisy.std() < 8)
        (100, True)
    """
    check_images(images)
    if images.ndim > 3:
        harder = jnp.broadcast_to(harder, images.shape[:-3])
        return map_batch(
            lambda k, image, hard: add_noise(k, image, harder=hard), keys, images, harder
        )
    rows = images.reshape(len(images), -1)  # A last axis of 3 would not vectorise.
    return _add_to_part(keys, rows, harder, None).reshape(images.shape)


def add_photo_noise(
    key: UInt32[np.ndarray, "2"], photo: Shaped[np.ndarray, "h w 3"], harder: bool
) -> Shaped[np.ndarray, "h w 3"]:
    """`add_noise` on the host, in bounded memory and with few compiled shapes.

    A value's random number depends on its place in the sequence, and not on what follows it. So
    up to 16 megapixels the result equals that of `add_noise`, although the photo is padded.
    """
    values, result = photo.ravel(), np.empty(photo.size, photo.dtype)
    for number, start in enumerate(range(0, photo.size, _PART)):
        part = values[start : start + _PART]
        rows = pad_to(part, 3 * bucket(len(part) // 3, 16 * _ROW)).reshape(-1, 3 * _ROW)
        noisy = np.asarray(_add_to_part(key, rows, harder, number or None))
        result[start : start + _PART] = noisy.ravel()[: len(part)]
    return result.reshape(photo.shape)


@jax.jit
def _add_to_part(key: PRNGKeyArray, values: AnyArray, harder: Any, number: int | None) -> Array:
    """Adds noise to a part of an image. Parts share a and b; `number` seeds the later parts."""
    parameter_key, pixel_key = jax.random.split(key)
    pixel_key = pixel_key if number is None else jax.random.fold_in(pixel_key, number)
    a, b = noise_parameters(parameter_key, harder)
    clean = to_float(values)
    deviation = jnp.sqrt(a * 255 * clean + b) / 255
    return from_float(clean + deviation * jax.random.normal(pixel_key, clean.shape), values.dtype)
