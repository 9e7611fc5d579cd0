"""The runs of a study: every arm in every fold with every seed, and their scores."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from flax import nnx

from cardie_jax.analysis.resampling import Plan
from cardie_jax.analysis.splits import TEST, UNUSED, VALIDATION
from cardie_jax.errors import require
from cardie_jax.experiments.comparison import BASELINE
from cardie_jax.experiments.planning import Split
from cardie_jax.experiments.restoring import PhotosToRestore
from cardie_jax.experiments.settings import RestorerSettings
from cardie_jax.experiments.trainer import Trainer
from cardie_jax.files.writing import write_table
from cardie_jax.harness.workdir import Workdir


class Run(NamedTuple):
    """One training of a study."""

    arm: str
    fold: int
    settings: RestorerSettings
    split: Split
    plan: Plan

    def folder(self, workdir: Workdir) -> Path:
        """The place of its checkpoint and scores."""
        name = re.sub(r"[^\w.@]+", "_", self.arm).strip("._")[-100:]
        return workdir / f"runs/fold{self.fold}/seed{self.settings.training.seed}/{name}"


def plan_runs(
    trainer: Trainer, settings: RestorerSettings, arms: Sequence[str], seeds: int, fair: bool
) -> list[Run]:
    """Every run, so that a mistake in any arm shows before the first one trains.

    A `fair` study has equal steps in every fold; otherwise it has equal epochs in one.
    """
    planner, first = trainer.planner, settings.training.seed
    folds = settings.planning.folds if fair and planner.rotates else 1
    splits = [planner.split(fold) for fold in range(folds)]
    require(
        splits[0].indices(TEST), f"The split {planner.split_name} has no test images: mark some."
    )
    runs = []
    for seed, (fold, split), arm in itertools.product(
        range(first, first + seeds), enumerate(splits), dict.fromkeys([BASELINE, *arms])
    ):
        plan = planner.plan(split, arm, seed)
        steps = settings.training.total_steps(int((split.trained if fair else plan.repeats).sum()))
        runs.append(Run(arm, fold, settings.replace(seed=seed, steps=steps), split, plan))
    return runs


def finish_run(
    trainer: Trainer[PhotosToRestore], run: Run, workdir: Workdir | None, same_batches: bool
) -> tuple[nnx.Module, pd.DataFrame]:
    """The run's best model, and its scores on the held-out images.

    Training comes first even if the scores are saved, as it checks that nothing has changed.
    """
    folder, seed = run.folder(workdir) if workdir else None, run.settings.training.seed
    plan = run.plan.as_weights() if same_batches else run.plan
    model = trainer.train(run.settings, run.split, plan, folder).model
    held_out = run.split.indices(VALIDATION) + run.split.indices(TEST)
    if not (folder and _has_scores(folder, run.split, trainer.planner.rotates)):
        scores = trainer.subject.task(run.split, seed).score(model, held_out)
        if folder:
            write_table(folder / "scores.csv", scores)
    if folder:  # Read back even if just written, so that a resumed study has the same digits.
        scores = pd.read_csv(folder / "scores.csv").set_axis(held_out)
    images = run.split.images.loc[held_out].join(scores)
    return model, pd.DataFrame({"arm": run.arm, "fold": run.fold, "seed": seed, **images})


def _has_scores(folder: Path, split: Split, computed_split: bool) -> bool:
    """Whether the run's scores.csv, which names no images, is of the split's held-out images.

    The checkpoint vouches for the training and validation parts. A split that the user gives can
    still move images between the test part and the unused ones.
    """
    if not (folder / "scores.csv").exists() or (not computed_split and split.indices(UNUSED)):
        return False
    held_out = split.indices(VALIDATION) + split.indices(TEST)
    return len(pd.read_csv(folder / "scores.csv")) == len(held_out)
