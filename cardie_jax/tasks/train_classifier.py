"""Trains or fine-tunes a classifier, so that retraining can be compared with enhancing."""

import dataclasses
from pathlib import Path
from typing import Any

import pandas as pd

from cardie_jax.analysis.splits import TEST
from cardie_jax.experiments.settings import ClassifierSettings
from cardie_jax.files.hosts import continue_on_lead
from cardie_jax.files.writing import write_json, write_table
from cardie_jax.harness.presets import configure
from cardie_jax.harness.running import TaskWithResult
from cardie_jax.harness.settings import group
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.page import Page, Reported
from cardie_jax.report.training import classifier_page


@dataclasses.dataclass(repr=False)
class ClassifierResult(Reported):
    """A trained classifier. The tables and `summary` are the contents of the workdir's files."""

    table_names = "images", "skipped"

    model: Any
    """The best network by validation, in inference mode; it takes normalised images."""
    images: pd.DataFrame
    history: pd.DataFrame
    skipped: pd.DataFrame
    summary: dict[str, Any]

    def write(self, workdir: Workdir) -> list[str]:
        tested = self.images.loc[self.images["part"] == TEST, ["image", "label"]]
        write_table(workdir / "test.csv", tested)
        write_json(workdir / "summary.json", self.summary)
        return super().write(workdir)

    def report(self) -> Page:
        return classifier_page(self.summary, self.images, self.history, self.skipped)


@dataclasses.dataclass(init=False)
class ClassifierConfig(TaskWithResult[ClassifierResult]):
    """The settings of `train_classifier`."""

    writes = (
        "checkpoints",
        "tensorboard",
        "metrics.csv",
        "images.csv",
        "test.csv",
        "skipped.csv",
        "summary.json",
        "report.html",
    )
    shares_work = True

    experiment: ClassifierSettings = group(ClassifierSettings)

    def compute(self, workdir: Workdir | None) -> ClassifierResult:
        """Trains, or resumes the run in the `workdir`, and scores the held-out images."""
        (s := self.experiment).check_classifier()

        from cardie_jax.experiments.classifying import LabelledPhotos
        from cardie_jax.experiments.trainer import Trainer, earlier_record, run_folder

        trainer = Trainer(LabelledPhotos, s, earlier_record(workdir))
        split, photos = trainer.planner.split(s.fold), trainer.subject
        plan = trainer.planner.plan(split, s.resample, s.training.seed)
        trained = trainer.train(s, split, plan, run_folder(workdir))
        continue_on_lead()

        hits = photos.task.hits(trained.model, split.indices(split.scored))
        images = split.images.assign(label=photos.labels, repeats=plan.repeats, weight=plan.weight)
        images = images.join(hits.add_prefix("top1_"))
        summary: dict[str, Any] = {"format": "cardie-classifier", "version": 1}
        summary |= {"part": split.scored, "network": s.training.network}
        summary |= {"best_step": trained.best_step, "top1": hits.mean().to_dict()}
        return ClassifierResult(trained.model, images, trained.history, photos.skipped, summary)


def train_classifier(
    inputs: str | Path | None = None,
    *,
    preset: str = "train_classifier",
    workdir: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> ClassifierResult:
    """Fine-tunes a classifier on labelled photos.

    Args:
        inputs: The folder of photos.
        preset: The config to start from.
        workdir: Where to write the checkpoints, tables and report. The same call resumes there.
        overwrite: Whether to replace another config's results there.
        **settings: Any setting of the command, such as `labels`, `network` or `conditions`.
    """
    config = configure(preset, ClassifierConfig, {"inputs": inputs, **settings})
    return config.call(workdir, overwrite)
