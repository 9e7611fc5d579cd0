"""The report's account of an operator: CARDIE's Figures 2–6 and 11, and Tables 1, 4 and 7."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from cardie_jax.analysis.naming import LUMINOSITIES
from cardie_jax.analysis.relevance import ALPHA, MAX_TESTED, MIN_TESTED, Grouping, Relevance
from cardie_jax.analysis.result import AuditResult
from cardie_jax.data.scan import Sample
from cardie_jax.imaging.color import luminance
from cardie_jax.imaging.hue import COLORS
from cardie_jax.imaging.naka_rushton import naka_rushton
from cardie_jax.report.drawing import BLUE, GREY, ORANGE, plot
from cardie_jax.report.page import Block, Cell, Table, Text
from cardie_jax.report.wording import interval, number

_SYMBOLS = {"gamma": "γ", "mu": "μ", "delta_variance": "Δ variance"}
_TESTED = {"tone": "γ or μ (Eq. 7)", "noise": "the change of local variance (Eq. 8)"}
_LEGEND = (
    f"Below, ● marks two groups that differ in a KS test at p < {ALPHA} even after Holm's "
    "adjustment, ○ two that differ only before it, and · two that do not. A group marked ? has "
    f"under {MIN_TESTED} values and is too small to test. These tests fire even when the operator "
    "does nothing, because the fits follow each input's histogram: the curve gain is the verdict."
)


def operator_blocks(result: AuditResult, samples: dict[str, Sample]) -> list[Block]:
    """Example fits, the parameters by cluster, and the clusters' indicator matrices."""
    if not result.relevance:
        return []
    own = [result.groupings[0], *(g for g in result.groupings if g.name == "luminosity")]
    return [
        *_example_fits(result.images, samples),
        *_distributions(result),
        _medians(result),
        Text(_LEGEND),
        *(table for grouping in own for table in _matrices(grouping, result)),
    ]


def grouping_blocks(result: AuditResult) -> list[Block]:
    """Every grouping side by side, then the make-up and matrices of those the user brought."""
    others = [grouping for grouping in result.groupings[1:] if grouping.name != "luminosity"]
    blocks: list[Block] = [_comparison(result)] if others or result.relevance else []
    for grouping in others:
        blocks += [_make_up(grouping, result.images), *_matrices(grouping, result)]
    return blocks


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
            x, y = (
                np.ravel(jax.jit(luminance)(side))[::53] for side in (sample.grid, sample.target)
            )
            light = np.linspace(0, x.max(), 100)
            axes.plot(x, y, ".", color=GREY, markersize=3)
            axes.plot(light, jax.jit(naka_rushton)(light, row.gamma, row.mu), color=BLUE)
            title = f"{row.cluster}: γ = {row.gamma:.2f}, μ = {row.mu:.2g}"
            axes.set(title=title, xlabel="input luminance", ylim=(0, 1))
            axes.locator_params(nbins=5)
        panels[0].set_ylabel("target luminance")

    caption = f"Naka–Rushton fits (Eq. 4) of {', '.join(examples['image'])}."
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
            axes.set(xlabel=_SYMBOLS[name], ylim=(len(rows) - 0.5, -0.5))
        panels[0].set_yticks(rows, [name for name, _ in groups])

    caption = (
        "γ and μ by luminosity and by cluster: the median, the middle half and the middle 90%."
    )
    return [plot(caption, draw, columns=2, height=0.9 + 0.2 * len(rows), sharey=True)]


def _medians(result: AuditResult) -> Table:
    titles = _SYMBOLS | {"input_psnr": "Input PSNR, dB"}
    grouped = result.images.groupby("cluster")
    medians = grouped[[name for name in titles if name in result.images]].median()
    rows = [
        [Cell(c.name, "strong"), *(number(value, ".3g") for value in medians.loc[c.name])]
        for c in result.clusters
    ]
    caption = (
        "Medians by cluster. Δ variance (Eq. 5) depends on the content as well as on the noise."
    )
    return Table(caption, ["Cluster", *(titles[name] for name in medians)], rows)


def _matrices(grouping: Grouping, result: AuditResult) -> list[Table]:
    relevance = result.relevance.get(grouping.name)
    if relevance is None:
        return []
    names = sorted(grouping.labels.value_counts().index[:MAX_TESTED])
    tables = []
    for kind, tested in _TESTED.items():
        if pairs := relevance.indicator(kind).to_dict("index"):
            rows = [[a, *(_mark(a, b, pairs) for b in names)] for a in names]
            tables.append(Table(f"{grouping.name}: {tested}.", ["", *names], rows, "matrix"))
    return tables


def _mark(a: str, b: str, pairs: dict) -> Cell:
    if (test := pairs.get((a, b)) or pairs.get((b, a))) is None:
        return Cell("") if a == b else Cell("?", hint="too small to test")
    hint = f"{a} and {b}: p = {test['p']:.2g}, adjusted {test['p_holm']:.2g}"
    if test["p_holm"] < ALPHA:
        return Cell("●", "differs", hint)
    return Cell("○", "marginal", hint) if test["p"] < ALPHA else Cell("·", hint=hint)


def _comparison(result: AuditResult) -> Table:
    rows = []
    for grouping in result.groupings:
        quality, relevance = grouping.quality, result.relevance.get(grouping.name)
        row = {
            "Grouping": grouping.name,
            "Groups": str(grouping.labels.nunique()),
            "Silhouette": number(quality and quality.silhouette),
            "In no cluster": number(quality and quality.noise_share, ".1%"),
        }
        rows.append(row | (_relevance_cells(relevance) if relevance else {}))
    caption = (
        "The curve gain is how much better one tone curve per group predicts held-out targets than "
        "one for the whole set, with its 95% interval. “Explained” is the share of a parameter's "
        "rank variance, leaving each image out of its own group."
    )
    header = [title for title in rows[0] if any(row[title] != "–" for row in rows)]
    return Table(caption * bool(result.relevance), header, [[r[t] for t in header] for r in rows])


def _relevance_cells(relevance: Relevance) -> dict[str, str]:
    explained = {f"{s} explained": relevance.explained.get(name) for name, s in _SYMBOLS.items()}
    return {
        "Curve gain, dB": interval(relevance.gain),
        **{title: number(share, "z.2f") for title, share in explained.items()},
        "Pairs differing, Eq. 7": number(relevance.differing("tone"), ".0%"),
        "Pairs differing, Eq. 8": number(relevance.differing("noise"), ".0%"),
    }


def _make_up(grouping: Grouping, images: pd.DataFrame) -> Table:
    flags = images.filter(COLORS)
    if "luminosity" in images:
        flags = pd.DataFrame({name: images["luminosity"] == name for name in LUMINOSITIES}).join(
            flags
        )
    shares = flags.groupby(grouping.labels).mean()
    rows = [
        [Cell(name, "strong"), f"{size:,}", *(f"{share:.0%}" for share in shares.loc[name])]
        for name, size in grouping.labels.value_counts()[:MAX_TESTED].items()
    ]
    caption = f"{grouping.name}: the share of each group's images that have each descriptor."
    return Table(caption, ["Group", "Images", *flags], rows)
