"""Measures what bad light and weather cost a classifier or detector, and which enhancer helps."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from cardie_jax.data.labelled_sets import LabelledSet, open_labelled
from cardie_jax.enhancing.router import Router
from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import as_path
from cardie_jax.files.tables import read_table
from cardie_jax.harness.presets import configure
from cardie_jax.harness.running import TaskWithResult
from cardie_jax.harness.settings import group, items, path_field
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.adverse import adverse_page
from cardie_jax.report.adverse_pictures import sweep_examples
from cardie_jax.report.page import Page, Reported
from cardie_jax.robustness.results import ROUTER, Cell, Sweep, SweepTables
from cardie_jax.robustness.settings import Choice, OwnObjects, SweepSettings, split_choices
from cardie_jax.wording import count

if TYPE_CHECKING:
    from cardie_jax.robustness.grid import Grid

SWEEP_FILES = (*(f"{name}.csv" for name in SweepTables._fields), "report.html")


class AdverseResult(Reported):
    """The tables of a sweep, under the names of their files, and its records of each image."""

    table_names: ClassVar[tuple[str, ...]] = SweepTables._fields

    def __init__(self, sweep: Sweep, tables: SweepTables) -> None:
        self.results, self.changes, self.clusters, self.images, self.skipped = tables
        self.sweep = sweep


@dataclasses.dataclass(init=False)
class AdverseConfig(TaskWithResult[AdverseResult]):
    """The settings of `adverse`."""

    writes = SWEEP_FILES
    shares_work = True

    sweep: SweepSettings = group(SweepSettings)

    router: str = path_field()
    """The router.json of route, to score as one more enhancer."""
    compare: str = path_field(affects_results=False)
    """Workdirs of other sweeps, such as a detector's, whose models join the report's plots."""

    def compute(self, workdir: Workdir | None, own: OwnObjects | None = None) -> AdverseResult:
        """Runs the sweep with the user's `own` functions. The workdir serves only as a cache."""
        self.sweep.inference.check_protocol()
        router = Router.load(as_path(self.router)) if self.router else None
        others = [_read_results(folder) for folder in items(self.compare)]

        from cardie_jax.enhancing.operators import load_operator
        from cardie_jax.robustness.grid import build_grid
        from cardie_jax.robustness.sweeping import run_sweep

        images = open_labelled(self.sweep.files)
        grid = build_grid(self.sweep, images, own)
        if router:
            grid.enhancers[ROUTER] = load_operator(router)
        whole, skipped = run_sweep(grid, images, self.sweep, workdir)
        seen = seen_scenes(f"{self.sweep.models},{self.router}", grid, images, whole)
        apart, warning = 0 < seen.sum() < len(seen), flattery(seen)
        if apart:
            warning += (
                f" The findings and tables are of the other {(~seen).sum():,}; "
                "the report shows both."
            )
        sweep = whole.subset(~seen) if apart else whole
        tables = sweep.tables(grid.families, skipped)

        def draw() -> Page:
            trained = whole.subset(seen).tables(grid.families, skipped) if apart else None
            shown = sweep_examples(grid, images, sweep)
            page = adverse_page(tables, shown, grid.guessing(sweep), others, trained)
            preface = f"{warning} {self.sweep.inference.caveat}".strip()
            return dataclasses.replace(page, preface=preface)

        return AdverseResult(sweep, tables).drawn_by(draw)


def seen_scenes(models: str, grid: Grid, images: LabelledSet, sweep: Sweep) -> np.ndarray:
    """Which images show a scene that one of `models`, or an enhancer of `grid`, was fitted on."""
    from cardie_jax.data.trained_on import trained_on

    entries = items(models) + [str(e) for e in grid.entries.values() if isinstance(e, str | Path)]
    runs = [as_path(e).parent if e.endswith(".json") else e for e in entries]
    names = {name for run in runs for name in trained_on(run, images.folder, sweep.names)}
    return np.isin(sweep.scenes, sweep.scenes[sweep.images["image"].isin(names)])


def flattery(seen: np.ndarray) -> str:
    """A warning that the scores include `seen_scenes`; empty if there are none."""
    which = "all these scenes" if seen.all() else f"the scenes of {count(seen.sum(), 'image')}"
    return f"A model or enhancer was fitted on {which}, which flatters it." if seen.any() else ""


def _read_results(folder: str) -> pd.DataFrame:
    """The columns of another sweep's results that the plots of changes need."""
    path = as_path(folder) / "results.csv"
    require(path.is_file(), f"There is no {path}: compare with the workdir of a finished sweep.")
    table = read_table(path)
    metric = table.find("top1", "map")
    if metric is None:
        raise UserError(f"{path} has no column top1 or map: compare with adverse's workdir.")
    results = table.cells[[table.column(title) for title in ("family", *Cell._fields)]]
    results = results.assign(**{metric: table.numbers(metric)})
    for column in results:
        table.refuse(column, results[column].isna() | (results[column] == ""), "is missing")
    return results


def adverse(
    inputs: str | Path | None = None,
    *,
    models: Choice = None,
    conditions: Choice = None,
    enhancers: Choice = None,
    preset: str = "adverse",
    workdir: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> AdverseResult:
    """Scores models under each condition and enhancer. Files are written only to a `workdir`.

    Your functions take a batch (batch, h, w, 3), and need not be written in JAX. A condition or
    enhancer with a `mask` argument is told where a letterbox's picture lies.

    Args:
        inputs: The folder of images.
        models: From float32 in [0, 1] to logits, or to a tuple of boxes (batch, n, 4) as corners in
            pixels and their scores (batch, n, classes).
        conditions: From float32 in [0, 1] to images.
        enhancers: From uint8 to images, or any other operator, such as a look or a network.
        preset: The config to start from.
        workdir: Where to write the tables and the report.
        overwrite: Whether to replace another config's results there.
        **settings: Any setting of the command, such as `labels`, `dataset` or `size`.
    """
    named, own = split_choices(models=models, conditions=conditions, enhancers=enhancers)
    config = configure(preset, AdverseConfig, {"inputs": inputs, **named, **settings})
    return config.call(workdir, overwrite, own=own)
