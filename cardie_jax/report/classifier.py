"""The report of `train_classifier`."""

import pandas as pd

from cardie_jax.report.page import Page, Section, Table
from cardie_jax.report.training import checkpoint_finding, curves, split_findings, split_table
from cardie_jax.report.wording import cluster_key, count, listing, skipped_findings, skipped_section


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
