"""From each image's scores to the tables of an evaluation: means, and paired differences."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cardie_jax.analysis.intervals import mean_interval
from cardie_jax.analysis.scores import score_clusters
from cardie_jax.evaluation.methods import INPUTS_METHOD

ALL, MINORITY, TRAINED_ON = "all", "minority", "trained_on"
_CHANGES = "method", "against", "metric", "subset", "change", "low", "high", "images", "scenes"


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Several methods' scores on the same images.

    Attributes:
        photos: A row for each image: `image`, `target`, `cluster`, `minority`, `scene` and
            `trained_on`.
        scores: For each metric, a column for the inputs and for each method, with those rows.
        files: For each method that is a folder, the file of each image's result.
    """

    photos: pd.DataFrame
    scores: Mapping[str, pd.DataFrame]
    files: Mapping[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)

    @property
    def methods(self) -> list[str]:
        """The methods' names, without the inputs."""
        return [name for name in next(iter(self.scores.values())) if name != INPUTS_METHOD]

    @cached_property
    def subsets(self) -> dict[str, pd.Series]:
        """The images of each subset. All but `trained_on` leave out the images trained on."""
        seen = self.photos["trained_on"]
        leading = ~seen | seen.all()
        subsets = {ALL: leading, MINORITY: leading & self.photos["minority"], TRAINED_ON: ~leading}
        for cluster in sorted(set(self.photos["cluster"])):
            subsets[cluster] = leading & (self.photos["cluster"] == cluster)
        return {name: rows for name, rows in subsets.items() if rows.any()}

    @cached_property
    def _complete(self) -> dict[str, pd.DataFrame]:
        """The scores without images that any method lacks, and without an incomplete baseline."""
        tables = {n: table.dropna(subset=self.methods) for n, table in self.scores.items()}
        return {n: table.dropna(axis=1) if len(table) else table for n, table in tables.items()}

    def of_subset(self, metric: str, subset: str = ALL) -> pd.DataFrame:
        """A metric's scores for each method, on the subset's images that all methods have."""
        table = self._complete[metric]
        return table[self.subsets[subset][table.index]]

    def means(self, subset: str = ALL) -> pd.DataFrame:
        """A row for the inputs, if they could be scored, and for each method."""
        means = pd.DataFrame({name: self.of_subset(name, subset).mean() for name in self.scores})
        means = means.reindex([INPUTS_METHOD, *self.methods])
        return means.drop(INPUTS_METHOD) if means.loc[INPUTS_METHOD].isna().all() else means

    @cached_property
    def results(self) -> pd.DataFrame:
        """The rows of results.csv."""
        results = self.means().rename_axis("method").reset_index()
        return results.assign(images=int(self.subsets[ALL].sum()))

    @cached_property
    def changes(self) -> pd.DataFrame:
        """The rows of changes.csv."""
        rows = itertools.starmap(self._changes, itertools.product(self.scores, self.subsets))
        changes = pd.DataFrame(itertools.chain(*rows), columns=_CHANGES)
        return changes.astype(dict.fromkeys(["change", "low", "high"], float))

    def _changes(self, metric: str, subset: str) -> Iterator[tuple]:
        table = self.of_subset(metric, subset)
        scenes = self.photos["scene"][table.index].to_numpy()
        pairs = list(itertools.combinations(table.columns, 2)) if len(table) else []
        sizes = len(table), len(set(scenes))
        for first, second in pairs:
            differences = table[second].to_numpy() - table[first].to_numpy()
            change, low, high = np.array(mean_interval(differences, scenes, len(pairs)), float)
            yield second, first, metric, subset, change, low, high, *sizes
            if first != INPUTS_METHOD:
                yield first, second, metric, subset, -change, -high, -low, *sizes

    @cached_property
    def images(self) -> pd.DataFrame:
        """The rows of images.csv: one for each method and image."""
        return pd.concat(map(self._images_of, self.methods), ignore_index=True)

    def _images_of(self, method: str) -> pd.DataFrame:
        photos, files = self.photos, self.files.get(method, {})
        return photos[["image", "target"]].assign(
            output=[files.get(name, "") for name in photos["image"]],
            cluster=photos["cluster"],
            **{metric: table[method] for metric, table in self.scores.items()},
            method=method,
            **{f"input_{metric}": table[INPUTS_METHOD] for metric, table in self.scores.items()},
            **photos[["scene", "minority", "trained_on"]],
        )

    @cached_property
    def clusters(self) -> pd.DataFrame:
        """The rows of clusters.csv: one for each method and cluster."""
        leading = self.images[np.tile(self.subsets[ALL], len(self.methods))]
        means = {metric: (metric, "mean") for metric in self.scores}
        tables = []
        for method, rows in leading.groupby("method", sort=False):
            table = rows.groupby("cluster", as_index=False).agg(
                count=("image", "size"), minority=("minority", "any"), **means
            )
            tables.append(table.sort_values(next(iter(means)), kind="stable").assign(method=method))
        return pd.concat(tables, ignore_index=True)

    def summary(self, metrics: Sequence[str]) -> dict[str, Any]:
        """The scores in summary.json. The entries outside `methods` describe the first method."""
        summary: dict[str, Any] = {"images": int(self.subsets[ALL].sum())}
        if "psnr" in self.scores:
            first = self._images_of(self.methods[0])[self.subsets[ALL]]
            minority = set(first["cluster"][first["minority"]])
            summary |= score_clusters(
                first.assign(ssim=first.get("ssim", np.nan)), minority
            ).to_json()
        return summary | {
            "trained_on_images": int(self.photos["trained_on"].sum()),
            "metrics": list(metrics),
            "methods": self.means().replace({np.nan: None}).to_dict("index"),
        }
