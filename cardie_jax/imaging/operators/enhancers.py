"""The classical enhancers by name, and automatic gamma."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cardie_jax.errors import require
from cardie_jax.imaging.color import LUMA, Images, Mask, by_level, from_float, to_float
from cardie_jax.imaging.devices import per_image
from cardie_jax.imaging.operators.clahe import clahe
from cardie_jax.imaging.operators.histograms import auto_levels, equalize
from cardie_jax.imaging.operators.retinex import retinex

_MAX_GAMMA = 10


def auto_gamma(images: Images, target: float = 0.5, *, mask: Mask | None = None) -> Images:
    """Raises pixels to the power that takes their mean luminance m to `target`.

    γ = ln `target` / ln m (Babakhani and Zarei, 2015), kept between 1/10 and 10.
    """
    require(0 < target < 1, f"target={target} is out of range: use a level between 0 and 1.")
    return per_image(_auto_gamma, images, mask, target)


def _auto_gamma(image: Array, mask: Array | None, target: Array) -> Array:
    height, width, _ = image.shape
    weighted = to_float(image.reshape(height, -1)) * np.tile(np.array(LUMA, np.float32), width)
    mean = 3 * weighted.mean(where=None if mask is None else mask.repeat(3, axis=1))
    mean = jnp.clip(mean, 1e-6, 1 - 1e-6)
    gamma = jnp.clip(jnp.log(target) / jnp.log(mean), 1 / _MAX_GAMMA, _MAX_GAMMA)
    return by_level(
        lambda x: from_float(jnp.exp(gamma * jnp.log(x.clip(0, 1))), image.dtype), image
    )


NONE = "none"
"""The name that stands for no enhancer."""
ENHANCERS: dict[str, Callable[..., Images]] = {
    "equalize": equalize,
    "retinex": retinex,
    "auto_levels": auto_levels,
    "auto_gamma": auto_gamma,
    "clahe": clahe,
}
