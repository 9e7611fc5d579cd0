"""Trains or fine-tunes a classifier, so that retraining can be compared with enhancing."""

import dataclasses

from cardie_jax.analysis.splits import TEST
from cardie_jax.experiments.settings import ClassifierSettings
from cardie_jax.files.hosts import continue_on_lead
from cardie_jax.files.writing import write_json, write_table
from cardie_jax.harness.settings import group
from cardie_jax.harness.task import Task
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.page import write_page
from cardie_jax.report.training import classifier_page


@dataclasses.dataclass(init=False)
class ClassifierConfig(Task):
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

    def run(self, workdir: Workdir) -> list[str]:
        self.experiment.check()

        from cardie_jax.experiments.trainer import ClassifierTrainer

        trainer = ClassifierTrainer(self.experiment)
        split = trainer.planner.split(self.experiment.fold)
        plan = trainer.planner.plan(split, self.experiment.resample, self.experiment.training.seed)
        trained = trainer.train(split, plan, (workdir / "checkpoints").parent)
        continue_on_lead()

        hits = trainer.task.hits(trained.model, split.indices(split.scored))
        images = split.images.assign(label=trainer.labels, repeats=plan.repeats, weight=plan.weight)
        summary = {"format": "cardie-classifier", "version": 1, "part": split.scored}
        summary |= {"best_step": trained.best_step, "top1": hits.mean().to_dict()}
        write_table(workdir / "images.csv", images.join(hits.add_prefix("top1_")))
        write_table(workdir / "test.csv", images.loc[split.indices(TEST), ["image", "label"]])
        write_table(workdir / "skipped.csv", trainer.skipped)
        write_json(workdir / "summary.json", summary)
        page = classifier_page(
            self.experiment.training.network,
            images,
            hits,
            trained.history,
            trained.best_step,
            trainer.skipped,
        )
        return write_page(workdir / "report.html", page)
