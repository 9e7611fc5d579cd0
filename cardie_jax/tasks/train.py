"""Trains HDRNet or NAFNet on a resampled set, and reports on held-out scenes."""

import dataclasses

from cardie_jax.analysis.scores import score_clusters
from cardie_jax.experiments.settings import RestorerSettings
from cardie_jax.files.hosts import continue_on_lead
from cardie_jax.files.writing import write_json, write_table
from cardie_jax.harness.settings import group, path_field
from cardie_jax.harness.task import Task
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.page import write_page
from cardie_jax.report.training import training_page
from cardie_jax.report.training_pictures import comparison, examples


@dataclasses.dataclass(init=False)
class TrainConfig(Task):
    """The settings of `train_hdrnet` and `train_nafnet`."""

    shares_work = True
    writes = (
        "checkpoints",
        "tensorboard",
        "metrics.csv",
        "images.csv",
        "clusters.csv",
        "skipped.csv",
        "profile.json",
        "summary.json",
        "report.html",
    )

    experiment: RestorerSettings = group(RestorerSettings)

    resample: str = path_field("none")
    """none; cardie, operator, semantic or a CSV file of labels, to repeat that grouping's minority;
    random; or smooth or dro, to weight the clusters, as in smooth:0.5@operator."""
    fold: int = 0
    """Which of the folds is the test part, from 0."""

    def run(self, workdir: Workdir) -> list[str]:
        self.experiment.check([self.resample], self.fold)

        from cardie_jax.experiments.trainer import Trainer

        trainer = Trainer(self.experiment)
        split = trainer.planner.split(self.fold)
        plan = trainer.planner.plan(split, self.resample, self.experiment.training.seed)
        trained = trainer.train(
            split, plan, self.experiment.training.seed, (workdir / "checkpoints").parent
        )
        continue_on_lead()

        task, scored = (
            trainer.task(split, self.experiment.training.seed),
            split.indices(split.scored),
        )
        images = split.images.assign(repeats=plan.repeats, weight=plan.weight)
        images["input_psnr"] = task.score(None, scored)["psnr"]
        images = images.join(task.score(trained.model, scored))
        scores = score_clusters(images.loc[scored], split.profile.minority)
        summary = {"format": "cardie-training", "version": 1, "part": split.scored}
        summary |= {"best_step": trained.best_step, "input_psnr": images["input_psnr"].mean()}

        write_table(workdir / "images.csv", images)
        write_table(workdir / "clusters.csv", scores.clusters)
        write_table(workdir / "skipped.csv", trainer.skipped)
        write_json(workdir / "profile.json", split.profile.to_json())
        write_json(workdir / "summary.json", summary | scores.to_json())
        gallery = comparison(task, {"result": trained.model}, examples(images, split.scored))
        page = training_page(
            self.experiment.training.network,
            images,
            scores,
            trained.history,
            trained.best_step,
            gallery,
            trainer.skipped,
        )
        return write_page(workdir / "report.html", page)
