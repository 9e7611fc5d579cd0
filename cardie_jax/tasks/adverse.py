"""What bad light and weather cost a classifier or detector, and which enhancer wins it back."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import pandas as pd

from cardie_jax.enhancing.router import Router
from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import as_path
from cardie_jax.files.tables import read_table
from cardie_jax.files.writing import write_table
from cardie_jax.harness.presets import configure
from cardie_jax.harness.settings import group, items, path_field
from cardie_jax.harness.task import Task
from cardie_jax.harness.workdir import Workdir, optional_workdir
from cardie_jax.report.adverse import adverse_page
from cardie_jax.report.page import write_page
from cardie_jax.robustness.results import ROUTER, Cell, Sweep
from cardie_jax.robustness.settings import SweepSettings

if TYPE_CHECKING:
    from cardie_jax.robustness.grid import Functions, Grid

Choice: TypeAlias = str | Iterable[str] | Mapping[str, Callable | None] | None
"""Names, or functions by name. In a mapping, None stands for the built-in of that name."""


class AdverseResult(NamedTuple):
    """The tables of a sweep, and what it measured on each image."""

    results: pd.DataFrame
    changes: pd.DataFrame
    skipped: pd.DataFrame
    sweep: Sweep

    @classmethod
    def of(cls, sweep: Sweep, grid: "Grid", skipped: pd.DataFrame) -> "AdverseResult":
        """Scores a finished sweep."""
        results = sweep.results()
        results.insert(1, "family", [grid.models[name].family for name in results["model"]])
        return cls(results, sweep.changes(), skipped, sweep)

    def write(self, workdir: Workdir) -> None:
        """Writes the tables."""
        for name in "results", "changes", "skipped":
            write_table(workdir / f"{name}.csv", getattr(self, name))


@dataclasses.dataclass(init=False)
class AdverseConfig(Task):
    """The settings of `adverse`."""

    writes = ("results.csv", "changes.csv", "skipped.csv", "report.html")
    shares_work = True

    sweep: SweepSettings = group(SweepSettings)

    router: str = path_field()
    """The router.json of route, to score as one more enhancer."""
    compare: str = path_field(affects_results=False)
    """Workdirs of other sweeps, such as a detector's, whose models join the report's plots."""

    def run(self, workdir: Workdir) -> list[str]:
        return self.study(workdir)[1]

    def study(
        self, workdir: Workdir | None, own: Mapping[str, "Functions"] | None = None
    ) -> tuple[AdverseResult, list[str]]:
        """Runs the sweep with the user's `own` functions. With a workdir, it writes the report."""
        self.sweep.inference.check_protocol()
        router = Router.load(as_path(self.router)) if self.router else None
        others = [_read_results(folder) for folder in items(self.compare)]

        from cardie_jax.data.labelled_sets import open_labelled
        from cardie_jax.report.adverse_pictures import examples
        from cardie_jax.robustness import sweeping, treatments
        from cardie_jax.robustness.grid import build_grid

        images = open_labelled(self.sweep.files)
        grid = build_grid(self.sweep, images, own)
        if router:
            grid.enhancers[ROUTER] = treatments.routed(router)
        sweep, skipped = sweeping.run_sweep(grid, images, self.sweep, workdir)
        result = AdverseResult.of(sweep, grid, skipped)
        if workdir is None:
            return result, []
        result.write(workdir)
        page = adverse_page(*result[:3], examples(grid, images, sweep), others)
        page = dataclasses.replace(page, preface=self.sweep.inference.caveat)
        return result, write_page(workdir / "report.html", page)


def _read_results(folder: str) -> pd.DataFrame:
    """What the plots of changes need of another sweep's results."""
    path = as_path(folder) / "results.csv"
    require(path.is_file(), f"There is no {path}: compare with the workdir of a finished sweep.")
    table = read_table(path)
    metric = table.find("accuracy", "map")
    if metric is None:
        raise UserError(f"{path} has no column accuracy or map: compare with adverse's workdir.")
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

    Your functions take a batch (batch, side, side, 3), and need not be written in JAX. A condition
    or enhancer with a `mask` argument is told where a letterbox's picture lies.

    Args:
        inputs: The folder of images.
        models: From float32 in [0, 1] to logits, or to a tuple of boxes (batch, n, 4) as corners in
            pixels and their scores (batch, n, classes).
        conditions: From float32 in [0, 1] to images.
        enhancers: From uint8 to images.
        preset: The config to start from.
        workdir: Where to write the tables and the report.
        overwrite: Whether to replace another config's results there.
        **settings: Any setting of the command, such as `labels`, `dataset` or `size`.
    """
    own = {}
    for setting, choice in {
        "models": models,
        "conditions": conditions,
        "enhancers": enhancers,
    }.items():
        settings[setting], own[setting] = _names_and_functions(setting, choice)
    config = configure(preset, AdverseConfig, {"inputs": inputs, **settings})
    with optional_workdir(workdir, config, overwrite) as folder:
        return config.study(folder, own)[0]


def _names_and_functions(setting: str, choice: Choice) -> tuple[Any, dict[str, Callable]]:
    require(not callable(choice), f"Give the function a name: {setting}={{'mine': function}}.")
    if isinstance(choice, Mapping):
        functions = {name: function for name, function in choice.items() if function is not None}
        return [name for name in choice if name not in functions], functions
    return (choice if choice is None or isinstance(choice, str | Path) else list(choice)), {}
