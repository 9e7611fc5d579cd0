"""Scores and compares methods on one set of photos, overall and by cluster of the inputs."""

import dataclasses
from pathlib import Path
from typing import Any

from cardie_jax.auditing.profile import Profile, ProfileSettings
from cardie_jax.data.source import PairSettings, Source
from cardie_jax.errors import require, require_choice
from cardie_jax.evaluation.methods import open_methods
from cardie_jax.evaluation.metrics import MATCHED, METRICS, Scorer
from cardie_jax.evaluation.scoring import score_methods
from cardie_jax.evaluation.tables import Comparison
from cardie_jax.files.mirror import local_weights
from cardie_jax.files.parallel import refuse_skipped
from cardie_jax.files.paths import as_path
from cardie_jax.harness.presets import configure
from cardie_jax.harness.running import TaskWithResult
from cardie_jax.harness.settings import group, items, path_field
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.evaluation import EvaluationResult


@dataclasses.dataclass(init=False)
class EvaluateConfig(TaskWithResult[EvaluationResult]):
    """The settings of `evaluate`."""

    writes = (
        "results.csv",
        "changes.csv",
        "images.csv",
        "clusters.csv",
        "skipped.csv",
        "table.tex",
        "table.md",
        "summary.json",
        "report.html",
    )

    files: PairSettings = group(PairSettings)
    clustering: ProfileSettings = group(ProfileSettings)

    outputs: Any = path_field()
    """The methods, with commas between and perhaps as name=entry: folders of results, workdirs
    of enhance, or operators such as a training workdir or an .onnx file."""
    metrics: str = "psnr,ssim"
    """Any of psnr, ssim, psnr_y, ssim_y, ssim_3d, delta_e, lpips, lpips_vgg, psnr_matched, and
    niqe, which needs no targets. The first one ranks the methods."""
    border: int = 0
    """The pixels to crop from each side before scoring."""
    suffix: str = ""
    """The ending that marks the results, such as _fake, where a folder has several for an image."""
    network: Any = ""
    """Your own network, as file.py:Name, if a training workdir among the outputs used one."""
    weights: str = path_field()
    """A folder with the weights of LPIPS and NIQE; by default they are downloaded."""
    profile: str = path_field()
    """The training set's profile.json, for its clusters and minority; by default the inputs'."""

    def compute(self, workdir: Workdir | None) -> EvaluationResult:
        """Scores the methods."""
        metrics = self._checked_metrics()
        saved = Profile.load(as_path(self.profile)) if self.profile else None
        source = Source(self.files)
        methods = open_methods(
            self.outputs, source, network=self.network, suffixes=items(self.suffix)
        )
        refuse_skipped(source.skipped, self.files.strict)
        computed = dict.fromkeys([*metrics, *[MATCHED] * ("psnr" in metrics)])
        scorer = Scorer(list(computed), local_weights(self.weights))
        scored = score_methods(source, methods, scorer, self.border, self.clustering, saved)
        comparison = Comparison(scored.images, scored.scores, {m.name: m.files for m in methods})
        skipped = source.skipped_table()
        return EvaluationResult(comparison, metrics, self.border, scored.examples, skipped)

    def _checked_metrics(self) -> list[str]:
        require(self.files.inputs, "inputs is not set: give the folder of the inputs.")
        require(self.border >= 0, "border cannot be negative: use 0 to score every pixel.")
        self.clustering.check_profile(paired=bool(self.files.targets))
        metrics = list(dict.fromkeys(items(self.metrics))) or [""]
        for name in metrics:
            require_choice("metrics", name, METRICS)
            require(
                self.files.targets or not METRICS[name].needs_targets,
                f"{name} needs targets: give their folder, or score without them by metrics=niqe.",
            )
        return metrics


def evaluate(
    inputs: str | Path,
    *,
    outputs: Any,
    preset: str = "evaluate",
    workdir: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> EvaluationResult:
    """Scores and compares methods. Files are written only if `workdir` is given.

    Args:
        inputs: The folder of images that the methods start from.
        outputs: A method, a list of methods, or a mapping from names to methods. Each is a folder
            of results or an operator: a name, a file, a workdir, a network or a function.
        preset: The config to start from.
        workdir: Where to write the tables and the report.
        overwrite: Whether to replace another config's results there.
        **settings: Any setting of the command, such as `targets`, `metrics` or `border`.
    """
    config = configure(preset, EvaluateConfig, {"inputs": inputs, "outputs": outputs, **settings})
    return config.call(workdir, overwrite)
