"""What a sweep measured on each image, and the scores and paired changes that follow."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float

from cardie_jax.analysis.detection import Found, mean_average_precision, soft_f1
from cardie_jax.analysis.intervals import Estimate, mean_interval
from cardie_jax.imaging.operators.conditions import ORIGINAL
from cardie_jax.imaging.operators.enhancers import NONE

ROUTER, MEAN = "router", "mean"

CellScores: TypeAlias = dict[str, np.ndarray]
"""Arrays with a row for each image. All have `pixel_mean` and `pixel_std`, and without an enhancer
`features`. A classifier's have the true class's `rank` from 0 and its `probability`, and a
detector's the fields of `Found`."""


class Cell(NamedTuple):
    """One model on the images under one condition and one enhancer."""

    model: str
    condition: str
    enhancer: str


class Score(NamedTuple):
    """A metric in percent, with the independent values from which its intervals come."""

    value: float
    samples: Float[np.ndarray, " n"]

    def minus(self, other: "Score") -> Estimate:
        """The change from another score of the same images, with its paired interval."""
        change, differences = self.value - other.value, self.samples - other.samples
        mean, low, high = mean_interval(differences, np.arange(len(differences)))
        if low is None or high is None:
            return Estimate(change, None, None)
        return Estimate(change, change + low - mean, change + high - mean)


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every cell's record. `truths` has each image's class, or its `Objects`."""

    names: list[str]
    truths: list[Any]
    records: dict[Cell, CellScores]
    _scores: dict[Cell, dict[str, Score]] = dataclasses.field(default_factory=dict, repr=False)

    def with_records(self, records: dict[Cell, CellScores]) -> "Sweep":
        """The sweep with more cells. Those that it has already are not scored again."""
        known = {c: s for c, s in self._scores.items() if records.get(c) is self.records[c]}
        return Sweep(self.names, self.truths, records, known)

    def axis(self, field: str) -> list[str]:
        """The models, conditions or enhancers, in order."""
        return list(dict.fromkeys(getattr(cell, field) for cell in self.records))

    def found(self, cell: Cell) -> list[Found]:
        """A detector's findings in each image."""
        columns = (self.records[cell][field] for field in Found._fields)
        return [Found(*row) for row in zip(*columns, strict=True)]

    def rewards(self, cell: Cell) -> Float[np.ndarray, " n"]:
        """How well each image went, from 0 to 1: far less noisy than right or wrong."""
        if "probability" in self.records[cell]:
            return self.records[cell]["probability"]
        return np.array(list(map(soft_f1, self.truths, self.found(cell))))

    def scores(self, cell: Cell) -> dict[str, Score]:
        """A cell's metrics by name."""
        if cell not in self._scores:
            self._scores[cell] = self._score(cell)
        return self._scores[cell]

    def _score(self, cell: Cell) -> dict[str, Score]:
        if (rank := self.records[cell].get("rank")) is None:
            value, samples = mean_average_precision(self.truths, self.found(cell))
            return {"map": Score(100 * value, 100 * samples)}
        hits = {"top1": 100.0 * (rank < 1), "top5": 100.0 * (rank < 5)}
        hits["accuracy"] = (hits["top1"] + hits["top5"]) / 2
        return {metric: Score(float(values.mean()), values) for metric, values in hits.items()}

    def mean_score(self, cells: list[Cell], metric: str | None = None) -> Score:
        """A metric averaged over `cells`, image by image; by default top-1 or mAP."""
        metric = metric or next(iter(self.scores(cells[0])))
        values, samples = zip(*(self.scores(cell)[metric] for cell in cells), strict=True)
        return Score(float(np.mean(values)), np.mean(samples, axis=0))

    def results(self) -> pd.DataFrame:
        """The rows of results.csv."""
        return pd.DataFrame(
            cell._asdict()
            | {metric: score.value for metric, score in self.scores(cell).items()}
            | {name: 255 * float(record[name].mean()) for name in ("pixel_mean", "pixel_std")}
            | {"images": len(self.names)}
            for cell, record in self.records.items()
        )

    def changes(self) -> pd.DataFrame:
        """The rows of changes.csv. The condition `mean` is the average over all of them."""
        rows = [
            (
                *cell,
                varied,
                getattr(baseline, varied),
                metric,
                *self._change(cell, baseline, metric),
            )
            for cell, varied, baseline in self._comparisons()
            for metric in self.scores(next(iter(self.records)))
        ]
        columns = [*Cell._fields, "varied", "against", "metric", "change", "low", "high"]
        return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[-3:], float))

    def _comparisons(self) -> Iterator[tuple[Cell, str, Cell]]:
        """Each cell beside the one with no condition, with no enhancer, or of the first model."""
        means = dict.fromkeys(cell._replace(condition=MEAN) for cell in self.records)
        plain = Cell(self.axis("model")[0], ORIGINAL, NONE)
        for cell in [*self.records, *means]:
            for varied in Cell._fields if cell.enhancer == NONE else ["enhancer"]:
                if (baseline := cell._replace(**{varied: getattr(plain, varied)})) != cell:
                    yield cell, varied, baseline

    def _change(self, cell: Cell, baseline: Cell, metric: str) -> Estimate:
        def score(cell: Cell) -> Score:
            conditions = self.axis("condition") if cell.condition == MEAN else [cell.condition]
            return self.mean_score([cell._replace(condition=c) for c in conditions], metric)

        return score(cell).minus(score(baseline))
