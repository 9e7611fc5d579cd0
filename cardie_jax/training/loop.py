"""The training loop, for every model."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx

from cardie_jax.data.crops import Stream
from cardie_jax.errors import require
from cardie_jax.files.hosts import from_lead, is_lead
from cardie_jax.models.restoration.restorers import network_name
from cardie_jax.models.restoration.traits import in_mode
from cardie_jax.training.checkpoints import VERSION, Checkpoints, RunRecord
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
from cardie_jax.wording import listing

_CHECKED_TOGETHER = 64
"""Waiting for each step's loss would leave a GPU idle half of the time."""

_DIGESTS = {
    "data": "the images or their pixels have changed",
    "label": "the labels have changed",
    "network_code": "the network computes something else",
    "loss_code": "the loss computes something else",
    "start": "the weights to start from have changed",
    "validation": "other images are in the validation part",
    "repeats": "other images are trained on or repeated",
    "group": "the training images fall into other groups",
    "weight": "the training images have other weights",
    "harder": "other images get harder noise",
    "donors": "other pairs lend their light",
}
"""The meaning of a change in each digest of an identity. Causes precede their effects."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    """A learning problem: the examples, the loss and the validation.

    Attributes:
        examples: The training examples.
        loss: Each example's loss.
        validate: Scores a model, in inference mode, on held-out data. The first score picks the
            best checkpoint, and higher is better.
        identity: All else that decides the result, such as a fingerprint of the data, as JSON
            values by name. A run resumes only if these and the settings are unchanged.
        reduction: Turns a batch's losses into a single loss.
        version: The version of a new run's checkpoint.
        notes: JSON values to keep with a new run's checkpoint.
    """

    examples: Stream
    loss: Loss
    validate: Callable[[Any], Mapping[str, float]]
    identity: Mapping[str, Any]
    reduction: nnx.Module = dataclasses.field(default_factory=WeightedMean)
    version: int = VERSION
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)


class Trained(NamedTuple):
    """A finished run."""

    model: Any
    """The best by validation, in inference mode."""
    best_step: int
    last: State
    history: pd.DataFrame
    """At each evaluation: `step`, the mean `loss` and `gradient_norm`, and `validation_*`."""


def run_training(
    model: nnx.Module, problem: Problem, settings: TrainSettings, workdir: str | Path | None
) -> Trained:
    """Trains a copy of `model` on all devices, or carries on from the checkpoint in `workdir`.

    All the processes of a job call this, and only the lead touches its `workdir`. Without a
    `workdir`, nothing is saved.
    """
    settings.check_training()
    steps = settings.total_steps(problem.examples.epoch_size)
    optimizer = _optimizer(settings, steps)
    state = replicate(initial_state(in_mode(model, training=True), problem.reduction, optimizer))
    record = RunRecord(_identity(problem, settings), version=problem.version, notes=problem.notes)
    with Checkpoints(workdir, read_only=not is_lead()) if workdir else nullcontext() as checkpoints:
        state, best, record = _resume(checkpoints, state, record)
        folder = checkpoints.workdir if checkpoints else None
        stepper = Stepper(state, problem.loss, optimizer)
        stream = batches(problem.examples, settings.batch_size, int(state.step), steps)
        with (
            Log(folder, record.history, steps) as log,
            closing(stream),
        ):
            for count in _rounds(int(state.step), steps, settings.evaluations):
                row, state = _advance(stepper, stream, count, log), stepper.state
                if record.add(row, problem.validate(in_mode(local(state.model), training=False))):
                    best = _copy(state.model)
                if checkpoints and is_lead():
                    checkpoints.save(local(state), local(best), record)
                log.add(record.history[-1])
    model = in_mode(local(best), training=False)
    return Trained(model, record.best_step, local(state), pd.DataFrame(record.history))


def _optimizer(s: TrainSettings, steps: int) -> Optimizer:
    cosine_steps = steps if s.schedule == "cosine" else 0
    return Optimizer(s.learning_rate, cosine_steps, s.beta2, s.weight_decay, s.clip_norm)


def _identity(problem: Problem, settings: TrainSettings) -> dict[str, Any]:
    """The settings and the problem's identity, which already covers `init` and `layers`."""
    names = [field.name for field in dataclasses.fields(TrainSettings)]
    own = {name: getattr(settings, name) for name in names if name not in ("init", "layers")}
    own["network"] = network_name(settings.network)
    return json.loads(json.dumps({**own, **problem.identity}, default=float))


def _resume(
    checkpoints: Checkpoints | None, state: State, fresh: RunRecord
) -> tuple[State, nnx.Module, RunRecord]:
    """The last state, the best model and the record: as saved, or else those of a new run."""
    if checkpoints is None or (record := from_lead(checkpoints.record)) is None:
        return state, _copy(state.model), fresh
    require(
        not (changes := _changes(record.identity, fresh.identity)),
        f"The run in {checkpoints.workdir} cannot resume, as {listing(changes)}: "
        "change that back, choose another --workdir, or add --overwrite to start again.",
    )
    return _restore(checkpoints, "state", state), _restore(checkpoints, "best", state.model), record


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """How two identities differ, in words. A change that explains later ones hides them."""
    changed = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    settings = [
        f"{name} was {before.get(name, 'unset')} and is now {now.get(name, 'unset')}"
        for name in changed
        if name not in _DIGESTS and name != "data_seed"
    ]
    return settings or [words for name, words in _DIGESTS.items() if name in changed][:1]


def _restore[T](checkpoints: Checkpoints, item: str, like: T) -> T:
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
            "saved: lower learning_rate or set clip_norm, and check that the loss is finite.",
        )
        sums += tally.loss, tally.gradient_norm
    loss, norm = (sums / count).tolist()
    return {"step": first + count, "loss": loss, "gradient_norm": norm}


@jax.jit
def _copy(model: nnx.Module) -> nnx.Module:
    """A copy that outlives the next step, which reuses the state's memory."""
    return jax.tree.map(jnp.copy, model)
