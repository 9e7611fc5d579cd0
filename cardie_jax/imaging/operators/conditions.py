"""Bad light and weather, from Section III of Sanderson and Hasan.

A `strength` of 1 is the paper's formula and 0 changes nothing. It may be a traced scalar, so
`vmap` can give each image its own. The paper keeps the results as floats: pass floats to do so.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, UInt8

from cardie_jax.errors import UserError, require, require_choice
from cardie_jax.imaging.color import Images, Mask, from_float, to_float, white
from cardie_jax.imaging.devices import per_batch
from cardie_jax.imaging.operators.histograms import hsv_value

HIGHLIGHT = 0.75
"""Rain spares the pixels that have a channel above this."""


def dark(images: Images, strength: ArrayLike = 1.0, *, mask: Mask | None = None) -> Images:
    """Night: x / 8, or three stops less for each unit of `strength`."""
    return per_batch(_expose, images, mask, -3 * _checked(strength))


def overexposed(images: Images, strength: ArrayLike = 1.0, *, mask: Mask | None = None) -> Images:
    """Glare: min(2x, 1), or one stop more for each unit of `strength`."""
    return per_batch(_expose, images, mask, _checked(strength))


def fog(images: Images, strength: ArrayLike = 1.0, *, mask: Mask | None = None) -> Images:
    """A white veil: (x + v) / max(x + v) over each image, with v = 10 · `strength`."""
    return per_batch(_fog, images, mask, _checked(strength))


def dark_rainy(images: Images, strength: ArrayLike = 1.0, *, mask: Mask | None = None) -> Images:
    """A black veil that spares highlights: fog on the negative, with v = 2 · `strength`."""
    return per_batch(_dark_rainy, images, mask, _checked(strength))


ORIGINAL = "original"
"""The name that stands for no condition."""
CONDITIONS: dict[str, Callable[..., Images]] = {
    "dark": dark,
    "overexposed": overexposed,
    "fog": fog,
    "dark_rainy": dark_rainy,
}


def condition(text: str) -> functools.partial:
    """The condition that is written `fog`, or with a strength, `fog:0.5`."""
    name, colon, number = text.partition(":")
    require_choice("condition", name, CONDITIONS)
    try:
        strength = float(number) if colon else 1.0
    except ValueError as error:
        raise UserError(f"The strength in {text!r} is not a number: write {name}:0.5.") from error
    _check_range(strength)
    return functools.partial(CONDITIONS[name], strength=strength)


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
