"""One optimisation step for any model and loss, with each batch divided among the devices."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

type Batch = dict[str, Array]
type Loss = Callable[[Any, Batch], Float[Array, " batch"]]
"""From a model and a batch to each example's loss. Runs with an equal loss share a compilation."""


class WeightedMean(nnx.Module):
    """Averages the examples' losses, by the batch's `weight` if it has any.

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
    """The arrays that a step changes."""

    model: nnx.Module
    reduction: nnx.Module
    moments: optax.OptState
    step: Int[Array, ""]


class Tally(NamedTuple):
    """Sums over some steps."""

    loss: float
    gradient_norm: float
    finite_steps: float
    """The number of steps before the first whose loss or gradient was not finite."""


@jax.jit(static_argnames="optimizer")
def initial_state(model: nnx.Module, reduction: nnx.Module, optimizer: Optimizer) -> State:
    """The state before the first step."""
    moments = optimizer.build().init(nnx.state(model, nnx.Param))
    return State(model, reduction, moments, jnp.int32(0))


class Stepper:
    """Takes steps without waiting for the device, and with little work on the host.

    The state stays a flat list, as taking Flax's modules apart costs as much as a small step.
    """

    def __init__(self, state: State, loss: Loss, optimizer: Optimizer) -> None:
        self._leaves, structure = jax.tree.flatten(state)
        self._start, decay = jax.make_array_from_process_local_data(
            state.step.sharding, (np.zeros(3, np.float32), np.float32(optimizer.weight_decay))
        )
        # Trials that differ only in their decay share a compilation.
        recipe = structure, loss, dataclasses.replace(optimizer, weight_decay=0)
        self._step = functools.partial(_flat_step, decay=decay, recipe=recipe)
        self._structure, self._tally = structure, self._start

    def __call__(self, batch: Batch) -> Array:
        """Starts a step, and returns something to wait on."""
        self._leaves, self._tally = self._step(self._leaves, self._tally, batch)
        return self._tally

    @property
    def state(self) -> State:
        """Valid until the next step, which reuses its memory."""
        return jax.tree.unflatten(self._structure, self._leaves)

    def collect(self) -> Tally:
        """Waits for the steps since the last call, and sums them up."""
        tally, self._tally = self._tally, self._start
        return Tally(*np.asarray(tally).tolist())


@jax.jit(static_argnames="recipe", donate_argnames="leaves")
def _flat_step(
    leaves: list, tally: Array, batch: Batch, decay: Float[Array, ""], recipe: tuple
) -> tuple[list, Array]:
    structure, loss, optimizer = recipe
    optimizer = dataclasses.replace(optimizer, weight_decay=decay)
    state, measured = _step(jax.tree.unflatten(structure, leaves), batch, loss, optimizer)
    sums = tally[:2] + measured
    return jax.tree.leaves(state), jnp.append(sums, tally[2] + jnp.isfinite(sums).all())


def _step(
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


def replicate[T](tree: T) -> T:
    """Puts a copy on every device. All processes must pass the same values."""
    return jax.make_array_from_process_local_data(_sharding(), jax.device_get(tree))


def local[T](tree: T) -> T:
    """A replicated tree as this process's first device holds it."""
    return jax.tree.map(lambda leaf: leaf.addressable_data(0), tree)


def scatter[T](tree: T) -> T:
    """Deals this process's part of a batch to its devices."""
    return jax.make_array_from_process_local_data(_sharding("batch"), tree)


@functools.cache
def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), "batch"), PartitionSpec(*axes))
