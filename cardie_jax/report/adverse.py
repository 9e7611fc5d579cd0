"""The report of `adverse`: each condition's cost, and each enhancer's gain or harm."""

from collections.abc import Collection, Sequence

import pandas as pd

from cardie_jax.analysis.intervals import Estimate
from cardie_jax.imaging.operators.conditions import CONDITIONS
from cardie_jax.report.adverse_pictures import SweepExample, detections, example_grid
from cardie_jax.report.adverse_plots import change_plots, pixel_plot
from cardie_jax.report.formatting import (
    cluster_key,
    interval,
    number,
    skipped_findings,
    skipped_section,
)
from cardie_jax.report.page import Page, Section, Table, TableCell
from cardie_jax.robustness.results import MEAN, NONE, ORIGINAL, SMALLEST_CLUSTER, SweepTables
from cardie_jax.wording import count, listing

_METRICS = {"top1": "top-1", "map": "mAP"}


class Standing:
    """One model's rows of a sweep's tables, in its main metric."""

    def __init__(self, model: str, tables: SweepTables) -> None:
        results, changes, clusters = tables[:3]
        rows, metric = results[results["model"] == model], "top1" if "top1" in results else "map"
        self.model, self.metric, self.images = model, _METRICS[metric], int(rows["images"].iloc[0])
        scores = rows.pivot_table(metric, "condition", "enhancer", sort=False)
        self.scores = pd.concat([scores, scores.mean().to_frame(MEAN).T])
        own = changes[(changes["model"] == model) & (changes["metric"] == metric)]
        self._changes = own.set_index(["varied", "condition", "enhancer"])
        original = clusters[(clusters["model"] == model) & (clusters["condition"] == ORIGINAL)]
        self.clusters = original.set_index(["cluster", "enhancer"])

    def change(self, varied: str, condition: str, enhancer: str = NONE) -> Estimate:
        """The change that comes from the enhancer, the condition or the model alone."""
        return _estimate(self._changes.loc[(varied, condition, enhancer)])

    def clear_changes(self, condition: str) -> dict[str, Estimate]:
        """The enhancers whose intervals exclude zero, best first."""
        enhancers = self.scores.loc[condition].drop(NONE).sort_values(ascending=False).index
        changes = {name: self.change("enhancer", condition, name) for name in enhancers}
        return {name: change for name, change in changes.items() if change.excludes_zero}


def _estimate(row: pd.Series) -> Estimate:
    return Estimate.from_table(row["change"], row["low"], row["high"])


def standings(tables: SweepTables) -> list[Standing]:
    """A standing for each model, in order."""
    return [Standing(model, tables) for model in tables.results["model"].unique()]


def adverse_page(
    tables: SweepTables,
    examples: Sequence[SweepExample],
    guessing: Collection[str] = (),
    others: Sequence[pd.DataFrame] = (),
    trained: SweepTables | None = None,
) -> Page:
    """The report.

    Args:
        tables: The scores.
        examples: Photos to show.
        guessing: The models that are at chance, which get no advice.
        others: The results of other sweeps, which join the plots of changes.
        trained: The scores of the images that a model or an enhancer was trained on.
    """
    models, findings = standings(tables), []
    for model in models:
        findings += [chance_finding(model)] if model.model in guessing else _findings(model)
    findings += [
        f"Without enhancers and over all conditions, {model.model} differs from {models[0].model} "
        f"by {points(model.change('model', MEAN))}."
        for model in models[1:]
    ]
    together = pd.concat([tables.results, *others], ignore_index=True)
    sections = [
        Section("Scores", list(map(standing_table, models))),
        Section(
            "Scores on trained images",
            [standing_table(m) for m in standings(trained)] if trained else [],
        ),
        cluster_section(models),
        Section(
            "Changes", change_plots(together.drop_duplicates(["model", "condition", "enhancer"]))
        ),
        Section("Examples", [*detections(examples), *map(example_grid, examples)]),
        Section("Pixel statistics", [pixel_plot(tables.results)]),
        skipped_section(tables.skipped),
    ]
    return Page("Adverse conditions", findings + skipped_findings(tables.skipped), sections)


def points(change: Estimate) -> str:
    """As in "+8.2 (+4.1 to +12.3) points"."""
    return f"{interval(change, '+z.1f')} points"


def chance_finding(model: Standing) -> str:
    """A finding that the model scores at chance, with the likely causes."""
    return (
        f"{model.model} has a {model.metric} of {model.scores.loc[ORIGINAL, NONE]:.1f}% on the "
        "original images, which is no better than chance, so no advice follows. Most likely the "
        "labels are not its classes: they may count from 1 or be numbers of your own, which "
        "class_map translates. For your own model, also check classes, mean, std and bgr."
    )


def _findings(model: Standing) -> list[str]:
    conditions = model.scores.index.drop([ORIGINAL, MEAN])
    idealised = [name for name in conditions if name.partition(":")[0] in CONDITIONS]
    findings = [
        f"{model.model} has a {model.metric} of {model.scores.loc[ORIGINAL, NONE]:.1f}% on "
        f"{count(model.images, 'original image')}.{_advice(model, ORIGINAL)}"
    ]
    findings += [
        f"Under {name}, {model.model} changes by {points(model.change('condition', name))}."
        + _advice(model, name)
        for name in conditions.drop(idealised)
    ]
    findings += cluster_findings(model)
    return findings + ([_idealised(model, idealised)] if idealised else [])


def _advice(model: Standing, condition: str) -> str:
    """The enhancer with the largest clear gain: a larger gain can be within noise."""
    if len(model.scores.columns) == 1:
        return ""
    clear = model.clear_changes(condition)
    if helpful := [name for name in clear if clear[name].mean > 0]:
        return f" Use {helpful[0]}: it gains {points(clear[helpful[0]])}."
    costs = [f"{name} costs {-change.mean:.1f}" for name, change in clear.items()]
    return f" Use none: no enhancer clearly helps{'; ' * bool(costs)}{listing(costs)}."


def _idealised(model: Standing, conditions: Sequence[str]) -> str:
    worst = model.scores.loc[conditions, NONE].idxmin()
    clauses = [
        f"{name} wins back {change.mean:.1f} in {condition}"
        for condition in conditions
        for name, change in list(model.clear_changes(condition).items())[:1]
        if change.mean > 0
    ]
    remedies = f" There, {listing(clauses, 99) or 'no enhancer clearly helps'}."
    return (
        "Of the paper's idealised conditions, which are no guide to real photos, the worst for "
        f"{model.model} is {worst}, at {points(model.change('condition', worst))}."
    ) + remedies * (len(model.scores.columns) > 1)


def cluster_findings(model: Standing) -> list[str]:
    """The kinds of light with the lowest and the highest score, if there are two to compare."""
    rows = model.clusters.xs(NONE, level="enhancer").query(f"images >= {SMALLEST_CLUSTER}")
    if rows["score"].nunique() < 2:
        return []
    low, high = (
        f"{row['score']:.1f}% on the {row['images']:,} images of {name}"
        for name, row in rows.sort_values("score").iloc[[0, -1]].iterrows()
    )
    finding = f"By cluster of light, the {model.metric} of {model.model} runs from {low} to {high}."
    return [finding + " A mAP over few images tends to come out high." * (model.metric == "mAP")]


def cluster_section(models: Sequence[Standing]) -> Section:
    """Clusters by enhancers on the original images, unless the set is one cluster."""

    def table(model: Standing) -> Table:
        plain, enhancers = model.clusters.xs(NONE, level="enhancer"), list(model.scores.columns)
        rows = [
            [name, f"{size:,}", *(cell(model.clusters.loc[name, e]) for e in enhancers)]
            for name, size in plain["images"].items()
        ]
        caption = (
            f"The {model.metric} of {model.model} on the original images of each cluster, and each "
            "enhancer's change with its 95% interval. Clusters differ in their subjects as well as "
            f"their light. {cluster_key(plain.index)}"
        )
        return Table(caption, [model.model, "Images", *enhancers], rows)

    def cell(row: pd.Series) -> TableCell:
        note = "" if row.name[1] == NONE else _margin(_estimate(row))
        return TableCell(number(row["score"], ".1f"), note=note)

    several = [model for model in models if len(model.clusters) > len(model.scores.columns)]
    return Section("Scores by cluster", list(map(table, several)))


def _margin(change: Estimate) -> str:
    margin = "" if change.high is None else f" ± {change.high - change.mean:.1f}"
    return number(change.mean, "+z.1f") + margin


def standing_table(model: Standing) -> Table:
    """Conditions by enhancers, with each change and its interval."""

    def cell(condition: str, enhancer: str) -> TableCell:
        score, row = model.scores.loc[condition, enhancer], model.scores.loc[condition]
        style = "strong" if score == row.max() else ""
        if enhancer == NONE and condition in (ORIGINAL, MEAN):
            return TableCell(number(score, ".1f"), style)
        change = model.change("condition" if enhancer == NONE else "enhancer", condition, enhancer)
        return TableCell(number(score, ".1f"), style, note=_margin(change))

    enhancers = list(model.scores.columns)
    conditions = model.scores.index if len(model.scores) > 2 else [ORIGINAL]
    rows = [[c, *(cell(c, enhancer) for enhancer in enhancers)] for c in conditions]
    caption = (
        f"The {model.metric} of {model.model} in percent, with each row's best in bold. The small "
        "print is the change that the enhancer makes (under none, that the condition makes), "
        "with its paired 95% interval."
    )
    return Table(caption, [model.model, *enhancers], rows)
