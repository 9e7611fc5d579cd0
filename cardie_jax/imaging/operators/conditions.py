"""Bad light and weather: two realistic conditions, and the four of Sanderson and Hasan.

`night` and `haze` change the light and then photograph it, with a camera's noise and compression.
The paper's conditions (its Section III) are idealised formulas, whose results it keeps as floats:
pass floats to do so.

A `strength` of 1 is the usual one and 0 changes nothing. It may be a traced scalar, so `vmap` can
give each image its own.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, UInt8

from cardie_jax.errors import UserError, require, require_choice
from cardie_jax.imaging.color import (
    Images,
    Mask,
    from_float,
    linear_to_srgb,
    srgb_to_linear,
    to_float,
    white,
)
from cardie_jax.imaging.devices import extent, map_batch, per_batch
from cardie_jax.imaging.operators.histograms import hsv_value
from cardie_jax.imaging.operators.jpeg import compress
from cardie_jax.imaging.operators.noise import Keys

HIGHLIGHT = 0.75
"""Rain spares the pixels that have a channel above this."""
_SHOT_NOISE, _READ_NOISE = 2e-4, 1e-7
"""The sensor's variance is the first times the linear light, plus the second."""
_QUALITY = 75


def night(
    keys: Keys, images: Images, strength: ArrayLike = 1.0, *, mask: Mask | None = None
) -> Images:
    """A photo taken at night: deep shadows, sensor noise, 8 bits and JPEG compression.

    Linear light x becomes x · (g · x^0.6)^`strength`, with a gain g drawn from 0.05 to 0.4.

    Args:
        keys: A random key for each image, of shape (*batch), as `noise_key` makes them.
        images: (*batch, h, w, 3). The result has the same shape and dtype.
        strength: How much light is lost. The camera's flaws grow with it up to 1.
        mask: False on padding, which stays as it is.

    >>> grey = jnp.full((16, 16, 3), 0.5)
    >>> bool(night(jax.random.key(0), grey).mean() < 0.25)
    True
    """
    return per_batch(_photograph, images, mask, keys, _checked(strength), light=_night_light)


def haze(
    keys: Keys, images: Images, strength: ArrayLike = 1.0, *, mask: Mask | None = None
) -> Images:
    """A photo taken in fog, with the camera of `night`, whose arguments it shares.

    Linear light x becomes t · x + (1 − t) · a (Koschmieder's law), with t = exp(−`strength` · d).
    The airlight a is drawn for each image. The optical depth d grows towards the top of the
    picture, in random banks.

    >>> black = jnp.zeros((16, 16, 3))
    >>> bool(haze(jax.random.key(0), black).mean() > 0.25)
    True
    """
    return per_batch(_photograph, images, mask, keys, _checked(strength), light=_hazy_light)


def dark(images: Images, strength: ArrayLike = 1.0, *, mask: Mask | None = None) -> Images:
    """Idealised darkness: x / 8^`strength`, for images (*batch, h, w, 3).

    >>> float(dark(jnp.ones((1, 1, 3))).max())
    0.125
    """
    return per_batch(_expose, images, mask, -3 * _checked(strength))


def overexposed(images: Images, strength: ArrayLike = 1.0, *, mask: Mask | None = None) -> Images:
    """Idealised glare: min(2^`strength` · x, 1), for images (*batch, h, w, 3).

    >>> overexposed(jnp.array([[[0.25, 0.5, 0.75]]])).ravel().tolist()
    [0.5, 1.0, 1.0]
    """
    return per_batch(_expose, images, mask, _checked(strength))


def fog(images: Images, strength: ArrayLike = 1.0, *, mask: Mask | None = None) -> Images:
    """An even white veil: (x + v) / max(x + v) over each (h, w, 3) image, with v = 10 · `strength`.

    >>> round(float(fog(jnp.array([[[0.0, 0.5, 1.0]]])).min()), 3)
    0.909
    """
    return per_batch(_fog, images, mask, _checked(strength))


def dark_rainy(images: Images, strength: ArrayLike = 1.0, *, mask: Mask | None = None) -> Images:
    """A black veil: 1 − `fog`(1 − x) with v = 2 · `strength`, for images (*batch, h, w, 3).

    Pixels with a channel above `HIGHLIGHT` stay as they are.

    >>> round(float(dark_rainy(jnp.array([[[0.0, 0.3, 0.6]]])).max()), 3)
    0.2
    """
    return per_batch(_dark_rainy, images, mask, _checked(strength))


ORIGINAL = "original"
"""The name that stands for no condition."""
CONDITIONS: dict[str, Callable[..., Images]] = {
    "dark": dark,
    "overexposed": overexposed,
    "fog": fog,
    "dark_rainy": dark_rainy,
}
"""The paper's idealised conditions, which take only images."""
REALISTIC: dict[str, Callable[..., Images]] = {"night": night, "haze": haze}
"""The conditions that take random keys before the images."""
CONDITION_NAMES = (*REALISTIC, *CONDITIONS)


def condition(text: str) -> functools.partial:
    """The condition that is written `fog`, or with a strength, `fog:0.5`."""
    name, colon, number = text.partition(":")
    require_choice("condition", name, CONDITION_NAMES)
    try:
        strength = float(number) if colon else 1.0
    except ValueError as error:
        raise UserError(f"The strength in {text!r} is not a number: write {name}:0.5.") from error
    _check_range(strength)
    return functools.partial((REALISTIC | CONDITIONS)[name], strength=strength)


def degrade(text: str, keys: Keys, images: Images) -> Images:
    """`images` under the condition written `text`. Only a realistic condition uses the `keys`."""
    function = condition(text)
    return function(keys, images) if function.func in REALISTIC.values() else function(images)


def truncate(images: Images) -> UInt8[Array, "*batch h w 3"]:
    """Rounds down to 8 bits, as the paper's code does between a condition and an enhancer."""
    margin = 1e-3  # Keeps a whole level whole despite float32's rounding.
    return (jnp.clip(to_float(images), 0, 1) * 255 + margin).astype(jnp.uint8)


def _checked(strength: ArrayLike) -> Array:
    require(jnp.ndim(strength) == 0, "strength must be one number: use jax.vmap for several.")
    if not isinstance(strength, jax.core.Tracer):
        _check_range(strength)
    return jnp.asarray(strength, jnp.float32)


def _check_range(strength: Any) -> None:
    require(0 <= strength <= 40, f"strength={strength} is out of range: use 0 to 40.")


def _photograph(
    images: Array, masks: Array | None, keys: Keys, strength: Array, *, light: Callable
) -> Array:
    """Changes each image's linear planes with `light`, and records them as a camera would."""

    def one(key: Array, image: Array, mask: Array | None) -> Array:
        scene_key, noise_key = jax.random.split(key)
        planes = srgb_to_linear(to_float(image).transpose(2, 0, 1))
        lit = light(scene_key, planes, mask, strength)
        deviation = jnp.sqrt(_SHOT_NOISE * jnp.maximum(lit, 0) + _READ_NOISE)
        sensed = lit + deviation * jax.random.normal(noise_key, lit.shape)
        stored = compress(jnp.round(255 * linear_to_srgb(sensed.clip(0, 1))), _QUALITY) / 255
        share = jnp.minimum(strength, 1)
        result = share * stored + (1 - share) * linear_to_srgb(lit)
        return from_float(result, image.dtype).transpose(1, 2, 0)

    raw = jax.random.key_data(keys).reshape(-1, 2)
    require(len(raw) == len(images), f"Give each image a key: {len(images)}, not {len(raw)}.")
    return map_batch(one, raw, images, masks)


def _night_light(
    key: Array, planes: Float[Array, "3 h w"], mask: Array | None, strength: Array
) -> Float[Array, "3 h w"]:
    log_gain = jax.random.uniform(key, minval=jnp.log(0.05), maxval=jnp.log(0.4))
    return planes * jnp.exp(strength * (log_gain + 0.6 * jnp.log(jnp.maximum(planes, 1e-9))))


def _hazy_light(
    key: Array, planes: Float[Array, "3 h w"], mask: Array | None, strength: Array
) -> Float[Array, "3 h w"]:
    def position(axis: int) -> Array:
        start, length = extent(planes[0], mask, axis)
        return (jnp.arange(planes.shape[1 + axis]) + 0.5 - start) / length

    density, brightness, cast, *phases = jax.random.uniform(key, (7,))
    down, across = position(0)[:, None], position(1)
    banks = sum(
        jnp.cos(2 * jnp.pi * (waves * down + top)) * jnp.cos(2 * jnp.pi * (waves * across + left))
        for waves, top, left in zip((0.6, 1.3), phases[:2], phases[2:], strict=True)
    )
    depth = (0.25 + 0.6 * density) * jnp.exp(1.2 * (0.5 - down) + 0.3 * banks)
    airlight = (0.3 + 0.4 * brightness) * (1 + 0.1 * (cast - 0.5) * jnp.array([1, 0, -1]))
    transmission = jnp.exp(-strength * depth)
    return transmission * planes + (1 - transmission) * airlight[:, None, None]


def _expose(image: Array, mask: Array | None, stops: Array) -> Array:
    return from_float(to_float(image) * 2**stops, image.dtype)


def _veil(values: Array, peak: Array, thickness: float, strength: Array) -> Array:
    """Below the paper's strength the peak moves to white, so that the veil fades to nothing."""
    peak = 1 - jnp.minimum(strength, 1) * (1 - peak)
    return (values + thickness * strength) / (peak + thickness * strength)


@functools.partial(jax.vmap, in_axes=(0, 0, None))
def _fog(image: Array, mask: Array | None, strength: Array) -> Array:
    peak = to_float(image.max(where=None if mask is None else mask[..., None], initial=0))
    return from_float(_veil(to_float(image), peak, 10, strength), image.dtype)


@functools.partial(jax.vmap, in_axes=(0, 0, None))
def _dark_rainy(image: Array, mask: Array | None, strength: Array) -> Array:
    inside = None if mask is None else mask[..., None]
    peak = 1 - to_float(image.min(where=inside, initial=white(image.dtype)))
    veiled = from_float(1 - _veil(1 - to_float(image), peak, 2, strength), image.dtype)
    return jnp.where(to_float(hsv_value(image))[..., None] > HIGHLIGHT, image, veiled)
