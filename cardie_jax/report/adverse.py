"""The report of `adverse`: what each condition costs, and what each enhancer wins back."""

from collections.abc import Sequence

import pandas as pd

from cardie_jax.analysis.intervals import Estimate
from cardie_jax.report.adverse_pictures import Example, detections, example_grid
from cardie_jax.report.adverse_plots import change_plots, pixel_plot
from cardie_jax.report.page import Page, Section, Table, TableCell
from cardie_jax.report.wording import interval, number, skipped_findings, skipped_section
from cardie_jax.robustness.results import MEAN, NONE, ORIGINAL
from cardie_jax.wording import count, listing

_METRICS = {"top1": "top-1", "map": "mAP"}


class Standing:
    """One model's rows of results.csv and changes.csv, in its main metric."""

    def __init__(self, model: str, results: pd.DataFrame, changes: pd.DataFrame) -> None:
        rows, metric = results[results["model"] == model], "top1" if "top1" in results else "map"
        self.model, self.metric, self.images = model, _METRICS[metric], int(rows["images"].iloc[0])
        scores = rows.pivot_table(metric, "condition", "enhancer", sort=False)
        self.scores = pd.concat([scores, scores.mean().to_frame(MEAN).T])
        own = changes[(changes["model"] == model) & (changes["metric"] == metric)]
        self._changes = own.set_index(["varied", "condition", "enhancer"])

    def change(self, varied: str, condition: str, enhancer: str = NONE) -> Estimate:
        """The change that comes from the enhancer, the condition or the model alone."""
        row = self._changes.loc[(varied, condition, enhancer)]
        return Estimate.from_table(row["change"], row["low"], row["high"])


def standings(results: pd.DataFrame, changes: pd.DataFrame) -> list[Standing]:
    """Each model's, in order."""
    return [Standing(model, results, changes) for model in results["model"].unique()]


def adverse_page(
    results: pd.DataFrame,
    changes: pd.DataFrame,
    skipped: pd.DataFrame,
    examples: Sequence[Example],
    others: Sequence[pd.DataFrame] = (),
) -> Page:
    """`others` are the results of other sweeps, which join the plots of changes."""
    first, *rest = models = standings(results, changes)
    findings = [finding for model in models for finding in _findings(model)]
    findings += [
        f"Without enhancers and over all conditions, {model.model} differs from {first.model} by "
        f"{points(model.change('model', MEAN))}."
        for model in rest
    ]
    together = pd.concat([results, *others], ignore_index=True)
    sections = [
        Section("Scores", list(map(score_table, models))),
        Section(
            "Changes", change_plots(together.drop_duplicates(["model", "condition", "enhancer"]))
        ),
        Section("Examples", [*detections(examples), *map(example_grid, examples)]),
        Section("Pixel statistics", [pixel_plot(results)]),
        skipped_section(skipped),
    ]
    return Page("Adverse conditions", findings + skipped_findings(skipped), sections)


def points(change: Estimate) -> str:
    """As in "+8.2 (+4.1 to +12.3) points"."""
    return f"{interval(change, '+z.1f')} points"


def _findings(model: Standing) -> list[str]:
    plain, adverse = model.scores[NONE], model.scores.index.drop([ORIGINAL, MEAN])
    findings = [
        f"{model.model} has a {model.metric} of {plain[ORIGINAL]:.1f}% on "
        f"{count(model.images, 'original image')}."
    ]
    if len(adverse):
        worst = plain[adverse].idxmin()
        change = points(model.change("condition", worst))
        findings[0] += f" Its worst condition is {worst}, at {change}."
    if len(model.scores.columns) > 1:
        findings.append(_remedies(model))
    return findings


def _remedies(model: Standing) -> str:
    enhancers = model.scores.columns.drop(NONE)
    clauses, unhelped = [], []
    for condition in model.scores.index.drop(MEAN):
        gains = {name: model.change("enhancer", condition, name) for name in enhancers}
        # The largest gain can be within noise while a steadier one is not.
        if clear := {name: g.mean for name, g in gains.items() if g.mean > 0 and g.excludes_zero}:
            best = max(clear, key=clear.__getitem__)
            clauses.append(f"{best} wins back {clear[best]:.1f} in {condition}")
        else:
            unhelped.append(condition)
    if unhelped:
        clauses.append(f"nothing clearly helps in {listing(unhelped, 99)}")
    overall = model.scores.loc[MEAN, enhancers].idxmax()
    return (
        f"For {model.model}, {'; '.join(clauses)}. Over all conditions the best enhancer is "
        f"{overall}, at {points(model.change('enhancer', MEAN, overall))}."
    )


def score_table(model: Standing) -> Table:
    """Conditions by enhancers, with each change and its interval."""

    def cell(condition: str, enhancer: str) -> TableCell:
        score, row = model.scores.loc[condition, enhancer], model.scores.loc[condition]
        style = "strong" if score == row.max() else ""
        if enhancer == NONE and condition in (ORIGINAL, MEAN):
            return TableCell(number(score, ".1f"), style)
        change = model.change("condition" if enhancer == NONE else "enhancer", condition, enhancer)
        margin = "" if change.high is None else f" ± {change.high - change.mean:.1f}"
        return TableCell(number(score, ".1f"), style, note=number(change.mean, "+z.1f") + margin)

    enhancers = list(model.scores.columns)
    rows = [[c, *(cell(c, enhancer) for enhancer in enhancers)] for c in model.scores.index]
    caption = (
        f"The {model.metric} of {model.model} in percent, with each row's best in bold. The small "
        "print is the change that the enhancer makes (under none, that the condition makes), "
        "with its paired 95% interval."
    )
    return Table(caption, [model.model, *enhancers], rows)
