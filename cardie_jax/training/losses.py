"""Losses between a network's outputs and their targets, and the setting that sums them."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from cardie_jax.errors import require
from cardie_jax.harness.settings import items
from cardie_jax.harness.user_code import import_named, names_code
from cardie_jax.imaging.measures.metrics import ssim

type Batched = Float[Array, "batch h w 3"]
type Losses = Float[Array, " batch"]
type Term = Callable[[Batched, Batched], Losses]

_PIXELS = 1, 2, 3
_WEIGHTED = re.compile(r"(.*?)(?::((?:\d+\.?\d*|\.\d+)(?:e-?\d{1,2})?))?", re.DOTALL)

LOSSES: dict[str, Term] = {
    "psnr": lambda x, y: 10 * jnp.log10(jnp.square(x - y).mean(_PIXELS) + 1e-8),
    "mse": lambda x, y: jnp.square(x - y).mean(_PIXELS),
    "l1": lambda x, y: jnp.abs(x - y).mean(_PIXELS),
    "charbonnier": lambda x, y: jnp.sqrt(jnp.square(x - y) + 1e-6).mean(_PIXELS),
    "ssim": lambda x, y: 1 - ssim(x, y),
}
"""Minus the PSNR in dB; the means of d², |d| and √(d² + 10⁻⁶) for d = x − y; and 1 − SSIM."""


@dataclasses.dataclass(frozen=True)
class WeightedLoss:
    """A weighted sum of functions, each from outputs and targets to a loss for each example.

    Example:
        >>> black = jnp.zeros((1, 2, 2, 3))
        >>> WeightedLoss.parse("l1:4")(black + 0.5, black).tolist()
        [2.0]
    """

    terms: tuple[tuple[Term, float], ...] = ((LOSSES["psnr"], 1.0),)

    @classmethod
    def parse(cls, loss: Any) -> Self:
        """Reads the setting `loss`: a function, or text such as `l1,ssim:0.2,mine.py:edges:3`."""
        if callable(loss):
            return cls(((loss, 1.0),))
        require(
            isinstance(loss, str) and items(loss),
            f"loss must be a function or text such as loss=l1,ssim:0.2, not {loss!r}.",
        )
        parsed = (_WEIGHTED.fullmatch(entry) for entry in items(loss))
        return cls(tuple((_term(m[1]), float(m[2] or 1)) for m in parsed if m))

    def __call__(self, outputs: Batched, targets: Batched) -> Losses:
        total = jnp.zeros(len(outputs))
        for term, weight in self.terms:
            losses = term(outputs, targets)
            require(
                (shape := getattr(losses, "shape", type(losses).__name__)) == total.shape,
                f"The loss gave {shape} for images of shape {outputs.shape}: it must give one "
                "value for each image, so average over axis=(1, 2, 3).",
            )
            total += weight * losses
        return total

    def uses(self, name: str) -> bool:
        """Whether a built-in loss is among the terms."""
        return any(term is LOSSES[name] for term, _ in self.terms)


def _term(name: str) -> Term:
    if name in LOSSES:
        return LOSSES[name]
    require(
        names_code(name),
        f"The loss {name!r} is unknown: use {', '.join(LOSSES)} or file.py:function, each with an "
        "optional weight, as in loss=l1,ssim:0.2.",
    )
    require(callable(term := import_named(name, "loss")), f"The loss {name} is not a function.")
    return term
