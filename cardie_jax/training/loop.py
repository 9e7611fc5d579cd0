"""The training loop, for every model."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx

from cardie_jax.data.crops import Stream
from cardie_jax.errors import require
from cardie_jax.files.hosts import from_lead, is_lead
from cardie_jax.training.checkpoints import Checkpoints, RunRecord
from cardie_jax.training.feeding import batches
from cardie_jax.training.logs import Log
from cardie_jax.training.settings import TrainSettings
from cardie_jax.training.step import (
    Batch,
    Loss,
    Optimizer,
    State,
    Stepper,
    WeightedMean,
    initial_state,
    local,
    replicate,
)

T = TypeVar("T")

_CHECKED_TOGETHER = 64
"""Waiting for each step's loss would leave a GPU idle half of the time."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    """What to learn.

    Attributes:
        examples: What to learn from.
        loss: Each example's loss.
        validate: Scores a model, in inference mode, on held-out data. The first score picks the
            best checkpoint, and higher is better.
        identity: Whatever else decides the result, such as a fingerprint of the data, as JSON
            values by name. A run resumes only if these and the settings are unchanged.
        reduction: Makes one loss of a batch's.
    """

    examples: Stream
    loss: Loss
    validate: Callable[[Any], Mapping[str, float]]
    identity: Mapping[str, Any]
    reduction: nnx.Module = dataclasses.field(default_factory=WeightedMean)


class Trained(NamedTuple):
    """A finished run."""

    model: Any
    """The best by validation, in inference mode."""
    best_step: int
    last: State
    history: pd.DataFrame
    """At each evaluation: `step`, the mean `loss` and `gradient_norm`, and `validation_*`."""


def train(
    model: nnx.Module, problem: Problem, settings: TrainSettings, workdir: str | Path
) -> Trained:
    """Trains a copy of `model` on all devices, or carries on from the checkpoint in `workdir`.

    All the processes of a job call this, and only the lead touches its `workdir`.
    """
    settings.check_training()
    steps = settings.total_steps(problem.examples.epoch_size)
    optimizer = _optimizer(settings, steps)
    state = replicate(initial_state(_in_mode(model, training=True), problem.reduction, optimizer))
    with Checkpoints(workdir, read_only=not is_lead()) as checkpoints:
        state, best, record = _resume(checkpoints, state, _identity(problem, settings))
        stepper = Stepper(state, problem.loss, optimizer)
        stream = batches(problem.examples, settings.batch_size, int(state.step), steps)
        with Log(checkpoints.workdir, record.history, steps) as log, closing(stream):
            for count in _rounds(int(state.step), steps, settings.evaluations):
                row, state = _advance(stepper, stream, count, log), stepper.state
                scores = problem.validate(_in_mode(local(state.model), training=False))
                if record.add(row, scores):
                    best = _copy(state.model)
                if is_lead():
                    checkpoints.save(local(state), local(best), record)
                log.add(record.history[-1])
    model = _in_mode(local(best), training=False)
    return Trained(model, record.best_step, local(state), pd.DataFrame(record.history))


def _optimizer(s: TrainSettings, steps: int) -> Optimizer:
    cosine_steps = steps if s.schedule == "cosine" else 0
    return Optimizer(s.learning_rate, cosine_steps, s.beta2, s.weight_decay, s.clip_norm)


def _identity(problem: Problem, settings: TrainSettings) -> dict[str, Any]:
    own = {field.name: getattr(settings, field.name) for field in dataclasses.fields(TrainSettings)}
    return json.loads(json.dumps({**own, **problem.identity}))


def _resume(
    checkpoints: Checkpoints, state: State, identity: dict[str, Any]
) -> tuple[State, nnx.Module, RunRecord]:
    """The last state, the best model and the record: as saved, or else those of a new run."""
    record = from_lead(checkpoints.record)
    if record is None:
        return state, _copy(state.model), RunRecord(identity)
    changes = [
        f"{name} was {record.identity.get(name)} and is now {identity.get(name)}"
        for name in record.identity | identity
        if record.identity.get(name) != identity.get(name)
    ]
    require(
        not changes,
        f"The run in {checkpoints.workdir} cannot resume, as {'; '.join(changes)}: "
        "change it back, or use another workdir.",
    )
    return _restore(checkpoints, "state", state), _restore(checkpoints, "best", state.model), record


def _restore(checkpoints: Checkpoints, item: str, like: T) -> T:
    """The lead's saved item on every device, sent a leaf at a time to keep messages small."""
    saved = checkpoints.restore(item, local(like)) if is_lead() else local(like)
    return replicate(jax.tree.map(lambda leaf: from_lead(lambda: jax.device_get(leaf)), saved))


def _rounds(done: int, steps: int, evaluations: int) -> list[int]:
    """The numbers of steps between the evaluations that are still to come."""
    stops = {steps * (i + 1) // evaluations for i in range(evaluations)}
    return np.diff([done, *sorted(stop for stop in stops if stop > done)]).tolist()


def _advance(stepper: Stepper, stream: Iterator[Batch], count: int, log: Log) -> dict[str, float]:
    """Takes `count` steps, and gives their means. Stops soon after one that diverges."""
    first, sums = int(stepper.state.step), np.zeros(2)
    for done in range(0, count, _CHECKED_TOGETHER):
        steps = min(_CHECKED_TOGETHER, count - done)
        for batch in islice(stream, steps):
            stepper(batch)
            log.bar.update()
        tally = stepper.collect()
        require(
            tally.finite_steps == steps,
            f"Training diverged at step {first + done + int(tally.finite_steps) + 1} and was not "
            "saved: start again with a lower learning_rate, or with clip_norm.",
        )
        sums += tally.loss, tally.gradient_norm
    loss, norm = (sums / count).tolist()
    return {"step": first + count, "loss": loss, "gradient_norm": norm}


def _in_mode(model: nnx.Module, *, training: bool) -> nnx.Module:
    modes = {"use_running_average": not training, "deterministic": not training}
    return nnx.view(model, **modes, raise_if_not_found=False)


@jax.jit
def _copy(model: nnx.Module) -> nnx.Module:
    """A copy that outlives the next step, which reuses the state's memory."""
    return jax.tree.map(jnp.copy, model)
