"""Does resampling help? Trains every arm on the same splits and seeds, and compares them."""

import dataclasses
from pathlib import Path
from typing import Any

import pandas as pd

from cardie_jax.analysis.splits import TEST
from cardie_jax.errors import require, require_choice
from cardie_jax.experiments.comparison import change_table, favoured_arm, run_table
from cardie_jax.experiments.settings import RestorerSettings, default_preset
from cardie_jax.files.hosts import continue_on_lead
from cardie_jax.files.parallel import progress
from cardie_jax.files.writing import write_json
from cardie_jax.harness.presets import configure, load_config
from cardie_jax.harness.running import TaskWithResult
from cardie_jax.harness.settings import group, items
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.page import Page, Reported
from cardie_jax.report.study import study_page
from cardie_jax.report.training_pictures import comparison, typical_images

_EXTENDS = {"affects_results": False}
"""A finished study can be given more arms or seeds, and keeps the runs that it has."""


@dataclasses.dataclass(repr=False)
class StudyResult(Reported):
    """A finished study. Its tables and `summary` have the contents of a workdir's files."""

    table_names = "results", "changes", "scores", "skipped"

    results: pd.DataFrame
    """A row for each run."""
    changes: pd.DataFrame
    """Each arm's change from no resampling, with its interval, for each part and subset."""
    scores: pd.DataFrame
    """Every held-out image's scores in every run."""
    skipped: pd.DataFrame
    summary: dict[str, Any]

    def write(self, workdir: Workdir) -> list[str]:
        write_json(workdir / "summary.json", self.summary)
        return super().write(workdir)


@dataclasses.dataclass(init=False)
class StudyConfig(TaskWithResult[StudyResult]):
    """The settings of the `resampling` presets."""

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
    same_batches: bool = False
    """Weight an image's loss in place of repeating it. All arms then see the same batches, so that
    much of the luck of training cancels."""
    protocol: str = "fair"
    """fair: equal steps, in every fold. paper: equal epochs, one random split, one seed, the
    descriptors of audit_paper, places365, and harder noise."""

    def compute(self, workdir: Workdir | None) -> StudyResult:
        """Trains and scores every run, or resumes those in the `workdir`."""
        require_choice("protocol", self.protocol, ("fair", "paper"))
        require(self.seeds > 0, "seeds must be 1 or more.")
        config = self._as_in_paper() if self.protocol == "paper" else self
        (settings := config.experiment).check(arms := items(self.arms))

        from cardie_jax.experiments.restoring import PhotosToRestore
        from cardie_jax.experiments.runs import finish_run, plan_runs
        from cardie_jax.experiments.trainer import Trainer, earlier_record

        trainer = Trainer(PhotosToRestore, settings, earlier_record(workdir, "runs"))
        runs = plan_runs(trainer, settings, arms, config.seeds, fair=self.protocol == "fair")
        shown: dict[str, Any] = {}
        tables = []
        for run in progress(runs, "Study", len(runs), "runs"):
            model, scores = finish_run(trainer, run, workdir, self.same_batches)
            shown.setdefault(run.arm, model)
            tables.append(scores)
        continue_on_lead()

        scores = pd.concat(tables, ignore_index=True)
        subject, split = trainer.subject, runs[0].split
        results, changes = run_table(scores), change_table(scores)
        results.insert(3, "steps", [run.settings.training.steps for run in runs])
        results.insert(4, "repeated_images", [(run.plan.repeats > 1).sum() for run in runs])
        summary = {"format": "cardie-study", "version": 1, "runs": len(runs)}
        summary["favoured_arm"] = favoured_arm(changes)

        def draw() -> Page:
            task = subject.task(split, settings.training.seed)
            gallery = comparison(task, shown, typical_images(split.images.loc[split.indices(TEST)]))
            return study_page(results, changes, gallery, subject.skipped, subject.images.paired)

        return StudyResult(results, changes, scores, subject.skipped, summary).drawn_by(draw)

    def _as_in_paper(self) -> StudyConfig:
        s = self.experiment
        require(not s.training.steps, "protocol=paper trains for equal epochs: set steps=0.")
        printed = {name: getattr(load_config("audit_paper"), name) for name in ("hue", "mean_of")}
        harder = s.harder or not (s.files.targets or s.files.dataset)
        return self.replace(**printed, split="random", seeds=1, semantic="places365", harder=harder)


def study(
    inputs: str | Path | None = None,
    *,
    preset: str = "",
    workdir: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> StudyResult:
    """Measures whether resampling helps a network on a set, with intervals.

    Args:
        inputs: The folder of input images.
        preset: The config to start from. By default it suits the `network`: `resampling_curves`
            without one, `resampling_tone_small` for HDRNet, and `resampling_network` for your own.
        workdir: Where to write the runs, tables and report. The same call resumes there.
        overwrite: Whether to replace another config's results there.
        **settings: Any setting of the command, such as `targets`, `arms`, `network` or `loss`.
    """
    presets = "resampling_curves", "resampling_tone_small", "resampling_network"
    config = configure(
        preset or default_preset(settings, *presets), StudyConfig, {"inputs": inputs, **settings}
    )
    return config.call(workdir, overwrite)
