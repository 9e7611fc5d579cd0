"""The result of an audit: its tables, its profile and its summary."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from cardie_jax.analysis.clustering import Clustering
from cardie_jax.analysis.resampling import Oversampling, repeats, sampling_weights
from cardie_jax.analysis.scenes import Links
from cardie_jax.analysis.splits import UNUSED, Parts
from cardie_jax.auditing.measurements import Measurements
from cardie_jax.auditing.naming import LUMINOSITIES, OTHER
from cardie_jax.auditing.profile import Cluster, Profile
from cardie_jax.auditing.relevance import Grouping, Relevance
from cardie_jax.files.listing import skipped_table

_SAME_TONE = 0.05


def image_table(
    names: pd.Series, descriptors: pd.DataFrame, labels: np.ndarray, rule: Oversampling
) -> pd.DataFrame:
    """The columns of images.csv that every audit has."""
    flags = descriptors.select_dtypes(bool).astype(int)
    levels = flags.filter(LUMINOSITIES)
    if levels.shape[1] == 3 and (levels.sum(axis=1) == 1).all():
        flags = flags.drop(columns=levels.columns)
        flags.insert(0, "luminosity", levels.idxmax(axis=1))
    counts = repeats(labels, n_overs=rule.n_overs, minority_share=rule.minority_share)
    return names.to_frame("image").join(flags).assign(cluster=labels, repeats=counts)


@dataclasses.dataclass(repr=False)
class AuditResult:
    """The tables and conclusions of an audit."""

    images: pd.DataFrame
    """The rows of images.csv."""
    clusters: list[Cluster]
    profile: Profile | None
    """Labels new images alike; None for a real-valued table."""
    clustering: Clustering | None
    """The search; None for operator-aware clusters, or if `reused`."""
    reused: bool
    """Whether a saved profile gave the labels."""
    skipped: pd.DataFrame = dataclasses.field(default_factory=lambda: skipped_table([]))
    measurements: Measurements | None = None
    links: Links | None = None
    """The overlaps that joined images into scenes."""
    parts: Parts | None = None
    """Each image's part in the split; None for a table, or for a set with too few scenes."""
    groupings: list[Grouping] = dataclasses.field(default_factory=list)
    """The audit's own clusters, then the groupings beside them."""
    relevance: dict[str, Relevance] = dataclasses.field(default_factory=dict)
    """By grouping, given targets or fits."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """Sentences about how the input was taken."""

    def __repr__(self) -> str:
        names = ", ".join(f"{cluster.name}: {cluster.count}" for cluster in self.clusters)
        return f"AuditResult({len(self.images)} images; {names})"

    @property
    def weights(self) -> Float[np.ndarray, " n"]:
        """The probability of drawing each row of `images`, for any weighted sampler."""
        return sampling_weights(self.images["repeats"])

    @property
    def resampled(self) -> pd.DataFrame:
        """The images and targets, each `repeats` times."""
        paths = self.images.filter(["image", "target"])
        return paths.loc[paths.index.repeat(self.images["repeats"])].reset_index(drop=True)

    @property
    def split(self) -> pd.DataFrame | None:
        """The rows of split.csv, if there are `parts`."""
        if self.parts is None:
            return None
        rows = self.images.filter(["image", "target"]).assign(split=self.parts)
        return rows[self.parts != UNUSED].reset_index(drop=True)

    @property
    def keeps_tone(self) -> bool:
        """Whether the targets differ from their inputs in fine detail alone, as a denoiser's do."""
        pairs = self.measurements.pairs if self.measurements else None
        return pairs is not None and bool(np.quantile(pairs.tone_change, 0.9) < _SAME_TONE)

    @property
    def shift(self) -> pd.DataFrame | None:
        """With a saved profile: each cluster's `original` share, and its `share` here."""
        if not (self.reused and self.profile):
            return None
        sets = {"original": self.profile.clusters, "share": self.clusters}
        shares = {key: {c.name: c.share for c in clusters} for key, clusters in sets.items()}
        return pd.DataFrame(shares).fillna(0.0).rename_axis("name")

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        summary: dict[str, Any] = {
            "format": "cardie-audit",
            "version": 1,
            "images": len(self.images),
            "skipped": len(self.skipped),
            "clusters": [dataclasses.asdict(cluster) for cluster in self.clusters],
            "silhouette": self.clustering and self.clustering.silhouette,
            "noise_share": float((self.images["cluster"] == OTHER).mean()),
            "thresholds": self.profile and self.profile.thresholds,
            "out_of_range": self.measurements.out_of_range if self.measurements else [],
            "notes": self.notes,
        }
        if (shift := self.shift) is not None:
            summary["shift"] = shift.reset_index().to_dict("records")
        if self.relevance:
            summary |= self.relevance[self.groupings[0].name].to_json()
        if self.measurements:
            summary["health"] = self._health()
            found = self.images["problem"]
            summary["problems"] = found[found != ""].value_counts().to_dict()
        return summary | {"groupings": {g.name: self._entry(g) for g in self.groupings[1:]}}

    def _health(self) -> dict[str, int]:
        checks = self.images.filter(["duplicate_of", "shared_with", "misaligned", "odd_curve"])
        return {"scenes": self.images["scene"].nunique(), **checks.map(bool).sum().to_dict()}

    def _entry(self, grouping: Grouping) -> dict[str, Any]:
        entry: dict[str, Any] = {"groups": grouping.labels.value_counts().to_dict()}
        if grouping.quality:
            entry["silhouette"] = grouping.quality.silhouette
            entry["noise_share"] = grouping.quality.noise_share
        return entry | (self.relevance[grouping.name].to_json() if self.relevance else {})
