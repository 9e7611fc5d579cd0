"""The grid of CARDIE's Section 2.1.2, and the rule that picks a point on it."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cardie_jax.analysis.hdbscan import NOISE
from cardie_jax.errors import require, require_choice


def silhouette(
    distances: Float[np.ndarray, "u u"],
    labels: Int[np.ndarray, " u"],
    counts: Int[np.ndarray, " u"],
) -> float:
    """The mean silhouette of the table in which each row occurs `counts` times.

    Rows with a count of 0 are left out. At least two clusters must remain.
    """
    present = np.unique(labels[counts > 0])
    member = labels[:, None] == present
    weights = member * counts[:, None]
    sizes = weights.sum(axis=0)
    totals = (distances @ weights.astype(distances.dtype)).astype(np.float64)
    own_size = member @ sizes
    within = totals.sum(axis=1, where=member) / np.maximum(own_size - 1, 1)
    nearest = np.where(member, np.inf, totals / sizes).min(axis=1)
    scores = (nearest - within) / np.maximum(within, nearest).clip(1e-30)
    return float(np.average(np.where(own_size > 1, scores, 0), weights=counts))


@dataclasses.dataclass
class Search:
    """The grid of minimum cluster sizes by variance thresholds, and how a point is scored."""

    min_share: float = 0.01
    """The smallest minimum cluster size, as a share of the images; never under 5 images."""
    max_share: float = 0.2
    """The largest."""
    sizes: int = 20
    """How many sizes are tried."""
    min_variance: float = 0.01
    """The lowest variance below which a descriptor is dropped."""
    max_variance: float = 0.2
    """The highest."""
    variances: int = 10
    """How many variance thresholds are tried."""
    max_noise: float = 0.05
    """Points with more unclustered images count only if every point has more."""
    score: str = "jaccard"
    """jaccard: on all descriptors, times the share clustered. euclidean: on the kept ones."""

    def check(self) -> None:
        """Refuses invalid settings."""
        require_choice("search.score", self.score, ("jaccard", "euclidean"))
        require(
            0 <= self.min_share <= self.max_share <= 1,
            "search.min_share and search.max_share must rise from 0 to at most 1.",
        )
        require(
            0 < self.sizes <= 200 and 0 < self.variances <= 200,
            "search.sizes and search.variances must be from 1 to 200.",
        )
        require(
            0 <= self.min_variance <= self.max_variance <= 0.25,
            "search.min_variance and search.max_variance must rise from 0 to at most 0.25, "
            "the largest variance of a flag.",
        )
        require(0 <= self.max_noise <= 1, "search.max_noise is a share: it must be from 0 to 1.")

    def size_grid(self, rows: int) -> list[int]:
        """The minimum cluster sizes for a table of `rows`."""
        shares = np.linspace(self.min_share, self.max_share, self.sizes)
        return np.maximum(np.rint(shares * rows), 5).astype(int).tolist()

    def variance_grid(self) -> list[float]:
        """The variance thresholds."""
        return np.linspace(self.min_variance, self.max_variance, self.variances).tolist()


class Quality(NamedTuple):
    """The scores of one labelling. Rows that do not split have no silhouette and no score."""

    clusters: int = 1
    noise_share: float = 0.0
    silhouette: float | None = None
    score: float | None = None


class GridPoint(NamedTuple):
    """One setting of the search, with its outcome."""

    min_size: int
    min_variance: float
    descriptors: int
    quality: Quality


def assess(
    labels: Int[np.ndarray, " u"],
    counts: Int[np.ndarray, " u"],
    distances: Float[np.ndarray, "u u"],
    *,
    noise_as_cluster: bool = False,
) -> Quality:
    """Scores a labelling by its silhouette times the share of rows that the silhouette covers."""
    if labels.max() < 1:
        return Quality()
    clustered = counts * (labels != NOISE)
    scored = counts if noise_as_cluster else clustered
    value = silhouette(distances, labels, scored)
    noise = float((counts.sum() - clustered.sum()) / counts.sum())
    return Quality(int(labels.max()) + 1, noise, value, float(value * scored.sum() / counts.sum()))


def choose(points: list[GridPoint], max_noise: float) -> GridPoint:
    """The best point within `max_noise`; ties go to more descriptors, then the larger size."""

    def merit(point: GridPoint) -> tuple:
        _, noise, _, score = point.quality
        rank = (score is not None, -max(noise, max_noise), round(score or 0, 6))
        return (*rank, point.descriptors, point.min_size, -point.min_variance)

    return max(points, key=merit)
