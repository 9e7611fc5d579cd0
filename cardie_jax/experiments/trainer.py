"""The one trainer, for restorers and classifiers. Importing this loads the networks."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from flax import nnx

from cardie_jax.analysis.resampling import Plan
from cardie_jax.errors import require
from cardie_jax.experiments.planning import RULES, Planner, Split
from cardie_jax.experiments.settings import ExperimentSettings
from cardie_jax.files.hosts import from_lead
from cardie_jax.files.ledger import RUN_RECORD
from cardie_jax.files.mirror import local_weights
from cardie_jax.files.paths import as_path
from cardie_jax.harness.settings import items
from cardie_jax.harness.workdir import Workdir
from cardie_jax.models.weights.weight_files import read_weights
from cardie_jax.training.balancing import balanced
from cardie_jax.training.checkpoints import (
    VERSION,
    Checkpoints,
    RunRecord,
    load_trained,
    weights_digest,
)
from cardie_jax.training.freezing import check_layers
from cardie_jax.training.loop import Problem, Trained, run_training


class Subject(Protocol):
    """A set of images, with the kind of network that learns from it."""

    table: pd.DataFrame
    """Each image's name (`image`), and the `split` that the set itself puts it in."""
    skipped: pd.DataFrame

    def views(self, index: int) -> Sequence[np.ndarray]:
        """An image, followed by its target if it has one."""

    def model(self, settings: Any) -> nnx.Module:
        """The network before training."""

    def problem(self, settings: Any, model: nnx.Module, split: Split, plan: Plan) -> Problem:
        """The examples, the loss and the validation of one run."""


class Trainer[S: Subject]:
    """Splits one set, and trains any number of runs on it.

    Args:
        open_subject: Opens the set, given the settings and the version of the checkpoints.
        settings: Checked already.
        earlier: The record of a run that is to be resumed. It keeps the rules by which it was
            split and clustered, and its version.
    """

    def __init__(
        self,
        open_subject: Callable[[Any, int], S],
        settings: ExperimentSettings,
        earlier: RunRecord | None = None,
    ) -> None:
        self._version = earlier.version if earlier else VERSION
        self._rules = earlier.identity.get("rules", 1) if earlier else RULES
        self.subject = subject = open_subject(settings, self._version)
        self.planner = Planner(subject.table, subject.views, settings.planning, self._rules)

    def train(
        self,
        settings: ExperimentSettings,
        split: Split,
        plan: Plan,
        folder: Path | None,
        *,
        start: nnx.Module | None = None,
        notes: dict[str, Any] | None = None,
    ) -> Trained:
        """Runs or resumes one training.

        Args:
            settings: This run's settings, which may differ in the network and its training.
            split: The parts of the set.
            plan: How the training part is resampled.
            folder: The place of the checkpoints and logs, or None to save nothing.
            start: A network that follows from the settings, in place of a fresh one.
            notes: JSON values to keep with the checkpoint.
        """
        model = self.subject.model(settings) if start is None else start
        identity: dict[str, Any] = {"rules": self._rules} if self._rules > 1 else {}
        if settings.training.init:
            model = initialised(model, settings.training.init)
        if settings.training.init or isinstance(settings.training.network, nnx.Module):
            identity["start"] = weights_digest(model)
        check_layers(model, items(settings.training.layers))
        problem = balanced(self.subject.problem(settings, model, split, plan), plan)
        identity = {**problem.identity, **identity}
        problem = dataclasses.replace(
            problem, identity=identity, version=self._version, notes=notes or {}
        )
        return run_training(model, problem, settings.training, folder)


def run_folder(workdir: Workdir | None) -> Path | None:
    """The folder in which a single training keeps its checkpoints and logs."""
    return (workdir / "checkpoints").parent if workdir else None


def earlier_record(workdir: Workdir | None, output: str = "checkpoints") -> RunRecord | None:
    """The record of the first checkpoint that a run would resume, in or below `output`."""

    def read() -> RunRecord | None:
        if workdir is None or not (workdir.root / RUN_RECORD).exists():
            return None  # Asking for a path would claim the folder before the settings are checked.
        for folder in sorted((workdir / output).parent.glob(_FOLDERS[output])):
            with Checkpoints(folder.parent, read_only=True) as checkpoints:
                if record := checkpoints.record():
                    return record
        return None

    return from_lead(read)


_FOLDERS = {"checkpoints": "checkpoints", "runs": "runs/*/*/*/checkpoints"}


def initialised(model: Any, init: str) -> nnx.Module:
    """A copy of `model` with the weights of a training run, or of a file from its makers."""
    require(
        as_path(init).exists(),
        f"There is no file or folder {init}: set init to a workdir, or to a file of weights.",
    )
    if as_path(init).is_dir():
        return load_trained(init, lambda _: model, partly=True)[0]
    require(
        hasattr(model, "load_makers_tensors"),
        f"init names the file {init}, but only NAFNet loads its makers' files: give a workdir.",
    )
    model = nnx.clone(model)
    tensors = read_weights(local_weights(init) or init)
    model.load_makers_tensors(tensors, f"{init} does not fit the network")
    return model
