"""A classifier's loss, with the adverse conditions as augmentation on the device."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.errors import require
from cardie_jax.imaging.color import to_float
from cardie_jax.imaging.conditions import condition
from cardie_jax.models.inference import normalize
from cardie_jax.models.zoo import Preprocessing
from cardie_jax.training.step import Batch


@dataclasses.dataclass(frozen=True)
class CrossEntropy:
    """Each example's loss, under one of `conditions` or none, all equally likely.

    If `layers` names any, such as `head` or `stages.0`, only their weights get a gradient.
    """

    preprocessing: Preprocessing
    conditions: tuple[str, ...] = ()
    freeze_statistics: bool = False
    layers: tuple[str, ...] = ()

    def __call__(self, model: Any, batch: Batch) -> Float[Array, " batch"]:
        if self.freeze_statistics:
            model = nnx.view(model, use_running_average=True, raise_if_not_found=False)
        if self.layers:
            model = _freeze_except(model, self.layers)
        logits = model(normalize(self.augment(batch), self.preprocessing)).astype(jnp.float32)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"])

    def augment(self, batch: Batch) -> Float[Array, "batch h w 3"]:
        """The images that the network is shown."""
        clean = to_float(batch["image"])
        versions = [clean, *(condition(text)(clean) for text in self.conditions)]
        choice = (batch["key"][:, 0] % len(versions)).astype(jnp.int32)
        return jax.lax.select_n(
            jnp.broadcast_to(choice[:, None, None, None], clean.shape), *versions
        )


def _freeze_except(model: nnx.Module, layers: tuple[str, ...]) -> nnx.Module:
    """The same model, which shares all but its frozen weights with `model`."""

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
