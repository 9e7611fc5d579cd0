"""The plots of the adverse study: Figures 5 to 8 of Sanderson and Hasan."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from cardie_jax.report.drawing import GREY, PALETTE, plot
from cardie_jax.report.page import Plot
from cardie_jax.robustness.results import NONE

_COLUMNS = 3
_METRICS = {"classification": "top-1", "detection": "mAP"}


def pixel_plot(results: pd.DataFrame) -> Plot:
    """Figure 5, of the images that the first model saw."""
    first = results[results["model"] == results["model"].iloc[0]]

    def draw(ax: Any) -> None:
        for at, rows, style in _dodged(ax, first, "enhancer", (GREY, *PALETTE)):
            ax.errorbar(at, rows["pixel_mean"], rows["pixel_std"], fmt="_", markersize=9, **style)
        ax.set(ylabel="level, of 255")
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))

    caption = "The mean level, and one deviation on either side: each is an average over images."
    return plot(caption, draw, height=3.2)


def change_plots(results: pd.DataFrame) -> list[Plot]:
    """Figures 6 to 8, and the comparison of tasks: whichever the models in `results` allow."""
    gains = _gains(results)
    families = gains.groupby("family", sort=False)
    plots = [
        _bars(f"By model size and variant, within {family}.", rows, "model")
        for family, rows in families
        if rows["model"].nunique() > 1
    ]
    by_family = {"detection": "By detector version.", "classification": "By architecture."}
    for task, rows in gains.groupby("task"):
        if rows["family"].nunique() > 1:
            plots.append(_bars(f"{by_family[task]} A family is its models' mean.", rows, "family"))
    if gains["task"].nunique() > 1:
        plots.append(_bars("By task. A task is its models' mean.", gains, "task"))
    return plots or ([_bars("By enhancer.", gains, "model")] if len(gains) else [])


def _gains(results: pd.DataFrame) -> pd.DataFrame:
    """Each enhancer's change in top-1 or mAP, in the cells that every model has."""
    metrics = results.reindex(columns=["top1", "map"])
    rows = results.assign(
        score=metrics["top1"].fillna(metrics["map"]),
        task=np.where(metrics["map"].isna(), "classification", "detection"),
    )
    plain = rows["score"].where(rows["enhancer"] == NONE)
    baseline = plain.groupby([rows["model"], rows["condition"]]).transform("max")
    rows["gain"] = rows["score"] - baseline
    shared = rows.groupby(["condition", "enhancer"])["model"].transform("size")
    return rows[(rows["enhancer"] != NONE) & (shared == rows["model"].nunique())]


def _bars(title: str, gains: pd.DataFrame, by: str) -> Plot:
    means = gains.groupby(["enhancer", by, "condition"], sort=False)["gain"].mean().reset_index()
    panels = list(means.groupby("enhancer", sort=False))

    def draw(*axes: Any) -> None:
        for ax, (enhancer, panel) in zip(axes, panels, strict=False):
            for at, rows, style in _dodged(ax, panel, by, PALETTE):
                ax.bar(at, rows["gain"], 0.8 / panel[by].nunique(), **style)
            ax.axhline(0, color=GREY, linewidth=0.8)
            ax.set(title=enhancer)
        for ax in axes[len(panels) :]:
            ax.set_axis_off()
        axes[0].set(ylabel="change, points")
        axes[0].legend()

    metrics = " or in ".join(_METRICS[task] for task in gains["task"].unique())
    caption = f"{title} Each bar is the change from no enhancer, in {metrics}."
    shape = min(len(panels), _COLUMNS), -(-len(panels) // _COLUMNS)
    return plot(caption, draw, *shape, sharey=True)


def _dodged(
    ax: Any, table: pd.DataFrame, by: str, colors: tuple[str, ...]
) -> Iterator[tuple[np.ndarray, pd.DataFrame, dict[str, str]]]:
    """Lays the conditions along `ax`, and gives each group its places beside the others'."""
    conditions, groups = pd.Index(table["condition"].unique()), table.groupby(by, sort=False)
    ax.set_xticks(range(len(conditions)), conditions, rotation=20, ha="right")
    for i, ((name, rows), color) in enumerate(zip(groups, itertools.cycle(colors))):
        offset = 0.8 * ((i + 0.5) / len(groups) - 0.5)
        yield (
            conditions.get_indexer(rows["condition"]) + offset,
            rows,
            {"label": name, "color": color},
        )
