"""The report of a restorer's or a classifier's training: its scores, curves and split."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cardie_jax.analysis.intervals import mean_interval
from cardie_jax.analysis.resampling import Strategy
from cardie_jax.analysis.scores import Scores
from cardie_jax.analysis.splits import TEST, TRAIN, UNUSED, VALIDATION
from cardie_jax.report.drawing import BLUE, GREY, ORANGE, plot
from cardie_jax.report.formatting import (
    cluster_key,
    interval,
    number,
    skipped_findings,
    skipped_section,
)
from cardie_jax.report.page import Gallery, Page, Plot, Section, Table
from cardie_jax.report.scores import score_findings, score_table
from cardie_jax.wording import count, listing

_TITLES = {
    "validation_psnr": "validation PSNR, dB",
    "validation_ssim": "validation SSIM",
    "validation_top1": "validation top-1, %",
}


def training_page(
    summary: Mapping[str, Any],
    images: pd.DataFrame,
    scores: Scores,
    history: pd.DataFrame,
    galleries: Sequence[Gallery],
    skipped: pd.DataFrame,
) -> Page:
    """The report of a restorer, from the contents of summary.json, images.csv and metrics.csv."""
    scored, trials = images.dropna(subset="psnr"), summary.get("trials", [])
    findings = [
        harm_finding(scored),
        *score_findings(scores),
        *_unlike_findings(scored),
        *([_choice_finding(summary)] if trials else []),
        checkpoint_finding(history, summary["best_step"]),
        *split_findings(images, summary["resample"]),
        *skipped_findings(skipped),
    ]
    sections = [
        Section("Before and after", [_change_plot(scored), *galleries]),
        Section("Candidates", [_trial_table(trials)] if trials else []),
        progress_section(history, summary["best_step"]),
        Section("By cluster", [score_table(scores)]),
        Section("Split and resampling", [split_table(images)]),
        skipped_section(skipped),
    ]
    return Page(f"Training {summary['network']}", findings, sections)


def harm_finding(scored: pd.DataFrame) -> str:
    """How many held-out images got worse, and whether the network helps on average."""
    changes = scored["psnr"] - scored["input_psnr"]
    worse, total = int((changes < 0).sum()), count(len(scored), f"{scored['part'].iloc[0]} image")
    harm = f"None of the {total} got worse."
    if worse:
        worst = scored["image"][changes.idxmin()]
        harm = f"{worse:,} of {total} got worse, {worst} most, by {-changes.min():.2f} dB."
    means = f"from {scored['input_psnr'].mean():.2f} to {scored['psnr'].mean():.2f} dB"
    if changes.mean() < 0:
        return f"{harm} The network does harm on average, {means}: do not use it."
    change = interval(mean_interval(changes, scored["scene"]), "+z.2f")
    return f"{harm} On average PSNR goes {means}, a change of {change}."


def _unlike_findings(scored: pd.DataFrame) -> list[str]:
    names = scored["image"][scored["unlike_training"]].tolist()
    return [f"The light of {listing(names, 4)} is unlike anything in training."] if names else []


def _choice_finding(summary: Mapping[str, Any]) -> str:
    trials = count(len(summary["trials"]), "trial")
    return f"{trials} chose network={summary['network']} and resample={summary['resample']}."


def _trial_table(trials: Sequence[Mapping[str, Any]]) -> Table:
    rows = [
        [
            *(trial[name] for name in ("method", "network", "loss", "resample")),
            f"{trial['weight_decay']:g}",
            number(trial["psnr"]),
            number(trial["ssim"], ".3f"),
        ]
        for trial in trials
    ]
    caption = (
        "Cross-validation scores picked pixels of the training part, and HDRNet must win it "
        "clearly. If curves wins, a short run on whole validation images decides whether to "
        "denoise too. No trial sees a test image."
    )
    header = ["Scored by", "Network", "Loss", "Strategy", "Weight decay", "PSNR, dB", "SSIM"]
    return Table(caption, header, rows)


def _change_plot(scored: pd.DataFrame) -> Plot:
    changes = scored["psnr"] - scored["input_psnr"]

    def draw(ax: Any) -> None:
        colors = [ORANGE if change < 0 else BLUE for change in changes]
        ax.scatter(scored["input_psnr"], changes, s=14, c=colors, rasterized=len(scored) > 1000)
        ax.axhline(0, color=GREY, linewidth=1)
        ax.set(xlabel="the input's PSNR, dB", ylabel="change in PSNR, dB")

    return plot("Each held-out image is a dot. Those below the line got worse.", draw)


def checkpoint_finding(history: pd.DataFrame, best_step: int) -> str:
    """The step of the checkpoint that is the result."""
    last = history["step"].max()
    if len(history) == 1:
        return f"The result is the network after {count(last, 'step')}."
    return f"The checkpoint of step {best_step:,} of {last:,} was best by validation."


def split_findings(images: pd.DataFrame, resample: str = "none") -> list[str]:
    """The sizes of the parts, the resampling, and any leak that flatters the scores."""
    sizes, trained = images["part"].value_counts(), images[images["part"] == TRAIN]
    parts = [f"{sizes[p]:,} {p}" for p in (TRAIN, VALIDATION, TEST, UNUSED) if p in sizes]
    repeats = "No image is repeated."
    if repeated := int((trained["repeats"] > 1).sum()):
        times = trained["repeats"].max()
        repeats = f"An epoch shows {count(repeated, 'training image')} {times} times each."
    if (strategy := Strategy.parse(resample)).rule == "relight":
        repeats = f"{strategy.strength:.0%} of the examples are shown under another pair's light."
    findings = [f"The split has {listing(parts)} images. {repeats}"]
    if TEST not in sizes:
        findings.append(
            "With no test part, the scores are of the images that chose the checkpoint."
        )
    if leaked := int(images["scene"][images["part"] == TEST].isin(trained["scene"]).sum()):
        findings.append(
            f"A training image shows the same scene as {count(leaked, 'test image')}, "
            "which flatters the scores: split=scenes avoids that."
        )
    return findings


def split_table(images: pd.DataFrame) -> Table:
    """Each cluster's images in each part, and its share of the training loss."""
    parts = [TRAIN, VALIDATION, TEST]
    sizes = pd.crosstab(images["cluster"], images["part"]).reindex(columns=parts, fill_value=0)
    say = (images["repeats"] * images["weight"]).groupby(images["cluster"]).sum()
    shares = [values / values.sum() for values in (sizes[TRAIN], say)]
    rows = [
        [name, *(f"{size:,}" for size in row), *(number(share[name], ".1%") for share in shares)]
        for name, row in sizes.sort_values(TRAIN, ascending=False, kind="stable").iterrows()
    ]
    caption = (
        "The clusters were found on the training part alone. The last column is each one's share "
        "after repeats and fixed weights; those of dro move during training, and are not in it."
    )
    return Table(caption, ["Cluster", "Train", "Validation", "Test", "Share", "Resampled"], rows)


def progress_section(history: pd.DataFrame, best_step: int) -> Section:
    """The loss and each validation score against the step; empty if there is only one point."""
    names = ["loss", *history.filter(like="validation_")]

    def draw(*axes: Any) -> None:
        for ax, name in zip(axes, names, strict=True):
            ax.plot(history["step"], history[name], ".-", color=BLUE)
            ax.axvline(best_step, color=GREY, linestyle=":")
            ax.set(title=_TITLES.get(name, name), xlabel="step", xlim=(0, None))
            ax.locator_params("x", integer=True, nbins=5)

    caption = "The loss is the mean since the point before. The dotted line is the best checkpoint."
    plots = [plot(caption, draw, columns=len(names))] if len(history) > 1 else []
    return Section("During training", plots)


def classifier_page(
    summary: Mapping[str, Any], images: pd.DataFrame, history: pd.DataFrame, skipped: pd.DataFrame
) -> Page:
    """The report of a classifier, from the contents of summary.json, images.csv and metrics.csv."""
    held, best_step = images[images["part"] == summary["part"]], summary["best_step"]
    hits = pd.DataFrame({name: held[f"top1_{name}"] for name in summary["top1"]})
    scores = [f"{value:.1f}% ({condition})" for condition, value in hits.mean().items()]
    findings = [
        f"{checkpoint_finding(history, best_step)} Its "
        f"top-1 on {count(len(held), held['part'].iloc[0] + ' image')} is {listing(scores)}.",
        *split_findings(images),
        *skipped_findings(skipped),
    ]
    sections = [
        progress_section(history, best_step),
        Section("By cluster", [_cluster_table(hits, held["cluster"])]),
        Section("Split and resampling", [split_table(images)]),
        skipped_section(skipped),
    ]
    return Page(f"Training {summary['network']}", findings, sections)


def _cluster_table(hits: pd.DataFrame, clusters: pd.Series) -> Table:
    rows = [
        [name, f"{size:,}", *hits[clusters == name].mean().map("{:.1f}".format)]
        for name, size in clusters.value_counts().items()
    ]
    caption = f"Top-1 in percent, by the cluster of the original image. {cluster_key(clusters)}"
    return Table(caption, ["Cluster", "Images", *hits.columns], rows)
