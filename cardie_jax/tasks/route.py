"""Learns which enhancer to use on which image."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cardie_jax.data.labelled_sets import open_labelled
from cardie_jax.enhancing.router import Router
from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import as_path
from cardie_jax.files.writing import write_json
from cardie_jax.harness.presets import configure
from cardie_jax.harness.running import TaskWithResult
from cardie_jax.harness.settings import group, items
from cardie_jax.harness.workdir import Workdir
from cardie_jax.imaging.operators.enhancers import ENHANCERS
from cardie_jax.report.routing import routing_page
from cardie_jax.robustness.results import NONE, ORIGINAL, ROUTER, SweepTables
from cardie_jax.robustness.router_fitting import BEST, Routing, learn_routing
from cardie_jax.robustness.settings import (
    Choice,
    OwnObjects,
    SweepSettings,
    require_folds,
    split_choices,
)
from cardie_jax.tasks.adverse import SWEEP_FILES, AdverseResult, flattery, seen_scenes


class RouteResult(AdverseResult):
    """The cross-validated tables of `route`, the `router`, and each image's held-out `choices`."""

    table_names = (*AdverseResult.table_names, "choices")

    def __init__(self, routing: Routing, tables: SweepTables) -> None:
        super().__init__(routing.sweep, tables)
        self.router, self.choices = routing.router, routing.choices

    def write(self, workdir: Workdir) -> list[str]:
        write_json(workdir / "router.json", self.router.to_json())
        return super().write(workdir)


@dataclasses.dataclass(init=False)
class RouteConfig(TaskWithResult[RouteResult]):
    """The settings of `route`."""

    writes = ("router.json", "choices.csv", *SWEEP_FILES)
    shares_work = True

    sweep: SweepSettings = group(SweepSettings)

    leaves: int = 6
    """The most rules that the router may have."""
    folds: int = 5
    """The router is scored on each of this many parts of the scenes, fitted on the others."""
    clean_weight: float = 4.0
    """How much an original image counts beside a degraded one. A weight equal to the number of
    conditions stands for a camera that has good light half of the time."""
    unseen: str = ""
    """More conditions to score the router on but not to fit it on, such as dark:0.5,fog:2."""

    def compute(self, workdir: Workdir | None, own: OwnObjects | None = None) -> RouteResult:
        """Fits a router with the user's `own` functions. The workdir serves only as a cache."""
        self._check((own or {}).get("enhancers"))

        from cardie_jax.robustness.grid import build_grid
        from cardie_jax.robustness.sweeping import run_sweep

        images, unseen = open_labelled(self.sweep.files), items(self.unseen)
        require_folds(self.folds, len(images.names), "image")
        every = self.sweep.replace(conditions=f"{self.sweep.conditions},{self.unseen}")
        grid = build_grid(every, images, own)
        for name in {ROUTER, BEST} & grid.enhancers.keys():
            raise UserError(f"The name {name!r} is taken: give that enhancer another.")
        sweep, skipped = run_sweep(grid, images, self.sweep, workdir)
        require_folds(self.folds, len(set(sweep.scenes)), "scene")
        fitted = [condition for condition in grid.conditions if condition not in unseen]
        options = {"leaves": self.leaves, "folds": self.folds, "seed": self.sweep.seed}
        routing = learn_routing(sweep, fitted, clean_weight=self.clean_weight, **options)
        routing = routing._replace(router=_with_entries(routing.router, grid.entries))
        tables = routing.sweep.tables(grid.families, skipped)
        warning = flattery(seen_scenes(self.sweep.models, grid, images, sweep))
        return RouteResult(routing, tables).drawn_by(
            lambda: dataclasses.replace(
                routing_page(routing, fitted, tables, grid.guessing(sweep)), preface=warning
            )
        )

    def _check(self, own_enhancers: Any) -> None:
        self.sweep.inference.check_protocol()
        require(self.leaves > 0, "leaves must be 1 or more.")
        require(0 < self.clean_weight < math.inf, "clean_weight must be above 0.")
        require(
            own_enhancers or set(items(self.sweep.enhancers)) - {NONE},
            "A router needs enhancers: name some.",
        )
        require(
            not self.sweep.inference.batch_statistics,
            "With batch_statistics an image's score depends on its batch: unset it to route.",
        )
        fitted = {ORIGINAL, *items(self.sweep.conditions)}
        for name in items(self.unseen):
            require(name not in fitted, f"The router is fitted on {name}: take it out of unseen.")


def _with_entries(router: Router, entries: Mapping[str, Any]) -> Router:
    """The router, told where its enhancers come from unless they are classical."""
    from cardie_jax.enhancing.operators import is_built_in

    def absolute(entry: Any) -> Any:
        return (
            entry if callable(entry) or is_built_in(str(entry)) else str(as_path(entry).resolve())
        )

    others = {name: absolute(entries[name]) for name in router.options if name != NONE}
    others = {name: e for name, e in others.items() if not (name in ENHANCERS and e == name)}
    return dataclasses.replace(router, others=others)


def route(
    inputs: str | Path | None = None,
    *,
    models: Choice = None,
    conditions: Choice = None,
    enhancers: Choice = None,
    preset: str = "route",
    workdir: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> RouteResult:
    """Learns which enhancer to give each image. It takes the arguments of `adverse`."""
    named, own = split_choices(models=models, conditions=conditions, enhancers=enhancers)
    config = configure(preset, RouteConfig, {"inputs": inputs, **named, **settings})
    return config.call(workdir, overwrite, own=own)
