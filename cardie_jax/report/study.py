"""The report of a resampling study: CARDIE's Tables 5 and 6, with intervals."""

from typing import Any

import pandas as pd

from cardie_jax.analysis.intervals import Estimate
from cardie_jax.analysis.splits import TEST, VALIDATION
from cardie_jax.experiments.comparison import BASELINE, RIVAL, favoured_arm
from cardie_jax.report.drawing import BLUE, GREY, ORANGE, plot
from cardie_jax.report.formatting import (
    cluster_key,
    interval,
    number,
    skipped_findings,
    skipped_section,
)
from cardie_jax.report.page import Gallery, Page, Plot, Section, Table, TableCell
from cardie_jax.wording import count, listing

_SUBSETS = {"all": "All images", "minority": "Minority", "worst": "Worst cluster"}
_PLACES = {"all": "overall", "minority": "on the minority"}
_PAPER_TONE = {"random": (0.00, 0.01), "semantic": (0.08, 0.12), "cardie": (0.22, 0.60)}
_PAPER_DENOISE = {"random": (-1.5, -0.28), "semantic": (-0.09, 0.35), "cardie": (1.18, 2.73)}
"""Tables 5 and 6: the changes on all of FiveK and on its minority."""


def study_page(
    results: pd.DataFrame,
    changes: pd.DataFrame,
    gallery: Gallery,
    skipped: pd.DataFrame,
    paired: bool,
) -> Page:
    """The report, from the rows of results.csv and changes.csv."""
    test, validation = (changes[changes["part"] == part] for part in (TEST, VALIDATION))
    findings = [
        *_scope(results, test),
        *(_verdict(arm, rows) for arm, rows in _others(test).groupby("arm", sort=False)),
        *_idle_arms(results),
        _advice(favoured_arm(changes), validation),
        *skipped_findings(skipped),
    ]
    paper = _PAPER_TONE if paired else _PAPER_DENOISE
    sections = [
        Section("Change in test PSNR", [_main_table(test, paper), _forest(test)]),
        Section("By cluster", [_cluster_table(test)]),
        Section("Pictures", [gallery]),
        Section("On validation images, for tuning", [_main_table(validation, {})]),
        skipped_section(skipped),
    ]
    return Page("Does resampling help?", findings, sections)


def _others(changes: pd.DataFrame) -> pd.DataFrame:
    return changes[(changes["arm"] != BASELINE) & changes["subset"].isin(_SUBSETS)]


def _estimate(row: Any) -> Estimate:
    return Estimate.from_table(row.change, row.low, row.high)


def _scope(results: pd.DataFrame, test: pd.DataFrame) -> list[str]:
    folds, seeds = (results[name].nunique() for name in ("fold", "seed"))
    baseline = test[test["arm"] == BASELINE].set_index("subset")
    on = {
        subset: f"{row['baseline_psnr']:.2f} dB on {count(row['images'], 'test image')}"
        for subset, row in baseline.iterrows()
    }
    minority = "No test image is in a minority cluster"
    if "minority" in on:
        minority = f"On the minority it is {on['minority']}"
    findings = [
        f"Each arm was trained with {count(seeds, 'seed')} in {count(folds, 'fold')}. "
        f"Without resampling, PSNR is {on['all']}. {minority}."
    ]
    margins = (_others(test)["high"] - _others(test)["change"]).groupby(test["subset"]).median()
    seen = [
        f"±{margins[key]:.2f} dB {_PLACES[key]}" for key in _PLACES if pd.notna(margins.get(key))
    ]
    findings += [f"A typical interval is {listing(seen)}."] * bool(seen)
    if seeds == 1:
        which = "the intervals" if folds == 1 else "intervals of clusters found in just one fold"
        findings.append(f"With one seed, {which} cannot show the luck of training: raise seeds.")
    return findings


def _verdict(arm: str, rows: pd.DataFrame) -> str:
    parts = [
        f"{number(row.change, '+z.2f')} dB {_PLACES[row.subset]} ({_judge(_estimate(row))})"
        for row in rows.itertuples()
        if row.subset in _PLACES
    ]
    for row in rows[(rows["subset"] == "minority") & (rows["low"] > 0)].itertuples():
        if arm != RIVAL and pd.notna(row.over_cardie):
            over = Estimate.from_table(row.over_cardie, row.over_cardie_low, row.over_cardie_high)
            parts.append(f"{number(over.mean, '+z.2f')} dB there over {RIVAL} ({_judge(over)})")
    return f"{arm}: {', '.join(parts)}."


def _judge(estimate: Estimate) -> str:
    if estimate.low is None:
        return "one scene, too few to judge"
    if not estimate.excludes_zero:
        return "within noise"
    return "a gain" if estimate.mean > 0 else "a loss"


def _advice(arm: str, validation: pd.DataFrame) -> str:
    if arm == BASELINE:
        return "Validation alone favours not resampling."
    rows = _others(validation[validation["arm"] == arm]).itertuples()
    clear = any(row.low > 0 for row in rows if row.subset != "worst")
    return f"Validation alone favours {arm}{'' if clear else ', but only within noise'}."


def _idle_arms(results: pd.DataFrame) -> list[str]:
    psnr = results.pivot_table("psnr", ["fold", "seed"], "arm", sort=False)
    idle = [arm for arm in psnr if arm != BASELINE and psnr[arm].equals(psnr[BASELINE])]
    return [f"Nothing was resampled by {listing(idle)}, for want of a minority."] * bool(idle)


def _cell(row: Any) -> TableCell:
    return TableCell(
        interval(estimate := _estimate(row), "+z.2f"), "strong" * estimate.excludes_zero
    )


def _main_table(changes: pd.DataFrame, paper: dict[str, tuple[float, float]]) -> Table:
    sizes = changes.groupby("subset")["images"].first()
    header = [
        "Arm",
        *(f"{title} ({sizes[key]:,})" for key, title in _SUBSETS.items() if key in sizes),
    ]
    rows = []
    for arm, subsets in _others(changes).groupby("arm", sort=False):
        printed = " / ".join(number(value, "+.2f") for value in paper.get(arm, ()))
        rows.append([arm, *map(_cell, subsets.itertuples()), *[printed] * bool(paper)])
    caption = (
        "The change from no resampling in dB, with a 95% interval over scenes and training runs. "
        "Bold intervals exclude zero, as one in twenty would by chance. "
        "In each fold, the worst cluster is chosen on the validation images of all arms together."
    )
    return Table(caption, header + ["Paper, all / minority"] * bool(paper), rows)


def _cluster_table(test: pd.DataFrame) -> Table:
    rows = []
    for subset, arms in test[~test["subset"].isin(_SUBSETS)].groupby("subset", sort=False):
        baseline, *others = arms.itertuples()
        level = number(baseline.baseline_psnr)
        cells = (
            TableCell(number(row.change, "+z.2f"), cell.style, hint=cell.text)
            for row, cell in zip(others, map(_cell, others), strict=True)
        )
        rows.append([subset.removeprefix("cluster "), f"{baseline.images:,}", level, *cells])
    caption = (
        "The baseline's PSNR and each arm's change, in dB; point at one for its interval. "
        "Each fold has its own clusters, and those of one name are pooled. "
        + cluster_key(test["subset"].str.removeprefix("cluster "))
    )
    return Table(caption, ["Cluster", "Images", *test["arm"].unique()], rows)


def _forest(test: pd.DataFrame) -> Plot:
    subsets = test[test["subset"].isin(_SUBSETS)].groupby("subset", sort=False)

    def draw(*axes: Any) -> None:
        for ax, (subset, rows) in zip(axes, subsets, strict=True):
            color = BLUE if subset == "all" else ORANGE
            margin = rows["high"] - rows["change"]
            ax.errorbar(rows["change"], rows["arm"], xerr=margin, fmt="o", color=color)
            ax.axvline(0, color=GREY, linewidth=1)
            ax.set(title=_SUBSETS[subset], xlabel="change in PSNR, dB")
        axes[0].invert_yaxis()

    return plot("A bar that crosses zero is within noise.", draw, len(subsets), sharey=True)
