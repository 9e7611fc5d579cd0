"""Conditions and enhancers, from their names in a setting or from the user's own functions."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cardie_jax.enhancing.router import Router
from cardie_jax.errors import require, require_choice
from cardie_jax.imaging.color import Mask, to_float
from cardie_jax.imaging.operators import conditions
from cardie_jax.imaging.operators.enhancers import ENHANCERS

_to_float = jax.jit(to_float)


class Treatment(NamedTuple):
    """A function of a batch of images.

    Its fingerprint changes with what it does, and is empty if that cannot be known.
    """

    function: Callable
    fingerprint: str = ""

    def __call__(self, images: Array, mask: Mask | None) -> Array:
        """The result in [0, 1], with any padding as it was."""
        masked = "mask" in inspect.signature(self.function).parameters
        result = jnp.asarray(self.function(images, mask=mask) if masked else self.function(images))
        require(
            result.shape == images.shape,
            f"A condition or enhancer made {result.shape} of {images.shape}: keep the shape.",
        )
        if masked or mask is None:
            return _to_float(result)
        return jnp.where(mask[..., None], _to_float(result), _to_float(images))


UNCHANGED = Treatment(lambda images, mask: images, "unchanged")


def condition(text: str) -> Treatment:
    """One of the paper's conditions, with any strength after a colon."""
    function = conditions.condition(text)
    return Treatment(function, f"{function.func.__name__}:{function.keywords['strength']}")


def enhancer(name: str) -> Treatment:
    """One of the classical enhancers."""
    require_choice("enhancer", name, ENHANCERS)
    return Treatment(ENHANCERS[name], name)


def routed(router: Router) -> Treatment:
    """A router as one more enhancer."""
    return Treatment(jax.jit(router), str(router.to_json()))
