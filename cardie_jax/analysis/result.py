"""Everything that an audit finds."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from cardie_jax.analysis.clustering import Clustering
from cardie_jax.analysis.measurements import Measurements
from cardie_jax.analysis.profile import Cluster, Profile
from cardie_jax.analysis.relevance import Grouping, Relevance
from cardie_jax.analysis.resampling import sampling_weights

CARDIE = "CARDIE"
"""The name of the audit's own grouping."""


@dataclasses.dataclass(repr=False)
class AuditResult:
    """The tables and conclusions of an audit."""

    images: pd.DataFrame
    """The rows of images.csv."""
    clusters: list[Cluster]
    profile: Profile | None
    """Labels new images alike; None for a real-valued table."""
    clustering: Clustering | None
    """The search; None if a saved profile gave the labels."""
    skipped: pd.DataFrame = dataclasses.field(
        default_factory=lambda: pd.DataFrame(columns=["image", "reason"])
    )
    measurements: Measurements | None = None
    groupings: list[Grouping] = dataclasses.field(default_factory=list)
    relevance: dict[str, Relevance] = dataclasses.field(default_factory=dict)
    """By grouping, given targets or fits."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """What the user should know about how the input was taken."""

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
    def shift(self) -> pd.DataFrame | None:
        """With a saved profile: each cluster's `original` share, and its `share` here."""
        if self.clustering is not None or self.profile is None:
            return None
        sets = {"original": self.profile.clusters, "share": self.clusters}
        shares = {key: {c.name: c.share for c in clusters} for key, clusters in sets.items()}
        return pd.DataFrame(shares).fillna(0.0).rename_axis("name")

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        summary: dict[str, Any] = {
            "images": len(self.images),
            "skipped": len(self.skipped),
            "clusters": [dataclasses.asdict(cluster) for cluster in self.clusters],
            "silhouette": self.clustering and self.clustering.silhouette,
            "noise_share": float((self.images["cluster"] == "other").mean()),
            "thresholds": self.profile and self.profile.thresholds,
            "out_of_range": self.measurements.out_of_range if self.measurements else [],
            "notes": self.notes,
        }
        if (shift := self.shift) is not None:
            summary["shift"] = shift.reset_index().to_dict("records")
        if self.relevance:
            summary |= self.relevance[CARDIE].to_json()
        others = [grouping for grouping in self.groupings if grouping.name != CARDIE]
        return summary | {"groupings": {other.name: self._entry(other) for other in others}}

    def _entry(self, grouping: Grouping) -> dict[str, Any]:
        entry: dict[str, Any] = {"groups": grouping.labels.value_counts().to_dict()}
        if grouping.quality:
            entry["silhouette"] = grouping.quality.silhouette
            entry["noise_share"] = grouping.quality.noise_share
        return entry | (self.relevance[grouping.name].to_json() if self.relevance else {})
