"""Learns which enhancer to use on which image."""

import dataclasses
import math

from cardie_jax.errors import require
from cardie_jax.files.writing import write_json, write_table
from cardie_jax.harness.settings import group, items
from cardie_jax.harness.task import Task
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.page import write_page
from cardie_jax.report.routing import routing_page
from cardie_jax.robustness.results import NONE, ORIGINAL
from cardie_jax.robustness.router_fitting import learn_routing
from cardie_jax.robustness.settings import SweepSettings
from cardie_jax.tasks.adverse import AdverseResult
from cardie_jax.wording import count


@dataclasses.dataclass(init=False)
class RouteConfig(Task):
    """The settings of `route`."""

    writes = (
        "router.json",
        "results.csv",
        "changes.csv",
        "choices.csv",
        "skipped.csv",
        "report.html",
    )
    shares_work = True

    sweep: SweepSettings = group(SweepSettings)

    leaves: int = 6
    """The most rules that the router may have."""
    folds: int = 5
    """The router is scored on each of this many parts of the images, fitted on the others."""
    clean_weight: float = 4.0
    """How much an original image counts beside a degraded one. With four conditions, 4 stands for
    a camera that has good light half of the time."""
    unseen: str = ""
    """More conditions to score the router on but not to fit it on, such as dark:0.5,fog:2."""

    def run(self, workdir: Workdir) -> list[str]:
        self._check()

        from cardie_jax.data.labelled_sets import open_labelled
        from cardie_jax.robustness.grid import build_grid
        from cardie_jax.robustness.sweeping import run_sweep

        images, unseen = open_labelled(self.sweep.files), items(self.unseen)
        require(
            len(images.names) >= self.folds,
            f"{count(len(images.names), 'image')} cannot fill {self.folds} folds: "
            "give more images, or lower folds.",
        )
        every = self.sweep.replace(conditions=f"{self.sweep.conditions},{self.unseen}")
        grid = build_grid(every, images)
        sweep, skipped = run_sweep(grid, images, self.sweep, workdir)
        fitted = [condition for condition in grid.conditions if condition not in unseen]
        routing = learn_routing(
            sweep, fitted, leaves=self.leaves, folds=self.folds, clean_weight=self.clean_weight
        )
        result = AdverseResult.of(routing.sweep, grid, skipped)
        result.write(workdir)
        write_table(workdir / "choices.csv", routing.choices)
        write_json(workdir / "router.json", routing.router.to_json())
        return write_page(workdir / "report.html", routing_page(routing, fitted, *result[:3]))

    def _check(self) -> None:
        self.sweep.inference.check_protocol()
        require(self.leaves > 0, "leaves must be 1 or more.")
        require(0 < self.clean_weight < math.inf, "clean_weight must be above 0.")
        require(self.folds >= 2, "folds must be 2 or more.")
        require(set(items(self.sweep.enhancers)) - {NONE}, "A router needs enhancers: name some.")
        require(
            not self.sweep.inference.batch_statistics,
            "With batch_statistics an image's score depends on its batch: unset it to route.",
        )
        fitted = {ORIGINAL, *items(self.sweep.conditions)}
        for name in items(self.unseen):
            require(name not in fitted, f"The router is fitted on {name}: take it out of unseen.")
