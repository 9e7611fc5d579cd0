"""Trains only some layers of a network, which are named by their dotted paths."""

from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx

from cardie_jax.errors import require


def freeze_except(model: nnx.Module, layers: tuple[str, ...]) -> Any:
    """A view of `model` in which only `layers` get a gradient; `model` itself if none is named."""
    if not layers:
        return model

    def frozen(path: tuple, variable: Any) -> bool:
        name = ".".join(map(str, path))
        return isinstance(variable, nnx.Param) and not any(_within(name, p) for p in layers)

    graph, fixed, *rest = nnx.split(model, frozen, ...)
    return nnx.merge(graph, jax.lax.stop_gradient(fixed), *rest)


def check_layers(model: nnx.Module, layers: Sequence[str]) -> None:
    """Refuses a layer that `model` does not have."""
    paths = [list(map(str, path)) for path, _ in nnx.to_flat_state(nnx.state(model, nnx.Param))]
    tops = ", ".join(dict.fromkeys(path[0] for path in paths))
    for layer in layers:
        found = any(_within(".".join(path), layer) for path in paths)
        require(
            found, f"The network has no layer {layer!r}: use {tops}, or a part such as stages.0."
        )


def _within(name: str, layer: str) -> bool:
    return f"{name}.".startswith(f"{layer}.")
