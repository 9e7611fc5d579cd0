"""The report's account of an operator: CARDIE's Figures 2 to 4."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from cardie_jax.auditing.naming import LUMINOSITIES
from cardie_jax.auditing.relevance import MAX_TESTED
from cardie_jax.auditing.result import AuditResult
from cardie_jax.auditing.scan import Sample
from cardie_jax.imaging.color import luminance
from cardie_jax.imaging.measures.naka_rushton import naka_rushton
from cardie_jax.report.drawing import BLUE, GREY, ORANGE, plot
from cardie_jax.report.formatting import SYMBOLS, number
from cardie_jax.report.groupings import MATRIX_LEGEND, matrices
from cardie_jax.report.page import Block, Table, TableCell, Text
from cardie_jax.wording import listing

_PARAMETERS = (
    "The operator is whatever turned the inputs into the targets. Each pair's tone curve is fitted "
    "with two numbers: μ is the input luminance that becomes mid-grey, so a lower μ brightens "
    "more, and γ is the curve's steepness. Equation numbers are the CARDIE paper's."
)
_DETAIL_ONLY = (
    "The targets keep their inputs' tone, so the tone curves and their tests are left out here. "
    "images.csv and summary.json have them."
)


def operator_blocks(result: AuditResult, samples: dict[str, Sample]) -> list[Block]:
    """Example fits, the parameters by cluster, and the clusters' indicator matrices."""
    if not result.relevance:
        return []
    own = [result.groupings[0], *(g for g in result.groupings if g.name == "luminosity")]
    tests = [table for grouping in own for table in matrices(grouping, result)]
    legend: list[Block] = [Text(MATRIX_LEGEND)] if tests else []
    if result.keeps_tone:
        return [Text(_DETAIL_ONLY), _medians(result)]
    return [
        Text(_PARAMETERS),
        *_example_fits(result.images, samples),
        *_distributions(result),
        _medians(result),
        *legend,
        *tests,
    ]


def _example_fits(images: pd.DataFrame, samples: dict[str, Sample]) -> list[Block]:
    if "target" not in images:
        return []
    fitted = images[images["image"].isin(samples)].dropna(subset="gamma").sort_values("mu")
    if fitted.empty:
        return []
    examples = fitted.iloc[sorted({len(fitted) * k // 6 for k in (1, 3, 5)})]

    def draw(*panels: Any) -> None:
        for axes, row in zip(panels, examples.itertuples(), strict=True):
            sample = samples[row.image]
            assert sample.target is not None
            x, y = (np.ravel(luminance(side))[::53] for side in (sample.grid, sample.target))
            light = np.linspace(0, x.max(), 100)
            axes.plot(x, y, ".", color=GREY, markersize=3)
            axes.plot(light, jax.jit(naka_rushton)(light, row.gamma, row.mu), color=BLUE)
            title = f"{row.cluster}: γ = {row.gamma:.2f}, μ = {row.mu:.2g}"
            axes.set(title=title, xlabel="input luminance", ylim=(0, 1))
            axes.locator_params(nbins=5)
        panels[0].set_ylabel("target luminance")

    caption = f"Naka–Rushton fits (Eq. 4) of {listing(list(examples['image']))}."
    return [plot(caption, draw, columns=len(examples))]


def _distributions(result: AuditResult) -> list[Block]:
    images = result.images
    if "mu" not in images or "gamma" not in images or not images["mu"].count():
        return []
    groups = [
        (level, images["luminosity"] == level) for level in LUMINOSITIES if "luminosity" in images
    ]
    levels = len(groups)
    groups += [(c.name, images["cluster"] == c.name) for c in result.clusters[:MAX_TESTED]]
    rows = np.arange(len(groups))
    colors = [ORANGE if row < levels else BLUE for row in rows]

    def draw(*panels: Any) -> None:
        for axes, name in zip(panels, ("gamma", "mu"), strict=True):
            spans = [
                images[name][member].quantile([0.05, 0.25, 0.5, 0.75, 0.95]) for _, member in groups
            ]
            low, lower, median, upper, high = np.transpose(spans)
            axes.hlines(rows, low, high, colors, linewidth=1)
            axes.hlines(rows, lower, upper, colors, linewidth=7)
            axes.plot(median, rows, "|", color="black", markersize=9)
            axes.set(xlabel=SYMBOLS[name], ylim=(len(rows) - 0.5, -0.5))
        panels[0].set_yticks(rows, [name for name, _ in groups])

    caption = "γ and μ in each group: the median, the middle half and the middle 90%."
    return [plot(caption, draw, columns=2, height=0.9 + 0.2 * len(rows), sharey=True)]


def _medians(result: AuditResult) -> Table:
    titles = SYMBOLS | {"input_psnr": "Input PSNR, dB"}
    if result.keeps_tone:
        del titles["gamma"], titles["mu"]
    grouped = result.images.groupby("cluster")
    medians = grouped[[name for name in titles if name in result.images]].median()
    rows = [
        [
            TableCell(c.name, "strong"),
            *(number(value, "#.3g").rstrip(".") for value in medians.loc[c.name]),
        ]
        for c in result.clusters
    ]
    caption = "Medians by cluster."
    if "delta_variance" in medians:
        caption += " Δ variance (Eq. 5) depends on the content as well as on the noise."
    return Table(caption, ["Cluster", *(titles[name] for name in medians)], rows)
