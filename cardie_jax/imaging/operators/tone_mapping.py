"""Two classical global tone mappers."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from cardie_jax.imaging.color import (
    LUMA,
    Images,
    Mask,
    by_level,
    from_float,
    linear_to_srgb,
    srgb_to_linear,
    to_float,
)
from cardie_jax.imaging.devices import per_image

_Inside = Bool[Array, "h w"] | None


def reinhard(images: Images, *, key: float = 0.18, mask: Mask | None = None) -> Images:
    """The global operator of "Photographic Tone Reproduction for Digital Images" (2002).

    In linear light, luminance is scaled so that its geometric mean is `key`, then compressed by
    L (1 + L / L_max²) / (1 + L), which takes the brightest pixel to white.
    """
    return per_image(_reinhard, images, mask, key)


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
    fixed = {"gamma": gamma, "color": color_adaptation}  # Their defaults save a power each.
    return per_image(_reinhard_devlin, images, mask, intensity, light_adaptation, **fixed)


def _reinhard(image: Shaped[Array, "h w 3"], inside: _Inside, key: float) -> Array:
    light = by_level(srgb_to_linear, jnp.moveaxis(image, -1, 0))
    world = 0.27 * light[0] + 0.67 * light[1] + 0.06 * light[2]
    exposure = key / jnp.exp(jnp.log(world + 1e-6).mean(where=inside))
    scaled = exposure * world
    peak = jnp.maximum(scaled.max(initial=0, where=inside), 1e-6)
    gain = exposure * (1 + scaled / peak**2) / (1 + scaled)
    return jnp.stack([from_float(linear_to_srgb(gain * p), image.dtype) for p in light], axis=-1)


def _reinhard_devlin(
    image: Shaped[Array, "h w 3"],
    inside: _Inside,
    intensity: float,
    light: float,
    *,
    gamma: float,
    color: float,
) -> Array:
    # Separate planes, so that every step runs along a row and not across three channels.
    planes = jax.lax.optimization_barrier([to_float(image[..., c]) for c in range(3)])
    planes = _stretch(planes, inside)
    grey = sum(weight * plane for weight, plane in zip(LUMA, planes, strict=True))
    logs = jnp.log(jnp.maximum(grey, 1e-4))
    low, high = _range([logs], inside)
    lowness = jnp.clip((high - logs.mean(where=inside)) / jnp.maximum(high - low, 1e-6), 0, 1)

    def response(plane: Array) -> Array:
        local = color * plane + (1 - color) * grey if color else jnp.asarray(grey)
        adapted = light * local + (1 - light) * local.mean(where=inside)
        half = jnp.exp((0.3 + 0.7 * lowness**1.4) * (jnp.log(adapted) - intensity))
        return plane / jnp.maximum(plane + jax.lax.optimization_barrier(half), 1e-30)

    mapped = _stretch([response(plane) for plane in planes], inside)
    return jnp.stack(
        [from_float(p if gamma == 1 else p ** (1 / gamma), image.dtype) for p in mapped], axis=-1
    )


def _range(planes: list[Float[Array, "h w"]], inside: _Inside) -> tuple[Array, Array]:
    low, high = functools.reduce(jnp.minimum, planes), functools.reduce(jnp.maximum, planes)
    return low.min(initial=jnp.inf, where=inside), high.max(initial=-jnp.inf, where=inside)


def _stretch(planes: list[Float[Array, "h w"]], inside: _Inside) -> list[Float[Array, "h w"]]:
    """Min-max normalisation over all planes, which leaves a flat image as it is."""
    low, high = _range(planes, inside)
    low, span = jnp.where(high > low, low, 0), jnp.where(high > low, high - low, 1)
    return [jnp.maximum(plane - low, 0) / span for plane in planes]
