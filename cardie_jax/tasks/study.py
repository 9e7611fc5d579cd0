"""Does resampling help? Trains every arm on the same splits and seeds, and compares them."""

import dataclasses
import itertools
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from cardie_jax.analysis.resampling import Plan
from cardie_jax.analysis.splits import TEST, VALIDATION
from cardie_jax.errors import require, require_choice
from cardie_jax.experiments.comparison import BASELINE, change_table, favoured_arm, run_table
from cardie_jax.experiments.planning import Split
from cardie_jax.experiments.settings import RestorerSettings
from cardie_jax.files.hosts import continue_on_lead
from cardie_jax.files.parallel import progress
from cardie_jax.files.writing import write_json, write_table
from cardie_jax.harness.presets import load_config
from cardie_jax.harness.settings import group, items
from cardie_jax.harness.task import Task
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.page import Gallery, write_page
from cardie_jax.report.study import study_page
from cardie_jax.report.training_pictures import comparison, examples

if TYPE_CHECKING:
    from cardie_jax.experiments.trainer import Trainer

_EXTENDS = {"affects_results": False}
"""A finished study can be given more arms or seeds, and keeps the runs that it has."""


class Run(NamedTuple):
    """One training of a study."""

    arm: str
    fold: int
    seed: int
    split: Split
    plan: Plan
    steps: int

    def folder(self, workdir: Workdir) -> Path:
        """Where its checkpoint and scores lie."""
        name = re.sub(r"[^\w.@]+", "_", self.arm).strip("._")[-100:]
        return workdir / f"runs/fold{self.fold}/seed{self.seed}/{name}"


@dataclasses.dataclass(init=False)
class StudyConfig(Task):
    """The settings of `resampling_tone` and `resampling_denoise`."""

    shares_work = True
    writes = (
        "runs",
        "results.csv",
        "changes.csv",
        "scores.csv",
        "skipped.csv",
        "summary.json",
        "report.html",
    )

    experiment: RestorerSettings = group(RestorerSettings)

    arms: str = dataclasses.field(
        default="none,random,semantic,cardie,smooth,dro", metadata=_EXTENDS
    )
    """The values of resample to compare, with commas between; none is always one of them."""
    seeds: int = dataclasses.field(default=2, metadata=_EXTENDS)
    """How many seeds to train each arm with in each fold, counting up from seed."""
    protocol: str = "fair"
    """fair: equal steps, in every fold. paper: equal epochs, one random split, one seed, the
    descriptors of audit_paper, places365, and harder noise."""

    def run(self, workdir: Workdir) -> list[str]:
        require_choice("protocol", self.protocol, ("fair", "paper"))
        require(self.seeds > 0, "seeds must be 1 or more.")
        settings = self._as_in_paper() if self.protocol == "paper" else self
        settings.experiment.check(items(self.arms))

        from cardie_jax.experiments.trainer import Trainer

        trainer = Trainer(settings.experiment)
        runs = settings.plan_runs(trainer)
        done = [
            _finish(trainer, run, workdir) for run in progress(runs, "Study", len(runs), "runs")
        ]
        continue_on_lead()
        return _write(trainer, runs, pd.concat(done, ignore_index=True), workdir)

    def plan_runs(self, trainer: "Trainer") -> list[Run]:
        """Every run, so that a mistake in any arm shows before the first one trains."""
        fair = self.protocol == "fair"
        splits = [
            trainer.planner.split(k)
            for k in range(
                self.experiment.planning.folds if fair and self.experiment.planning.rotates else 1
            )
        ]
        require(
            splits[0].indices(TEST),
            f"split={self.experiment.planning.split} has no test images: mark some.",
        )
        seeds = range(self.experiment.training.seed, self.experiment.training.seed + self.seeds)
        arms = dict.fromkeys([BASELINE, *items(self.arms)])
        runs = []
        for seed, (fold, split), arm in itertools.product(seeds, enumerate(splits), arms):
            plan = trainer.planner.plan(split, arm, seed)
            steps = self.experiment.training.total_steps(
                int((split.trained if fair else plan.repeats).sum())
            )
            runs.append(Run(arm, fold, seed, split, plan, steps))
        return runs

    def _as_in_paper(self) -> "StudyConfig":
        require(
            not self.experiment.training.steps,
            "protocol=paper trains for equal epochs: set steps=0.",
        )
        printed = {name: getattr(load_config("audit_paper"), name) for name in ("hue", "mean_of")}
        harder = self.experiment.harder or not (
            self.experiment.files.targets or self.experiment.files.dataset
        )
        return self.replace(**printed, split="random", seeds=1, semantic="places365", harder=harder)


def _finish(trainer: "Trainer", run: Run, workdir: Workdir) -> pd.DataFrame:
    """The run's scores. Training comes first even if they are saved, as it checks the data."""
    folder = run.folder(workdir)
    trained = trainer.train(run.split, run.plan, run.seed, folder, run.steps)
    held_out = run.split.indices(VALIDATION) + run.split.indices(TEST)
    if not (saved := folder / "scores.csv").exists():
        write_table(saved, trainer.task(run.split, run.seed).score(trained.model, held_out))
    images = run.split.images.loc[held_out].join(pd.read_csv(saved).set_axis(held_out))
    return pd.DataFrame({"arm": run.arm, "fold": run.fold, "seed": run.seed, **images})


def _write(
    trainer: "Trainer", runs: list[Run], scores: pd.DataFrame, workdir: Workdir
) -> list[str]:
    results, changes = run_table(scores), change_table(scores)
    results.insert(3, "steps", [run.steps for run in runs])
    results.insert(4, "repeated_images", [(run.plan.repeats > 1).sum() for run in runs])
    tables = {"results": results, "changes": changes, "scores": scores, "skipped": trainer.skipped}
    for name, table in tables.items():
        write_table(workdir / f"{name}.csv", table)
    summary = {"format": "cardie-study", "version": 1, "runs": len(runs)}
    write_json(workdir / "summary.json", summary | {"favoured_arm": favoured_arm(changes)})
    gallery = _gallery(trainer, runs, workdir)
    page = study_page(results, changes, gallery, trainer.skipped, trainer.images.paired)
    return write_page(workdir / "report.html", page)


def _gallery(trainer: "Trainer", runs: list[Run], workdir: Workdir) -> Gallery:
    """Every arm's results on a few test images, with the first fold and seed."""
    from cardie_jax.training.checkpoints import load_model

    split, seed = runs[0].split, runs[0].seed
    models = {
        run.arm: load_model(run.folder(workdir))
        for run in runs
        if (run.fold, run.seed) == (0, seed)
    }
    return comparison(trainer.task(split, seed), models, examples(split.images, TEST))
