"""Two classical global tone mappers."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from cardie_jax.imaging.color import (
    Images,
    Mask,
    check_images,
    from_float,
    linear_to_srgb,
    luminance,
    srgb_to_linear,
    to_float,
)

_IMAGE = (-3, -2, -1)


def reinhard(images: Images, *, key: float = 0.18, mask: Mask | None = None) -> Images:
    """The global operator of "Photographic Tone Reproduction for Digital Images" (2002).

    In linear light, luminance is scaled so that its geometric mean is `key`, then compressed by
    L (1 + L / L_max²) / (1 + L), which takes the brightest pixel to white.
    """
    check_images(images)
    over = _over_image(mask)
    light = srgb_to_linear(to_float(images))
    world = luminance(light, (0.27, 0.67, 0.06))[..., None]
    exposure = key / jnp.exp(jnp.log(world + 1e-6).mean(**over))
    scaled = exposure * world
    peak = jnp.maximum(scaled.max(initial=0, **over), 1e-6)
    gain = exposure * (1 + scaled / peak**2) / (1 + scaled)
    return from_float(linear_to_srgb(gain * light), images.dtype)


def reinhard_devlin(
    images: Images,
    *,
    gamma: float = 1.0,
    intensity: float = 0.0,
    light_adaptation: float = 1.0,
    color_adaptation: float = 0.0,
    mask: Mask | None = None,
) -> Images:
    """The operator of "Dynamic Range Reduction Inspired by Photoreceptor Physiology" (2005).

    It equals OpenCV's `TonemapReinhard`, except that black pixels stay black rather than NaN.
    """
    check_images(images)
    over = _over_image(mask)
    values = _stretch(to_float(images), over)
    grey = luminance(values)[..., None]
    logs = jnp.log(jnp.maximum(grey, 1e-4))
    low, high = _range(logs, over)
    lowness = jnp.clip((high - logs.mean(**over)) / jnp.maximum(high - low, 1e-6), 0, 1)
    local = color_adaptation * values + (1 - color_adaptation) * grey
    overall = local.mean(**{**over, "axis": (-3, -2)})
    adapted = light_adaptation * local + (1 - light_adaptation) * overall
    half_response = (jnp.exp(-intensity) * adapted) ** (0.3 + 0.7 * lowness**1.4)
    response = values / jnp.maximum(values + half_response, 1e-30)
    return from_float(_stretch(response, over) ** (1 / gamma), images.dtype)


def _over_image(mask: Mask | None) -> dict:
    """The arguments that reduce over each image's real pixels."""
    return {"axis": _IMAGE, "keepdims": True, "where": None if mask is None else mask[..., None]}


def _range(values: Float[Array, "*batch h w c"], over: dict) -> tuple[Array, Array]:
    return values.min(initial=jnp.inf, **over), values.max(initial=-jnp.inf, **over)


def _stretch(values: Float[Array, "*batch h w 3"], over: dict) -> Float[Array, "*batch h w 3"]:
    """Min-max normalisation, which leaves a flat image as it is."""
    low, high = _range(values, over)
    return jnp.where(high > low, jnp.maximum(values - low, 0) / (high - low), values)
