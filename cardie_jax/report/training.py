"""The report of a restorer's or a classifier's training: its scores, curves and split."""

from typing import Any

import pandas as pd

from cardie_jax.analysis.scores import Scores
from cardie_jax.analysis.splits import TEST, TRAIN, UNUSED, VALIDATION
from cardie_jax.report.drawing import BLUE, GREY, plot
from cardie_jax.report.page import Gallery, Page, Plot, Section, Table
from cardie_jax.report.scores import score_findings, score_table
from cardie_jax.report.wording import cluster_key, number, skipped_findings, skipped_section
from cardie_jax.wording import count, listing

_TITLES = {
    "validation_psnr": "validation PSNR, dB",
    "validation_ssim": "validation SSIM",
    "validation_top1": "validation top-1, %",
}


def training_page(
    network: str,
    images: pd.DataFrame,
    scores: Scores,
    history: pd.DataFrame,
    best_step: int,
    gallery: Gallery,
    skipped: pd.DataFrame,
) -> Page:
    """The report of `train_hdrnet` and `train_nafnet`; `images` are the rows of images.csv."""
    scored = images.dropna(subset="psnr")
    findings = [
        f"{checkpoint_finding(history, best_step)} It takes the {scored['part'].iloc[0]} images "
        f"from {scored['input_psnr'].mean():.2f} dB to {scores.psnr:.2f} dB.",
        *score_findings(scores),
        *split_findings(images),
        *skipped_findings(skipped),
    ]
    sections = [
        Section("Curves", [curves(history, best_step)]),
        Section("By cluster", [score_table(scores)]),
        Section("Before and after", [gallery]),
        Section("Split and resampling", [split_table(images)]),
        skipped_section(skipped),
    ]
    return Page(f"Training {network}", findings, sections)


def checkpoint_finding(history: pd.DataFrame, best_step: int) -> str:
    """Which checkpoint is the result."""
    last = history["step"].max()
    return f"The checkpoint of step {best_step:,} of {last:,} was best by validation."


def split_findings(images: pd.DataFrame) -> list[str]:
    """The sizes of the parts, what was repeated, and whatever makes the scores too kind."""
    sizes, trained = images["part"].value_counts(), images[images["part"] == TRAIN]
    parts = [f"{sizes[p]:,} {p}" for p in (TRAIN, VALIDATION, TEST, UNUSED) if p in sizes]
    repeats = "No image is repeated."
    if repeated := int((trained["repeats"] > 1).sum()):
        times = trained["repeats"].max()
        repeats = f"An epoch shows {count(repeated, 'training image')} {times} times each."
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
    """Each cluster's images in each part, and its say in training."""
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


def curves(history: pd.DataFrame, best_step: int) -> Plot:
    """The loss and each validation score against the step."""
    names = ["loss", *history.filter(like="validation_")]

    def draw(*axes: Any) -> None:
        for ax, name in zip(axes, names, strict=True):
            ax.plot(history["step"], history[name], ".-", color=BLUE)
            ax.axvline(best_step, color=GREY, linestyle=":")
            ax.set(title=_TITLES.get(name, name), xlabel="step", xlim=(0, None))
            ax.locator_params("x", integer=True, nbins=5)

    caption = "The loss is the mean since the point before. The dotted line is the best checkpoint."
    return plot(caption, draw, columns=len(names))


def classifier_page(
    network: str,
    images: pd.DataFrame,
    hits: pd.DataFrame,
    history: pd.DataFrame,
    best_step: int,
    skipped: pd.DataFrame,
) -> Page:
    """`hits` has a row for each of the held-out `images`, and a column for each condition."""
    held = images.loc[hits.index]
    scores = [f"{value:.1f}% ({condition})" for condition, value in hits.mean().items()]
    findings = [
        f"{checkpoint_finding(history, best_step)} Its "
        f"top-1 on {count(len(held), held['part'].iloc[0] + ' image')} is {listing(scores)}.",
        *split_findings(images),
        *skipped_findings(skipped),
    ]
    sections = [
        Section("Curves", [curves(history, best_step)]),
        Section("By cluster", [_cluster_table(hits, held["cluster"])]),
        Section("Split and resampling", [split_table(images)]),
        skipped_section(skipped),
    ]
    return Page(f"Training {network}", findings, sections)


def _cluster_table(hits: pd.DataFrame, clusters: pd.Series) -> Table:
    rows = [
        [name, f"{size:,}", *hits[clusters == name].mean().map("{:.1f}".format)]
        for name, size in clusters.value_counts().items()
    ]
    caption = f"Top-1 in percent, by the cluster of the original image. {cluster_key(clusters)}"
    return Table(caption, ["Cluster", "Images", *hits.columns], rows)
