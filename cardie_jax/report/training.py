"""The report of a training run: its scores, its curves and its pictures."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from cardie_jax.analysis.scores import Scores
from cardie_jax.analysis.splits import TEST, TRAIN, UNUSED, VALIDATION
from cardie_jax.report.drawing import BLUE, GREY, picture, plot
from cardie_jax.report.page import Gallery, Page, Plot, Section, Table
from cardie_jax.report.scores import score_findings, score_table
from cardie_jax.report.wording import count, listing, number, skipped_findings, skipped_section

if TYPE_CHECKING:
    from cardie_jax.models.restorers import Restorer
    from cardie_jax.training.restoration import Restoration

_PICTURES, _HEIGHT = 5, 128
_DETAIL = 64, 96
"""The part of a photo that is shown where the difference is noise."""


def training_page(
    network: str,
    images: pd.DataFrame,
    scores: Scores,
    history: pd.DataFrame,
    gallery: Gallery,
    skipped: pd.DataFrame,
) -> Page:
    """The report of `train_hdrnet` and `train_nafnet`; `images` are the rows of images.csv."""
    scored = images.dropna(subset="psnr")
    best = history["step"][history["validation_psnr"].idxmax()]
    findings = [
        f"The checkpoint of step {best:,} of {history['step'].max():,} was best by validation. "
        f"It takes the {scored['part'].iloc[0]} images from {scored['input_psnr'].mean():.2f} dB "
        f"to {scores.psnr:.2f} dB.",
        *score_findings(scores),
        *split_findings(images),
        *skipped_findings(skipped),
    ]
    sections = [
        Section("Curves", [curves(history, best)]),
        Section("By cluster", [score_table(scores)]),
        Section("Before and after", [gallery]),
        Section("Split and resampling", [split_table(images)]),
        skipped_section(skipped),
    ]
    return Page(f"Training {network}", findings, sections)


def split_findings(images: pd.DataFrame) -> list[str]:
    """The sizes of the parts, what was repeated, and whatever makes the scores too kind."""
    sizes, trained = images["part"].value_counts(), images[images["part"] == TRAIN]
    parts = [f"{sizes[p]:,} {p}" for p in (TRAIN, VALIDATION, TEST, UNUSED) if p in sizes]
    repeats = "None is repeated."
    if repeated := int((trained["repeats"] > 1).sum()):
        repeats = f"An epoch shows {repeated:,} of them {trained['repeats'].max()} times."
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
            ax.set(title=name.replace("_", " "), xlabel="step")

    caption = "The loss is the mean since the point before. The dotted line is the best checkpoint."
    return plot(caption, draw, columns=len(names))


def examples(images: pd.DataFrame, part: str) -> pd.DataFrame:
    """A few images of a part, of different scenes and clusters, with the minority's first."""
    held = images[images["part"] == part].drop_duplicates("scene")
    turns = held.assign(turn=held.groupby("cluster").cumcount(), common=~held["minority"])
    return turns.sort_values(["turn", "common"], kind="stable")[:_PICTURES]


def comparison(
    task: "Restoration", models: Mapping[str, "Restorer"], chosen: pd.DataFrame
) -> Gallery:
    """The inputs, each model's results and the targets, for the `chosen` rows of a split."""
    from cardie_jax.models.photos import restore

    show = (lambda image: image) if task.images.paired else _detail
    labels = ["input", *models, "target"]
    gallery = Gallery("Held-out images", listing(list(chosen["cluster"])), {k: [] for k in labels})
    for index, name in chosen["image"].items():
        before, after = task.pair(index)
        versions = [before, *(restore(model, before) for model in models.values()), after]
        for label, pixels in zip(labels, versions, strict=True):
            gallery.rows[label].append(picture(name, show(pixels), height=_HEIGHT))
    return gallery


def _detail(image: Shaped[np.ndarray, "h w 3"]) -> Shaped[np.ndarray, "y x 3"]:
    top, left = np.maximum(np.subtract(image.shape[:2], _DETAIL) // 2, 0)
    return image[top : top + _DETAIL[0], left : left + _DETAIL[1]]
