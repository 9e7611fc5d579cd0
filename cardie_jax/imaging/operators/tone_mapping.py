"""Two classical global tone mappers."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from cardie_jax.imaging.color import (
    LUMA,
    AnyArray,
    Images,
    Mask,
    by_level,
    from_float,
    linear_to_srgb,
    srgb_to_linear,
    to_float,
)
from cardie_jax.imaging.operators.patches import Enhancer, Patch, Patches

type _Plane = Float[Array, "h w"]
type _Range = Float[Array, "2"]
"""The negated minimum and the maximum, so that one maximum over patches gives both."""


def reinhard(images: Images, *, key: float = 0.18, mask: Mask | None = None) -> Images:
    """The global operator of "Photographic Tone Reproduction for Digital Images" (2002).

    In linear light, luminance L is scaled so that its geometric mean is `key`, then compressed to
    L (1 + L / L_max²) / (1 + L), which takes the brightest pixel to white.

    Args:
        images: sRGB, of shape (..., height, width, 3): uint8, uint16, or float in [0, 1].
        key: The mean that luminance is scaled to; 0.18 is middle grey.
        mask: Of shape (..., height, width). Pixels where it is False are neither counted nor
            changed.

    Returns:
        Images of the same shape and dtype.

    Example:
        >>> greys = jnp.uint8([[5, 20, 80]])[..., None].repeat(3, -1)
        >>> reinhard(greys)[..., 0].tolist()
        [[47, 99, 255]]
    """
    return Reinhard(key)(images, mask)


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

    Each value x becomes x / (x + (f·a)^m), where a is the level that the pixel is adapted to and
    m, from 0.3 to 1, grows as the image's key falls. Input and output are stretched to [0, 1].
    It equals OpenCV's `TonemapReinhard`, except that black pixels stay black rather than NaN.

    Args:
        images: sRGB, of shape (..., height, width, 3): uint8, uint16, or float in [0, 1].
        gamma: The result is raised to the power 1 / `gamma`. A Python number.
        intensity: Brightens the result, by f = exp(−`intensity`).
        light_adaptation: The share of a that is the pixel's own level, not the image's mean.
        color_adaptation: The share of a that is the channel's level, not the grey level. A Python
            number.
        mask: Of shape (..., height, width). Pixels where it is False are neither counted nor
            changed.

    Returns:
        Images of the same shape and dtype.

    Example:
        >>> greys = jnp.uint8([[5, 20, 80]])[..., None].repeat(3, -1)
        >>> reinhard_devlin(greys)[..., 0].tolist()
        [[0, 156, 255]]
    """
    return ReinhardDevlin(intensity, light_adaptation, gamma, color_adaptation)(images, mask)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Reinhard(Enhancer):
    """`reinhard`. Its decision is the mean of ln L and the maximum of L, before scaling."""

    key: float = 0.18

    def decide(self, photo: Patches) -> tuple[Array, Array]:
        return _mean(*photo.total(_sum_log_luminance)), photo.peak(_peak_luminance)

    def render(self, decision: tuple[Array, Array], photo: Patches) -> Shaped[AnyArray, "h w 3"]:
        return photo.map(_compress, self.key, *decision)


def _linear_light(patch: Patch) -> tuple[Float[Array, "3 h w"], _Plane]:
    """The channels, and the paper's luminance."""
    light = by_level(srgb_to_linear, jnp.moveaxis(patch.pixels, -1, 0))
    return light, 0.27 * light[0] + 0.67 * light[1] + 0.06 * light[2]


def _sum_log_luminance(patch: Patch) -> tuple[Array, Array]:
    return jnp.log(_linear_light(patch)[1] + 1e-6).sum(where=patch.counted), patch.area


def _peak_luminance(patch: Patch) -> Array:
    return _linear_light(patch)[1].max(initial=0, where=patch.counted)


def _compress(patch: Patch, key: float, log_mean: Array, peak: Array) -> Shaped[Array, "h w 3"]:
    light, world = _linear_light(patch)
    exposure = key / jnp.exp(log_mean)
    scaled, peak = exposure * world, jnp.maximum(exposure * peak, 1e-6)
    gain = exposure * (1 + scaled / peak**2) / (1 + scaled)
    planes = [from_float(linear_to_srgb(gain * plane), patch.pixels.dtype) for plane in light]
    return jnp.stack(planes, axis=-1)


class _Adaptation(NamedTuple):
    """The statistics of the input that the photoreceptor's response depends on."""

    values: _Range
    logs: _Range
    means: Float[Array, "4"]
    """Of the three channels, and of the logarithm of grey."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ReinhardDevlin(Enhancer):
    """`reinhard_devlin`. Its decision is the adaptation, and the range of the response."""

    intensity: float = 0.0
    light: float = 1.0
    # These two are static, since their defaults save a power each.
    gamma: float = dataclasses.field(default=1.0, metadata={"static": True})
    color: float = dataclasses.field(default=0.0, metadata={"static": True})

    def decide(self, photo: Patches) -> tuple[_Adaptation, _Range]:
        values = photo.peak(_value_range)
        means = _mean(*photo.total(_sum_stretched, values))
        adaptation = _Adaptation(values, photo.peak(_log_range, values), means)
        return adaptation, photo.peak(_response_range, self, adaptation)

    def render(self, decision: tuple, photo: Patches) -> Shaped[AnyArray, "h w 3"]:
        return photo.map(_respond, self, *decision)


def _value_range(patch: Patch) -> _Range:
    return _range(_planes(patch), patch)


def _log_range(patch: Patch, values: _Range) -> _Range:
    return _range([_log_grey(_stretch(_planes(patch), values))], patch)


def _sum_stretched(patch: Patch, values: _Range) -> tuple[Float[Array, "4"], Array]:
    planes = _stretch(_planes(patch), values)
    return jnp.stack([p.sum(where=patch.counted) for p in (*planes, _log_grey(planes))]), patch.area


def _response_range(patch: Patch, settings: ReinhardDevlin, adaptation: _Adaptation) -> _Range:
    return _range(_response(patch, settings, adaptation), patch)


def _respond(
    patch: Patch, settings: ReinhardDevlin, adaptation: _Adaptation, responses: _Range
) -> Shaped[Array, "h w 3"]:
    planes = _stretch(_response(patch, settings, adaptation), responses)
    if settings.gamma != 1:
        planes = [plane ** (1 / settings.gamma) for plane in planes]
    return jnp.stack([from_float(plane, patch.pixels.dtype) for plane in planes], axis=-1)


def _response(patch: Patch, settings: ReinhardDevlin, adaptation: _Adaptation) -> list[_Plane]:
    planes, (*means, log_mean) = _stretch(_planes(patch), adaptation.values), adaptation.means
    lowness = (adaptation.logs[1] - log_mean) / jnp.maximum(adaptation.logs.sum(), 1e-6)
    exponent = 0.3 + 0.7 * jnp.clip(lowness, 0, 1) ** 1.4

    def level(channels: list[Array], index: int) -> Array:
        grey, color = _grey(channels), settings.color
        return color * channels[index] + (1 - color) * grey if color else grey

    def respond(index: int) -> _Plane:
        adapted = settings.light * level(planes, index) + (1 - settings.light) * level(means, index)
        half = jnp.exp(exponent * (jnp.log(adapted) - settings.intensity))
        return planes[index] / jnp.maximum(
            planes[index] + jax.lax.optimization_barrier(half), 1e-30
        )

    return [respond(index) for index in range(3)]


def _planes(patch: Patch) -> list[_Plane]:
    """Separate planes, so that every step runs along a row and not across three channels."""
    return jax.lax.optimization_barrier([to_float(patch.pixels[..., c]) for c in range(3)])


def _grey(channels: list[Array]) -> Array:
    return LUMA[0] * channels[0] + LUMA[1] * channels[1] + LUMA[2] * channels[2]


def _log_grey(planes: list[_Plane]) -> _Plane:
    return jnp.log(jnp.maximum(_grey(planes), 1e-4))


def _range(planes: list[_Plane], patch: Patch) -> _Range:
    low, high = functools.reduce(jnp.minimum, planes), functools.reduce(jnp.maximum, planes)
    # The initial value keeps the range finite where nothing is counted.
    return jnp.stack([end.max(initial=-1e9, where=patch.counted) for end in (-low, high)])


def _stretch(planes: list[_Plane], ends: _Range) -> list[_Plane]:
    """Min-max normalisation over all planes, which leaves a flat image as it is."""
    span = ends.sum()
    low, span = jnp.where(span > 0, -ends[0], 0), jnp.where(span > 0, span, 1)
    return [jnp.maximum(plane - low, 0) / span for plane in planes]


@jax.jit
def _mean(sums: Array, area: Array) -> Array:
    return sums / jnp.maximum(area, 1)
