"""The result of `evaluate`: its tables, its findings and its report."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from cardie_jax.analysis.intervals import Estimate
from cardie_jax.analysis.scores import FEWEST_FOR_WORST
from cardie_jax.evaluation.examples import Example
from cardie_jax.evaluation.methods import INPUTS_METHOD
from cardie_jax.evaluation.metrics import MATCHED, METRICS
from cardie_jax.evaluation.tables import ALL, MINORITY, TRAINED_ON, Comparison
from cardie_jax.files.writing import write_bytes, write_json
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.evaluation_pictures import example_blocks
from cardie_jax.report.formatting import (
    cluster_key,
    interval,
    number,
    skipped_findings,
    skipped_section,
)
from cardie_jax.report.page import Block, Page, Reported, Section, Table, TableCell, Text
from cardie_jax.report.paper_table import latex_table, markdown_table, score_cells
from cardie_jax.wording import count, listing


@dataclasses.dataclass(frozen=True, repr=False)
class EvaluationResult(Reported):
    """The tables that `evaluate` writes, each under the name of its file.

    Attributes:
        comparison: Every score of every image.
        metrics: The metrics that were asked for. The first one ranks the methods.
        border: The pixels that were cropped from each side.
        examples: The images that the report shows.
        skipped: The files that were left out, with the reasons.
    """

    table_names = "results", "changes", "images", "clusters", "skipped"

    comparison: Comparison
    metrics: Sequence[str]
    border: int
    examples: Sequence[Example]
    skipped: pd.DataFrame

    @property
    def results(self) -> pd.DataFrame:
        """A row for the inputs and for each `method`, with the mean of each metric."""
        return self.comparison.results

    @property
    def changes(self) -> pd.DataFrame:
        """Each `method` minus each other, `against`, by `metric` and `subset`, with intervals."""
        return self.comparison.changes

    @property
    def images(self) -> pd.DataFrame:
        """A row for each method and image."""
        return self.comparison.images

    @property
    def clusters(self) -> pd.DataFrame:
        """A row for each method and cluster."""
        return self.comparison.clusters

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        header = {"format": "cardie-evaluation", "version": 1, "skipped": len(self.skipped)}
        return header | self.comparison.summary(self.metrics)

    @property
    def latex(self) -> str:
        """The table for a paper, which needs the booktabs package."""
        return latex_table(self.comparison.means()[list(self.metrics)], _caption(self))

    @property
    def markdown(self) -> str:
        """The table for a paper, in Markdown."""
        return markdown_table(self.comparison.means()[list(self.metrics)], _caption(self))

    def write(self, workdir: Workdir) -> list[str]:
        write_bytes(workdir / "table.tex", self.latex.encode())
        write_bytes(workdir / "table.md", self.markdown.encode())
        write_json(workdir / "summary.json", self.summary)
        return super().write(workdir)

    def report(self) -> Page:
        return _Report(self).page()

    def __repr__(self) -> str:
        return self.results.to_string(index=False)


def _caption(result: EvaluationResult) -> str:
    border = f", without a border of {count(result.border, 'pixel')}" * bool(result.border)
    opening = f"Means over {_images(result.comparison)}{border}, with the best in bold."
    return f"{opening} {_conventions(result.metrics)}"


def _conventions(metrics: Sequence[str]) -> str:
    return " ".join(f"{METRICS[name].title} is {METRICS[name].convention}." for name in metrics)


def _images(comparison: Comparison, subset: str = ALL) -> str:
    held_out = TRAINED_ON in comparison.subsets and subset != TRAINED_ON
    return count(comparison.subsets[subset].sum(), "held-out image" if held_out else "image")


def _value(metric: str, value: float) -> str:
    return number(value, f".{METRICS[metric].digits}f") + METRICS[metric].unit


class _Report:
    """Words and tables about one result, in which the first metric ranks the methods."""

    def __init__(self, result: EvaluationResult) -> None:
        self.result, self.comparison, self.metric = result, result.comparison, result.metrics[0]
        self.kind, self.means = METRICS[self.metric], self.comparison.means()
        merits = self.kind.sign * self.means[self.metric][self.comparison.methods]
        self.ranked = merits.sort_values(ascending=False, kind="stable").index.tolist()
        self.best = self.ranked[0]

    def page(self) -> Page:
        result, methods = self.result, self.comparison.methods
        findings = [*self._leak(), *self._overall(), *self._by_cluster(), *self._brightness()]
        findings.append(_conventions(result.metrics))
        sections = [
            Section("Scores", [self._means_table(ALL, _caption(result)), *self._trained_table()]),
            Section("Differences", list(self._differences_table())),
            Section("By cluster", self._cluster_blocks()),
            Section("Brightness", list(self._brightness_table())),
            Section("Pictures", example_blocks(result.examples, self.metric)),
            skipped_section(result.skipped),
        ]
        title = f"{listing(methods, 4)} on {_images(self.comparison)}"
        return Page(title, findings + skipped_findings(result.skipped), sections)

    @cached_property
    def _estimates(self) -> dict[tuple[str, ...], Estimate]:
        rows = self.comparison.changes.itertuples(index=False)
        return {tuple(row[:4]): Estimate.from_table(*row[4:7]) for row in rows}

    def _leak(self) -> Iterator[str]:
        seen = self.comparison.photos["trained_on"]
        if seen.all():
            yield "A model was trained on every one of these images, so its scores flatter it."
        elif seen.any():
            score = self.comparison.means(TRAINED_ON).loc[self.best, self.metric]
            yield (
                f"A model was trained on {_images(self.comparison, TRAINED_ON)}, which the scores "
                f"leave out. On those, {self.best} has {self.kind.title} "
                f"{_value(self.metric, score)}."
            )

    def _overall(self) -> Iterator[str]:
        scores = [
            f"{METRICS[name].title} {_value(name, self.means.loc[self.best, name])}"
            for name in self.result.metrics
        ]
        ahead = f"leads {listing(self.ranked[1:], 6)} by {self.kind.title}, with"
        lead = ahead if len(self.ranked) > 1 else "has"
        yield f"Over {_images(self.comparison)}, {self.best} {lead} {listing(scores, 12)}."
        for other in [*self.ranked[1:2], INPUTS_METHOD]:
            if change := self._estimates.get((self.best, other, self.metric, ALL)):
                yield self._verdict(other, change)
        for name in self.result.metrics:
            if lacking := self.comparison.subsets[ALL].sum() - len(self.comparison.of_subset(name)):
                images = count(lacking, "image")
                yield f"{METRICS[name].title} leaves out {images}, too small or too flat for it."

    def _verdict(self, other: str, change: Estimate) -> str:
        rival = "the inputs" if other == INPUTS_METHOD else other
        amount = f"{self.kind.title} {interval(change, f'+z.{self.kind.digits}f')}{self.kind.unit}"
        if change.low is None:
            return f"Against {rival}, it has {amount}; one scene gives no interval."
        if not change.excludes_zero:
            return f"It is not shown to differ from {rival}: {amount}."
        gains = self.kind.sign * self.comparison.of_subset(self.metric)
        worse = (gains[self.best] < gains[other]).sum()
        if self.kind.sign * change.mean < 0:
            return f"It is worse than {rival}, on {count(worse, 'image')} and overall: {amount}."
        return (
            f"It is better than {rival}: {amount}"
            + f", though worse on {worse:,}" * bool(worse)
            + "."
        )

    def _by_cluster(self) -> Iterator[str]:
        if MINORITY in self.comparison.subsets:
            score = self.comparison.means(MINORITY).loc[self.best, self.metric]
            yield (
                f"On the minority's {_images(self.comparison, MINORITY)}, its {self.kind.title} is "
                f"{_value(self.metric, score)}."
            )
        clusters = self.comparison.clusters.dropna(subset=self.metric)
        clusters = clusters[
            (clusters["method"] == self.best) & (clusters["count"] >= FEWEST_FOR_WORST)
        ]
        if len(clusters) > 1:
            worst = clusters.loc[(self.kind.sign * clusters[self.metric]).idxmin()]
            yield (
                f"Its worst cluster of {FEWEST_FOR_WORST} or more images is {worst['cluster']}, "
                f"with {_value(self.metric, worst[self.metric])} on {worst['count']:,}."
            )

    def _brightness(self) -> Iterator[str]:
        if "psnr" in self.means:
            plain, matched = self.means.loc[self.best, ["psnr", MATCHED]]
            if matched - plain >= 0.5:
                yield (
                    f"Overall brightness is {_share(plain, matched):.0%} of its squared error: "
                    f"given each target's mean, as in some papers, it has {matched:.2f} dB."
                )

    def _means_table(self, subset: str, caption: str) -> Table:
        means, metrics = self.comparison.means(subset), self.result.metrics
        columns = (_marked(means[metric], metric) for metric in metrics)
        rows = [list(row) for row in zip(means.index, *columns, strict=True)]
        return Table(caption, ["Method", *(METRICS[name].heading for name in metrics)], rows)

    def _trained_table(self) -> Iterator[Table]:
        if TRAINED_ON in self.comparison.subsets:
            images = _images(self.comparison, TRAINED_ON)
            yield self._means_table(TRAINED_ON, f"Apart: the {images} that a model was trained on.")

    def _differences_table(self) -> Iterator[Table]:
        order, metrics = [*self.ranked, INPUTS_METHOD], self.result.metrics
        rows = [
            [method, other, *(self._change_cell(method, other, name) for name in metrics)]
            for place, method in enumerate(order)
            for other in order[place + 1 :]
            if other in self.means.index
        ]
        scenes = self.comparison.photos["scene"][self.comparison.subsets[ALL]].nunique()
        caption = (
            f"Mean paired differences, with intervals over {count(scenes, 'scene')}. The intervals "
            "of a column hold together with 95% confidence. Bold ones exclude zero."
        )
        if rows:
            yield Table(
                caption, ["Method", "Against", *(METRICS[m].heading for m in metrics)], rows
            )

    def _change_cell(self, method: str, other: str, metric: str) -> TableCell:
        if not (change := self._estimates.get((method, other, metric, ALL))):
            return TableCell("–")
        text, note = _with_ends(change, metric)
        return TableCell(text, "strong" * change.excludes_zero, note=note)

    def _cluster_blocks(self) -> Sequence[Block]:
        clusters = self.comparison.clusters["cluster"].unique()
        if len(clusters) == 1:
            return [Text(f"All the images are in one cluster, {clusters[0]}.")]
        key = "Small print gives the change from the inputs, with its interval. "
        return [Text(key + cluster_key(clusters)), *map(self._cluster_table, self.result.metrics)]

    def _cluster_table(self, metric: str) -> Table:
        photos, rows = self.comparison.photos, []
        for subset, members in self.comparison.subsets.items():
            if subset not in (ALL, TRAINED_ON):
                means = self.comparison.of_subset(metric, subset).mean().reindex(self.means.index)
                cells = [
                    dataclasses.replace(cell, note=self._gain(method, metric, subset))
                    for method, cell in zip(means.index, _marked(means, metric), strict=True)
                ]
                rare = subset != MINORITY and photos["minority"][members].all()
                name = TableCell(subset, "strong", note="minority" * bool(rare))
                rows.append([name, f"{members.sum():,}", *cells])
        return Table("", [METRICS[metric].heading, "Images", *self.means.index], rows)

    def _gain(self, method: str, metric: str, subset: str) -> str:
        change = self._estimates.get((method, INPUTS_METHOD, metric, subset))
        return interval(change, f"+z.{METRICS[metric].digits}f") if change else ""

    def _brightness_table(self) -> Iterator[Table]:
        if "psnr" in self.means:
            rows = [
                [method, number(plain), number(matched), f"{_share(plain, matched):.0%}"]
                for method, plain, matched in self.means[["psnr", MATCHED]].dropna().itertuples()
            ]
            caption = (
                f"Matched PSNR is {METRICS[MATCHED].convention}. Some papers report it, "
                "but it uses the target, so it does not compare with plain PSNR."
            )
            yield Table(caption, ["Method", "PSNR", "Matched PSNR", "Error from brightness"], rows)


def _marked(means: pd.Series, metric: str) -> list[TableCell]:
    return [TableCell(text, "strong" * best) for text, best in score_cells(means, metric)]


def _with_ends(change: Estimate, metric: str) -> tuple[str, str]:
    mean, low, high = (number(value, f"+z.{METRICS[metric].digits}f") for value in change)
    return mean, "" if change.low is None else f"{low} to {high}"


def _share(plain: float, matched: float) -> float:
    """The part of the squared error that matching the brightness removes."""
    return max(1 - 10 ** ((plain - matched) / 10), 0)
