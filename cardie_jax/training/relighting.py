"""Shows a training scene under another pair's light.

Repeating a rare photo shows a network nothing new. Relighting does: every scene is seen under
every light of the training set, with its own target and its own noise.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cardie_jax.errors import require
from cardie_jax.imaging.color import AnyArray, Images, check_images, from_float, to_float
from cardie_jax.models.restoration.curves import FLOOR

_FLAT = 1e-3
"""Added to both variances, so that a flat pair gets a slope of 1."""


@jax.jit
def fit_light(inputs: Images, targets: Images) -> Float[Array, "*batch 2 3"]:
    """Each pair's light: a slope a and an offset b for each channel.

    With x = ln(input + 2/255) and t = ln(target + 2/255), the line a·t + b has the mean and the
    deviation of x.

    Example:
        >>> photo = jnp.linspace(0, 1, 48).reshape(4, 4, 3)
        >>> fit_light(photo, photo).round(3).tolist()
        [[1.0, 1.0, 1.0], [0.0, 0.0, 0.0]]
    """
    check_images(inputs)
    require(inputs.shape == targets.shape, f"Shapes differ: {inputs.shape} and {targets.shape}.")
    x, t, pixels = _log(inputs), _log(targets), (-3, -2)
    slope = jnp.sqrt((x.var(pixels) + _FLAT) / (t.var(pixels) + _FLAT))
    return jnp.stack([slope, x.mean(pixels) - slope * t.mean(pixels)], axis=-2)


@jax.jit
def relight(
    inputs: Images,
    targets: Images,
    light: Float[AnyArray, "*#batch 2 3"],
    *,
    own: Float[AnyArray, "*#batch 2 3"] | None = None,
) -> Images:
    """The inputs as they would be under another pair's `light`, in their own dtype.

    x′ = x + (a′ − a)·t + (b′ − b), in the terms of `fit_light`. The residual from the line, which
    holds the input's noise and shading, is kept.

    Args:
        inputs: Photos or crops of shape (..., h, w, 3).
        targets: Their targets, which stay as they are.
        light: The `fit_light` of other training pairs.
        own: The `fit_light` of the whole pairs, if these are crops of them.

    Example:
        >>> photo = jnp.full((4, 4, 3), 200, jnp.uint8)
        >>> relight(photo, photo, fit_light(photo // 4, photo))[0, 0].tolist()
        [50, 50, 50]
    """
    require(light.shape[-2:] == (2, 3), f"light must come from fit_light, not be {light.shape}.")
    change = (light - (fit_light(inputs, targets) if own is None else own))[..., None, None, :, :]
    factor = jnp.exp(change[..., 0, :] * _log(targets) + change[..., 1, :])
    return from_float((to_float(inputs) + FLOOR) * factor - FLOOR, inputs.dtype)


def _log(images: Images) -> Float[Array, "*batch h w 3"]:
    return jnp.log(jnp.maximum(to_float(images), 0) + FLOOR)
