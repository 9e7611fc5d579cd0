"""The report of `tune`: the held-out gain, where it comes from, and photos before and after."""

import dataclasses

import numpy as np

from cardie_jax.analysis.intervals import Estimate
from cardie_jax.data.labelled_sets import LabelledSet
from cardie_jax.report.adverse import (
    Standing,
    chance_finding,
    cluster_findings,
    cluster_section,
    points,
    standing_table,
    standings,
)
from cardie_jax.report.adverse_pictures import before_and_after, example
from cardie_jax.report.formatting import skipped_findings, skipped_section
from cardie_jax.report.page import Gallery, Page, Section, Text
from cardie_jax.robustness.grid import Grid
from cardie_jax.robustness.results import MEAN, NONE, ORIGINAL, SMALLEST_CLUSTER, Cell, SweepTables
from cardie_jax.robustness.tuning import Tuning
from cardie_jax.wording import count, listing

_SHOWN = {"Most helped": (1, 0.99, 0.97), "Typical": (0.6, 0.5), "Most harmed": (0,)}
"""The quantiles of the change in an image's reward at which photos are shown."""


def tuning_page(tuning: Tuning, tables: SweepTables, grid: Grid, images: LabelledSet) -> Page:
    """The report. `grid` is the sweep's, without the remedy."""
    first, *others = models = standings(tables)
    name = tuning.remedy.name
    findings = [_verdict(tuning, first), *_details(tuning, first), *cluster_findings(first)]
    if first.model in grid.guessing(tuning.sweep):
        findings = [chance_finding(first), findings[0]]
    findings += [
        f"For {model.model}, which it was not fitted to, the {name} changes the {model.metric} by "
        f"{points(model.change('enhancer', MEAN, name))}."
        for model in others
    ]
    method = Text(
        f"{tuning.remedy.method} Each image is scored by a fit to the scenes of the other folds, "
        "and the result that is saved is the mean of those fits."
    )
    sections = [
        Section("Scores", [method, *map(standing_table, models)]),
        cluster_section(models),
        *(Section(title, _pictures(tuning, grid, images, at)) for title, at in _SHOWN.items()),
        skipped_section(tables.skipped),
    ]
    return Page("Tuning", findings + skipped_findings(tables.skipped), sections)


def _verdict(tuning: Tuning, model: Standing) -> str:
    name, (before, after) = tuning.remedy.name, model.scores.loc[MEAN, [NONE, tuning.remedy.name]]
    conditions = len(model.scores) - 1
    images = count(model.images, "held-out image") + f" in {conditions} conditions" * (
        conditions > 1
    )
    measured = (
        f"on {images}, the {model.metric} of {model.model} goes from {before:.1f}% to "
        f"{after:.1f}%, a change of {points(tuning.gain)}"
    )
    if tuning.kept:
        return f"Use the {name}: {measured}."
    costs = listing([f"{part} changes by {points(cost)}" for part, cost in tuning.harms.items()])
    reason = f"But {costs}" if costs else "That shows no gain"
    return f"Use none. With the {name}, {measured}. {reason}, so {name}.json changes nothing."


def _details(tuning: Tuning, model: Standing) -> list[str]:
    name, findings = tuning.remedy.name, []
    if len(conditions := model.scores.index.drop(MEAN)) > 1:
        change = points(model.change("enhancer", ORIGINAL, name))
        findings.append(f"On the original images the change is {change}.")
    if len(rivals := model.scores.loc[MEAN].drop([NONE, name])):
        ours, theirs = (
            tuning.sweep.mean_score([Cell(model.model, c, enhancer) for c in conditions])
            for enhancer in (name, rivals.idxmax())
        )
        findings.append(
            f"The best other enhancer, {rivals.idxmax()}, gives {theirs.value:.1f}%; the "
            f"difference to the {name} is {points(ours.minus(theirs))}."
        )
    rows = model.clusters.xs(name, level="enhancer").query(f"images >= {SMALLEST_CLUSTER}")
    helped = [
        f"{cluster} ({row['change']:+.1f})"
        for cluster, row in rows.sort_values("change", ascending=False).iterrows()
        if row["change"] > 0 and Estimate.from_table(*row[["change", "low", "high"]]).excludes_zero
    ]
    if helped and len(rows) > 1 and tuning.kept:
        findings.append(
            f"Of {len(rows)} clusters of light, the gain is clear in {listing(helped)}."
        )
    return findings


def _pictures(
    tuning: Tuning, grid: Grid, images: LabelledSet, quantiles: tuple[float, ...]
) -> list[Gallery]:
    sweep, name = tuning.sweep, tuning.remedy.name
    cells = [cell for cell in tuning.grids[0].cells if cell.model == grid.cells[0].model]
    changes = np.array([sweep.rewards(c) - sweep.rewards(c._replace(enhancer=NONE)) for c in cells])
    places = np.rint(np.array(quantiles) * (changes.size - 1)).astype(int)

    def gallery(place: int) -> Gallery:
        row, index = divmod(int(place), changes.shape[1])
        fitted = tuning.grids[sweep.images["fold"][index]].enhancers[name]
        both = dataclasses.replace(grid, enhancers=grid.enhancers | {name: fitted})
        pair = [cells[row]._replace(enhancer=NONE), cells[row]]
        return before_and_after(example(both, images, sweep, index, pair))

    return list(map(gallery, dict.fromkeys(np.argsort(changes, axis=None)[places])))
