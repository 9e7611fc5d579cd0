"""The audit's report."""

import pandas as pd

from cardie_jax.auditing.naming import OTHER, typical_descriptors
from cardie_jax.auditing.profile import Cluster
from cardie_jax.auditing.result import AuditResult
from cardie_jax.auditing.scan import Fetch, Sample
from cardie_jax.imaging.hue import COLORS
from cardie_jax.imaging.sampling import centres
from cardie_jax.report.audit_findings import audit_findings
from cardie_jax.report.audit_plots import descriptor_plot, search_plot
from cardie_jax.report.drawing import is_dim, legible, picture
from cardie_jax.report.explorer import Addresses, explorer
from cardie_jax.report.formatting import cluster_key, number, skipped_section
from cardie_jax.report.groupings import grouping_blocks
from cardie_jax.report.health import health_blocks, rarest_blocks
from cardie_jax.report.page import Block, Gallery, Page, Section, Table, TableCell, Text
from cardie_jax.report.relevance import operator_blocks
from cardie_jax.wording import count, listing

_PER_GALLERY = 7
_DIM_SHARE = 0.25
"""A gallery with more dark pictures than this gets a brightened row."""


def audit_page(
    result: AuditResult,
    fetch: Fetch | None = None,
    compared: Fetch | None = None,
    addresses: Addresses | None = None,
) -> Page:
    """The report; `fetch` and `compared` give the samples of the set and of a compared folder."""
    shown: dict[str, dict[str, Sample]] = {}
    if fetch:
        members = dict(list(result.images.groupby("cluster")))
        for cluster in result.clusters:
            names = _spread(members[cluster.name])
            shown[cluster.name] = dict(zip(names, fetch(names), strict=True))
    samples = {name: sample for gallery in shown.values() for name, sample in gallery.items()}
    sections = [
        Section("Clusters", [_cluster_table(result)]),
        Section("Galleries", _galleries(result, shown)),
        Section("Rare images", rarest_blocks(result.images, fetch) if fetch else []),
        Section("Health", health_blocks(result, fetch, compared) if fetch else []),
        Section("All images", [explorer(result, addresses or Addresses())] if fetch else []),
        Section("What the operator does", operator_blocks(result, samples)),
        Section("Other groupings", grouping_blocks(result)),
        Section("Luminance and hue", descriptor_plot(result, samples)),
        Section("The search", search_plot(result.clustering)),
        skipped_section(result.skipped),
    ]
    noun = "pair" if "target" in result.images else "image"
    return Page(f"Audit of {count(len(result.images), noun)}", audit_findings(result), sections)


def _spread(members: pd.DataFrame) -> list[str]:
    """A few images that span a cluster, from darkest to brightest."""
    ordered = members.sort_values("median_luminance", kind="stable")["image"]
    return ordered.iloc[centres(len(ordered), min(len(ordered), _PER_GALLERY))].tolist()


def _meanings(result: AuditResult) -> dict[str, str]:
    """Each cluster's descriptors in words: those of all its images, then those of most."""
    flags = result.images.filter(COLORS)
    if "luminosity" in result.images:
        flags = pd.get_dummies(result.images["luminosity"]).join(flags)
    usual = typical_descriptors(flags, result.images["cluster"].to_numpy(), most=True)
    meanings = {}
    for cluster in result.clusters:
        mostly = [name for name in usual[cluster.name] if name not in cluster.descriptors]
        words = [listing(cluster.descriptors), mostly and f"mostly {listing(mostly)}"]
        meanings[cluster.name] = "; ".join(map(str, filter(None, words))) or "–"
    return meanings | {OTHER: "in no cluster"}


def _cluster_table(result: AuditResult) -> Table:
    grouped, meanings = result.images.groupby("cluster"), _meanings(result)
    columns = {"Repeats": grouped["repeats"].max().map(str)}
    if "scene" in result.images:
        columns["Scenes"] = grouped["scene"].nunique().map("{:,}".format)
    if "median_luminance" in result.images:
        columns["Luminance, of 255"] = (255 * grouped["median_luminance"].median()).map(
            "{:.0f}".format
        )
    clusters = result.clusters
    if (shift := result.shift) is not None:
        columns["Original share"] = shift["original"].map("{:.1%}".format)
        absent = shift.index[shift["share"] == 0]
        clusters = [*clusters, *(Cluster(name, 0, 0.0, False, []) for name in absent)]
    largest = max(cluster.share for cluster in clusters)
    rows = [
        [
            TableCell(cluster.name, "strong unbroken"),
            meanings.get(cluster.name, "–"),
            f"{cluster.count:,}",
            TableCell(
                number(cluster.share, ".1%"), "rare" * cluster.minority, bar=cluster.share / largest
            ),
            "minority" * cluster.minority,
            *(column.get(cluster.name, "–") for column in columns.values()),
        ]
        for cluster in clusters
    ]
    caption = "Each cluster is named after the descriptors that all of its images have."
    if result.profile is None:
        caption = "The clusters are numbered from the largest."
    elif result.profile.leaves:
        caption = cluster_key(result.profile.leaves)
    return Table(caption, ["Cluster", "Descriptors", "Images", "Share", "", *columns], rows)


def _galleries(result: AuditResult, shown: dict[str, dict[str, Sample]]) -> list[Block]:
    if not shown:
        return []
    blocks: list[Block] = [Text("Each gallery spans its cluster, from darker to brighter.")]
    meanings = _meanings(result)
    for cluster in result.clusters:
        samples = shown[cluster.name].items()
        rows = {"input": [picture(name, s.grid, s.size) for name, s in samples]}
        if sum(is_dim(sample.grid) for _, sample in samples) > _DIM_SHARE * len(samples):
            rows["brightened"] = [legible(name, s.grid, s.size) for name, s in samples]
        if targets := [picture(n, s.target, s.size) for n, s in samples if s.target is not None]:
            rows["target"] = targets
        facts = [
            meanings[cluster.name],
            count(cluster.count, "image"),
            *["minority"] * cluster.minority,
        ]
        blocks.append(Gallery(cluster.name, " · ".join(facts), rows))
    return blocks
