"""Trains a network from images to images on a resampled set, and reports on held-out scenes."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cardie_jax.analysis.scores import score_clusters
from cardie_jax.auditing.profile import Profile
from cardie_jax.errors import require, require_choice
from cardie_jax.experiments.planning import Split
from cardie_jax.experiments.settings import AUTO, RestorerSettings, default_preset
from cardie_jax.files.hosts import continue_on_lead
from cardie_jax.files.writing import write_json
from cardie_jax.harness.presets import configure
from cardie_jax.harness.running import TaskWithResult
from cardie_jax.harness.settings import group, path_field
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.page import Page, Reported
from cardie_jax.report.training import training_page
from cardie_jax.report.training_pictures import training_galleries

if TYPE_CHECKING:
    from cardie_jax.analysis.resampling import Plan
    from cardie_jax.experiments.restoring import PhotosToRestore
    from cardie_jax.training.known_light import KnownLight
    from cardie_jax.training.loop import Trained


@dataclasses.dataclass(repr=False)
class TrainResult(Reported):
    """A finished training. The tables and `summary` are the contents of the workdir's files."""

    table_names = "images", "clusters", "skipped"

    model: Any
    """The best network by validation, in inference mode."""
    images: pd.DataFrame
    clusters: pd.DataFrame
    history: pd.DataFrame
    """The rows of metrics.csv."""
    skipped: pd.DataFrame
    summary: dict[str, Any]
    _profile: Profile
    _light: KnownLight | None

    def write(self, workdir: Workdir) -> list[str]:
        write_json(workdir / "profile.json", self._profile.to_json())
        if self._light:
            write_json(workdir / "light.json", self._light.to_json())
        write_json(workdir / "summary.json", self.summary)
        return super().write(workdir)


@dataclasses.dataclass(init=False)
class TrainConfig(TaskWithResult[TrainResult]):
    """The settings of `train_hdrnet`, `train_nafnet` and `train_network`."""

    shares_work = True
    writes = (
        "checkpoints",
        "tensorboard",
        "metrics.csv",
        "images.csv",
        "clusters.csv",
        "skipped.csv",
        "profile.json",
        "light.json",
        "summary.json",
        "report.html",
    )

    experiment: RestorerSettings = group(RestorerSettings)

    resample: str = path_field("none")
    """none; relight, to show each scene under other pairs' light; cardie, operator, semantic or a
    CSV file of labels, to repeat that grouping's minority; random; or smooth or dro, to weight the
    clusters, as in smooth:0.5@operator. For train_tone also auto."""
    fold: int = 0
    """Which of the folds is the test part, from 0."""

    def compute(self, workdir: Workdir | None) -> TrainResult:
        """Trains, or resumes the run in the `workdir`, and scores the held-out images."""
        self.experiment.check([self.resample], self.fold)

        from cardie_jax.experiments.restoring import PhotosToRestore
        from cardie_jax.experiments.trainer import Trainer, earlier_record, run_folder
        from cardie_jax.models.restoration.restorers import network_name

        trainer = Trainer(PhotosToRestore, self.experiment, earlier_record(workdir))
        split = trainer.planner.split(self.fold)
        plan = trainer.planner.plan(split, self.resample, self.experiment.training.seed)
        trained = trainer.train(self.experiment, split, plan, run_folder(workdir))
        choice = {"network": network_name(self.experiment.training.network)}
        choice["resample"] = self.resample
        return self._conclude(trainer.subject, split, plan, trained, choice)

    def _conclude(
        self,
        subject: PhotosToRestore,
        split: Split,
        plan: Plan,
        trained: Trained,
        choice: dict[str, Any],
    ) -> TrainResult:
        continue_on_lead()
        task = subject.task(split, self.experiment.training.seed)
        scored = split.indices(split.scored)
        images = split.images.assign(repeats=plan.repeats, weight=plan.weight)
        images["input_psnr"] = task.score(None, scored)["psnr"]
        images = images.join(task.score(trained.model, scored))
        light, novelty = subject.known_light(split)
        images["unlike_training"] = novelty > 1
        scores = score_clusters(images.loc[scored], split.profile.minority)
        summary = {"format": "cardie-training", "version": 1, "part": split.scored, **choice}
        summary |= {"best_step": trained.best_step, "input_psnr": images["input_psnr"].mean()}
        summary |= {"worse_images": int(np.sum(images["psnr"] < images["input_psnr"]))}
        summary |= scores.to_json()

        def draw() -> Page:
            galleries = training_galleries(task, trained.model, images.loc[scored])
            return training_page(
                summary, images, scores, trained.history, galleries, subject.skipped
            )

        tables = images, scores.clusters, trained.history, subject.skipped
        return TrainResult(trained.model, *tables, summary, split.profile, light).drawn_by(draw)


@dataclasses.dataclass(init=False)
class ToneConfig(TrainConfig):
    """The settings of `train_tone`, in which `network` and `resample` may be auto."""

    def compute(self, workdir: Workdir | None) -> TrainResult:
        s = self.experiment
        s.check([] if self.resample == AUTO else [self.resample], self.fold)
        networks = AUTO, "curves", "curves_denoise", "hdrnet_tiny"
        require_choice("network", s.training.network, networks)
        require(
            not (s.training.init or s.training.layers),
            "train_tone compares networks from scratch: for init or layers, use train_network.",
        )

        from cardie_jax.experiments.restoring import PhotosToRestore
        from cardie_jax.experiments.tone_search import ToneSearch
        from cardie_jax.experiments.trainer import Trainer, earlier_record, run_folder

        earlier = earlier_record(workdir)
        trainer = Trainer(PhotosToRestore, s.replace(network="curves"), earlier)
        split = trainer.planner.split(self.fold)
        search = ToneSearch(trainer, s, split)
        notes, start = (earlier.notes, None) if earlier else search.choose(self.resample)
        settings, plan = search.prepare(notes["recipe"])
        folder = run_folder(workdir)
        trained = trainer.train(settings, split, plan, folder, start=start, notes=notes)
        choice = {name: notes[name] for name in ("network", "resample", "trials")}
        return self._conclude(trainer.subject, split, plan, trained, choice)


def train(
    inputs: str | Path | None = None,
    *,
    preset: str = "",
    workdir: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> TrainResult:
    """Trains a network on pairs or, without `targets`, to denoise clean photos.

    Args:
        inputs: The folder of input images.
        preset: The config to start from. By default it suits the `network`: `train_tone` without
            one, `train_hdrnet_small` for HDRNet, and `train_network` for your own.
        workdir: Where to write the checkpoints, tables and report. The same call resumes there.
        overwrite: Whether to replace another config's results there.
        **settings: Any setting of the command. `network` may be an NNX module or its class, and
            `loss` a function from outputs and targets to a value for each image.
    """
    preset = preset or default_preset(settings, "train_tone", "train_hdrnet_small", "train_network")
    config = configure(preset, TrainConfig, {"inputs": inputs, **settings})
    return config.call(workdir, overwrite)
