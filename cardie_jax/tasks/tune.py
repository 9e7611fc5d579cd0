"""Fits a look that helps a frozen classifier or detector, or trains only the network's norms."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cardie_jax.data.labelled_sets import open_labelled
from cardie_jax.enhancing.look import Look
from cardie_jax.errors import require
from cardie_jax.files.writing import write_json
from cardie_jax.harness.presets import configure
from cardie_jax.harness.running import TaskWithResult
from cardie_jax.harness.settings import group
from cardie_jax.harness.workdir import Workdir
from cardie_jax.robustness.results import SweepTables
from cardie_jax.robustness.settings import (
    Choice,
    OwnObjects,
    SweepSettings,
    TuneSettings,
    require_folds,
    split_choices,
)
from cardie_jax.tasks.adverse import SWEEP_FILES, AdverseResult, flattery, seen_scenes

if TYPE_CHECKING:
    from cardie_jax.robustness.networks import Network
    from cardie_jax.robustness.tuning import Tuning


class TuneResult(AdverseResult):
    """The cross-validated tables of `tune`, and its result.

    Attributes:
        look: The fitted look; None with adapt=norms.
        network: With adapt=norms, the adapted network, whose `module` is an NNX module.
        gain: The held-out change in top-1 or mAP, with its 95% interval.
        kept: Whether that showed a gain. If not, the look or the network changes nothing.
    """

    def __init__(self, tuning: Tuning, tables: SweepTables) -> None:
        super().__init__(tuning.sweep, tables)
        self.gain, self.kept = tuning.gain, tuning.kept
        fitted = tuning.remedy.product(tuning.parameters)
        self.look: Look | None = fitted if isinstance(fitted, Look) else None
        self.network: Network | None = None if self.look else fitted

    def write(self, workdir: Workdir) -> list[str]:
        if self.look:
            write_json(workdir / "look.json", self.look.to_json())
        if self.network:
            write_json(workdir / "norms.json", self.network.norms_json())
        return super().write(workdir)


@dataclasses.dataclass(init=False)
class TuneConfig(TaskWithResult[TuneResult]):
    """The settings of `tune`."""

    writes = ("look.json", "norms.json", *SWEEP_FILES)

    sweep: SweepSettings = group(SweepSettings)
    tune: TuneSettings = group(TuneSettings)

    def compute(self, workdir: Workdir | None, own: OwnObjects | None = None) -> TuneResult:
        """Tunes for the user's `own` functions. The workdir serves only as a cache."""
        self.tune.check_tuning()
        self.sweep.inference.check_protocol()
        require(
            not self.sweep.inference.batch_statistics,
            "With batch statistics a score depends on its batch: set batch_statistics=False.",
        )

        from cardie_jax.report.tuning import tuning_page
        from cardie_jax.robustness.grid import build_grid
        from cardie_jax.robustness.sweeping import run_sweep
        from cardie_jax.robustness.tuning import check_grid, cross_validate

        images = open_labelled(self.sweep.files)
        require_folds(self.tune.folds, len(images.names), "image")
        grid = check_grid(build_grid(self.sweep, images, own), self.tune)
        sweep, skipped = run_sweep(grid, images, self.sweep, workdir)
        require_folds(self.tune.folds, len(set(sweep.scenes)), "scene")
        tuning = cross_validate(grid, images, sweep, self.sweep, self.tune, workdir)
        tables = tuning.sweep.tables(grid.families, skipped)
        warning = flattery(seen_scenes(self.sweep.models, grid, images, sweep))
        return TuneResult(tuning, tables).drawn_by(
            lambda: dataclasses.replace(tuning_page(tuning, tables, grid, images), preface=warning)
        )


def tune(
    inputs: str | Path | None = None,
    *,
    models: Choice = None,
    conditions: Choice = None,
    enhancers: Choice = None,
    preset: str = "tune",
    workdir: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> TuneResult:
    """Fits a look to the first of `models`. It takes the arguments of `adverse`.

    A JAX function or an ONNX file is differentiated, and any other model is only called. Further
    models and any `enhancers` are scored beside the look.
    """
    named, own = split_choices(models=models, conditions=conditions, enhancers=enhancers)
    config = configure(preset, TuneConfig, {"inputs": inputs, **named, **settings})
    return config.call(workdir, overwrite, own=own)
