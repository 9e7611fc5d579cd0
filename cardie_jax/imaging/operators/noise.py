"""Signal-dependent camera noise (CARDIE's Eq. 9)."""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt32

from cardie_jax.imaging.color import AnyArray, Images, check_images, from_float, to_float
from cardie_jax.imaging.devices import map_batch

_LOW, _HIGH = (0.3, 0.1), (0.5, 0.2)


def noise_key(seed: int, name: str) -> UInt32[np.ndarray, "2"]:
    """A random key that depends on the seed and an image's name alone, made without the device."""
    digest = hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=8).digest()
    return np.frombuffer(digest, "<u4")


def noise_parameters(key: PRNGKeyArray, harder: bool | Bool[AnyArray, ""]) -> Float[Array, "2"]:
    """Eq. 9's a from [0.3, 0.5] and b from [0.1, 0.2]; twice those if `harder`."""
    drawn = jax.random.uniform(key, (2,), minval=np.array(_LOW), maxval=np.array(_HIGH))
    return drawn * jnp.where(harder, 2, 1)


@jax.jit
def add_noise(
    keys: PRNGKeyArray, images: Images, *, harder: bool | Bool[AnyArray, "*batch"] = False
) -> Images:
    """Adds Gaussian noise of variance a·x + b on the 0–255 scale, and clips.

    Args:
        keys: A key for each image, so that its noise does not depend on the rest of the batch.
        images: The clean images.
        harder: Where to double a and b, as the paper does for its two rarest clusters.
    """
    check_images(images)
    if images.ndim > 3:
        harder = jnp.broadcast_to(harder, images.shape[:-3])
        return map_batch(
            lambda k, image, hard: add_noise(k, image, harder=hard), keys, images, harder
        )
    parameter_key, pixel_key = jax.random.split(keys)
    a, b = noise_parameters(parameter_key, harder)
    clean = to_float(images).reshape(len(images), -1)  # A last axis of 3 would not vectorise.
    deviation = jnp.sqrt(a * 255 * clean + b) / 255
    noisy = clean + deviation * jax.random.normal(pixel_key, clean.shape)
    return from_float(noisy, images.dtype).reshape(images.shape)
