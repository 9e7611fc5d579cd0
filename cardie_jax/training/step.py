"""One optimisation step, for any model and loss."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

Batch: TypeAlias = dict[str, Array]
Loss: TypeAlias = Callable[[Any, Batch], Float[Array, " batch"]]
"""From a model and a batch to each example's loss. Runs with an equal loss share a compilation."""


class WeightedMean(nnx.Module):
    """Turns examples' losses into one, by the batch's `weight` if it has any.

    A replacement may keep `nnx.Variable`s and update them at each call, as group DRO does with its
    groups' weights. They are saved with the run.
    """

    def __call__(self, losses: Float[Array, " batch"], batch: Batch) -> Float[Array, ""]:
        return jnp.mean(losses * batch.get("weight", 1))


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """AdamW with its schedule, as a value that `jit` can compare."""

    learning_rate: float
    cosine_steps: int = 0
    beta2: float = 0.999
    weight_decay: float = 0
    clip_norm: float = 0

    def build(self) -> optax.GradientTransformation:
        rate: optax.ScalarOrSchedule = self.learning_rate
        if steps := self.cosine_steps:
            rate = optax.warmup_cosine_decay_schedule(0, self.learning_rate, steps // 20, steps)
        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity(),
            optax.adamw(rate, b2=self.beta2, weight_decay=self.weight_decay),
        )


class State(NamedTuple):
    """All that a step changes."""

    model: nnx.Module
    reduction: nnx.Module
    moments: optax.OptState
    step: Int[Array, ""]


@jax.jit(static_argnames="optimizer")
def initial_state(model: nnx.Module, reduction: nnx.Module, optimizer: Optimizer) -> State:
    """The state before the first step."""
    moments = optimizer.build().init(nnx.state(model, nnx.Param))
    return State(model, reduction, moments, jnp.int32(0))


@jax.jit(static_argnames=("loss", "optimizer"), donate_argnames="state")
def train_step(
    state: State, batch: Batch, loss: Loss, optimizer: Optimizer
) -> tuple[State, Float[Array, "2"]]:
    """The next state, with the batch's loss and the norm of its gradient."""
    model, reduction = state.model, state.reduction

    def objective(model: nnx.Module, reduction: Callable[..., Array]) -> Float[Array, ""]:
        return reduction(loss(model, batch), batch)

    value, gradients = nnx.value_and_grad(objective)(model, reduction)
    weights = nnx.state(model, nnx.Param)
    updates, moments = optimizer.build().update(gradients, state.moments, weights)
    nnx.update(model, optax.apply_updates(weights, updates))
    measured = jnp.stack([value, optax.tree.norm(gradients)])
    return State(model, reduction, moments, state.step + 1), measured
