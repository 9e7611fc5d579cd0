"""A sweep's records of each image, and the scores and paired changes that follow from them."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from cardie_jax.analysis.detection import Found, Matches, soft_f1
from cardie_jax.analysis.intervals import Estimate, mean_interval
from cardie_jax.analysis.scenes import scene_folds
from cardie_jax.imaging.operators.conditions import ORIGINAL
from cardie_jax.imaging.operators.enhancers import NONE

ROUTER, MEAN = "router", "mean"
SMALLEST_CLUSTER = 10
"""A cluster with fewer images is too noisy for a finding or a decision."""
_JACKKNIFE_GROUPS = 20
_USELESS_MAP, _USELESS_TOP1 = 1, 5
"""Wrong labels reach these percentages by luck, or because neighbouring classes look alike."""

type CellScores = dict[str, np.ndarray]
"""Arrays with a row for each image. All have `pixel_mean` and `pixel_std`, and without an enhancer
`features`. A classifier's have the true class's `rank` from 0 and its `probability`, and a
detector's the fields of `Found`."""


class Cell(NamedTuple):
    """One model on the images under one condition and one enhancer."""

    model: str
    condition: str
    enhancer: str


class SweepTables(NamedTuple):
    """The tables that every sweep writes, under the names of their files."""

    results: pd.DataFrame
    changes: pd.DataFrame
    clusters: pd.DataFrame
    images: pd.DataFrame
    skipped: pd.DataFrame


class Score(NamedTuple):
    """A metric in percent, with the values from which its intervals come.

    Samples of different `groups` are independent. For accuracy they are the images and their
    scenes. mAP is no mean over images, so its samples are jackknife pseudo-values.
    """

    value: float
    samples: Float[np.ndarray, " n"]
    groups: Int[np.ndarray, " n"]

    def minus(self, other: Score, comparisons: int = 1) -> Estimate:
        """The change from another score of the same images, with its paired interval."""
        change, differences = self.value - other.value, self.samples - other.samples
        mean, low, high = mean_interval(differences, self.groups, comparisons)
        if low is None or high is None:
            return Estimate(change, None, None)
        return Estimate(change, change + low - mean, change + high - mean)


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every cell's record.

    Attributes:
        images: Each image's name, scene and cluster, under `image`, `scene` and `cluster`.
        truths: Each image's class, or its `Objects`.
        records: The arrays of each cell, with a row for each image.
    """

    images: pd.DataFrame
    truths: list[Any]
    records: dict[Cell, CellScores]
    _scores: dict[Cell, dict[str, Score]] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def names(self) -> list[str]:
        """The images, in order."""
        return self.images["image"].tolist()

    @property
    def scenes(self) -> Int[np.ndarray, " n"]:
        """Each image's scene."""
        return self.images["scene"].to_numpy()

    def with_records(self, records: dict[Cell, CellScores]) -> Sweep:
        """The sweep with more cells. The cells that it has already are not scored again."""
        known = {c: s for c, s in self._scores.items() if records.get(c) is self.records[c]}
        return Sweep(self.images, self.truths, records, known)

    def subset(self, chosen: Bool[np.ndarray, " n"]) -> Sweep:
        """The sweep of only the `chosen` images."""
        truths = [self.truths[index] for index in np.flatnonzero(chosen)]
        records = {c: {f: v[chosen] for f, v in rows.items()} for c, rows in self.records.items()}
        return Sweep(self.images[chosen].reset_index(drop=True), truths, records)

    def axis(self, field: str) -> list[str]:
        """The models, conditions or enhancers, in order."""
        return list(dict.fromkeys(getattr(cell, field) for cell in self.records))

    def found(self, cell: Cell) -> list[Found]:
        """A detector's findings in each image."""
        columns = (self.records[cell][field] for field in Found._fields)
        return [Found(*row) for row in zip(*columns, strict=True)]

    def rewards(self, cell: Cell) -> Float[np.ndarray, " n"]:
        """Each image's probability of the true class, or soft F1: less noisy than hits."""
        if "probability" in self.records[cell]:
            return self.records[cell]["probability"]
        return np.array(list(map(soft_f1, self.truths, self.found(cell), strict=True)))

    def scores(self, cell: Cell) -> dict[str, Score]:
        """A cell's metrics by name."""
        if cell not in self._scores:
            self._scores[cell] = self._score(cell)
        return self._scores[cell]

    def _score(self, cell: Cell) -> dict[str, Score]:
        if (rank := self.records[cell].get("rank")) is None:
            return {"map": self._jackknifed_map(cell)}
        hits = {"top1": 100.0 * (rank < 1), "top5": 100.0 * (rank < 5)}
        hits["accuracy"] = (hits["top1"] + hits["top5"]) / 2
        return {metric: Score(float(v.mean()), v, self.scenes) for metric, v in hits.items()}

    def _jackknifed_map(self, cell: Cell) -> Score:
        """Leaves out one group of whole scenes at a time."""
        matches = Matches(self.truths, self.found(cell))
        parts = min(_JACKKNIFE_GROUPS, len(set(self.scenes)))
        groups = scene_folds(self.scenes, parts)
        whole, *without = (matches.mean_average_precision(groups != g) for g in range(-1, parts))
        samples = parts * whole - (parts - 1) * np.array(without)
        return Score(100 * whole, 100 * samples, np.arange(parts))

    def mean_score(self, cells: Sequence[Cell], metric: str | None = None) -> Score:
        """A metric averaged over `cells`, image by image; by default top-1 or mAP."""
        metric = metric or next(iter(self.scores(cells[0])))
        values, samples, groups = zip(*(self.scores(cell)[metric] for cell in cells), strict=True)
        return Score(float(np.mean(values)), np.mean(samples, axis=0), groups[0])

    def gain(self, cells: Sequence[Cell], comparisons: int = 1) -> Estimate:
        """The mean change in top-1 or mAP that the enhancers of `cells` make."""
        plain = [cell._replace(enhancer=NONE) for cell in cells]
        return self.mean_score(cells).minus(self.mean_score(plain), comparisons)

    def at_chance(self, model: str, output_count: int) -> bool:
        """Whether a model only guesses on the original images, whatever the enhancer."""
        cells = [cell for cell in self.records if cell[:2] == (model, ORIGINAL)]
        best = max(self.mean_score([cell]).value for cell in cells)
        if "rank" not in self.records[cells[0]]:
            return best < _USELESS_MAP
        luck = 1 / output_count
        luck += 2 * np.sqrt(luck * (1 - luck) / len(self.truths))
        return bool(best < np.clip(100 * luck, _USELESS_TOP1, 100))

    def tables(self, families: Mapping[str, str], skipped: pd.DataFrame) -> SweepTables:
        """Scores every cell. `families` has the architecture of each model."""
        results = self.results()
        results.insert(1, "family", results["model"].map(families))
        return SweepTables(results, self.changes(), self.clusters(), self.images, skipped)

    def results(self) -> pd.DataFrame:
        """The rows of results.csv."""
        return pd.DataFrame(
            cell._asdict()
            | {metric: score.value for metric, score in self.scores(cell).items()}
            | {name: 255 * float(record[name].mean()) for name in ("pixel_mean", "pixel_std")}
            | {"images": len(self.truths)}
            for cell, record in self.records.items()
        )

    def clusters(self) -> pd.DataFrame:
        """The rows of clusters.csv: each cell's top-1 or mAP in each cluster, largest first."""
        rows = []
        for name, size in self.images["cluster"].value_counts().items():
            inside = (self.images["cluster"] == name).to_numpy()
            part = self if inside.all() else self.subset(inside)
            for cell in self.records:
                metric, score = next(iter(part.scores(cell).items()))
                gain = Estimate(0, None, None) if cell.enhancer == NONE else part.gain([cell])
                rows.append((*cell, name, size, metric, score.value, *gain))
        columns = [*Cell._fields, "cluster", "images", "metric", "score", "change", "low", "high"]
        return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[-3:], float))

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
