"""Clusters a table of descriptors (CARDIE's Section 2.1.2)."""

import dataclasses
import warnings

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from cardie_jax.analysis.hdbscan import NOISE, hdbscan_counts, jaccard_distances
from cardie_jax.analysis.search import GridPoint, Quality, Search, assess, choose
from cardie_jax.errors import require

MAX_PATTERNS = 10_000
"""The most distinct rows in a boolean table: time and memory grow with their square."""
REAL_SAMPLE = 4_000
"""The most rows of a real-valued table that HDBSCAN sees; the rest follow their nearest one."""


@dataclasses.dataclass(frozen=True)
class Clustering:
    """The labels that the search chose, and the search itself."""

    labels: Int[np.ndarray, " n"]
    """A cluster for each row, from 0 for the largest; -1 is noise. All 0 if nothing splits."""
    kept: Bool[np.ndarray, " d"]
    """The columns that passed the variance filter."""
    best: GridPoint
    grid: list[GridPoint]
    max_noise: float

    @property
    def silhouette(self) -> float | None:
        """The chosen point's silhouette; None for a single cluster."""
        return self.best.quality.silhouette

    @property
    def noise_share(self) -> float:
        """The share of rows in no cluster."""
        return self.best.quality.noise_share

    def passed_over(self, point: GridPoint) -> bool:
        """Whether a point of the grid left too many rows out to be chosen, whatever its score."""
        return point.quality.noise_share > max(self.noise_share, self.max_noise)


def cluster(table: ArrayLike, search: Search | None = None) -> Clustering:
    """Runs HDBSCAN at every point of the search, and keeps the best labels.

    A table of 0 and 1 is clustered by Jaccard distance, any other by Euclidean distance.
    The result does not depend on the order of the rows.

    Args:
        table: Of shape (rows, descriptors).
        search: The grid of settings, and the score: silhouette × the share of rows clustered.

    Returns:
        The `labels`, of shape (rows,), and the search that chose them.

    Example:
        >>> cluster([[1, 0]] * 6 + [[0, 1]] * 5).labels.tolist()
        [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1]
    """
    search = search or Search()
    search.check()
    values = np.asarray(table)
    require(
        values.ndim == 2 and values.size, f"A table of shape {values.shape} has no rows to cluster."
    )
    if values.dtype != bool:
        values = values.astype(np.float64) if values.dtype.kind not in "iuf" else values
        require(
            np.isfinite(values).all(), "The table has empty or infinite cells: fill or drop them."
        )
        if not ((values == 0) | (values == 1)).all():
            return _cluster_real(values.astype(np.float64), search)
    return _cluster_flags(values.astype(bool, copy=False), search)


def distinct_rows(
    flags: Bool[np.ndarray, "n d"],
) -> tuple[Bool[np.ndarray, "u d"], Int[np.ndarray, " n"]]:
    """The sorted distinct rows, and each row's index among them, in linear time."""
    index, patterns = np.zeros(len(flags), np.intp), np.zeros((1, 0), bool)
    start = 0
    while start < flags.shape[1]:  # As many columns at a time as keep the codes' range small.
        block = flags[:, start : start + max(1, 20 - len(patterns).bit_length())]
        width = block.shape[1]
        bits = 1 << np.arange(width - 1, -1, -1)
        codes = (index << width) + np.einsum(
            "nd,d->n", block.view(np.uint8), bits.astype(np.uint32)
        )
        occurs = np.bincount(codes) > 0
        found = np.flatnonzero(occurs)
        patterns = np.hstack([patterns[found >> width], found[:, None] & bits > 0])
        index = (occurs.cumsum() - 1)[codes]
        start += width
    return patterns, index


def _cluster_flags(flags: Bool[np.ndarray, "n d"], search: Search) -> Clustering:
    patterns, index = distinct_rows(flags)
    require(
        len(patterns) <= MAX_PATTERNS,
        f"The table has {len(patterns):,} distinct rows, above the limit of {MAX_PATTERNS:,}: "
        "cluster fewer columns.",
    )
    counts = np.bincount(index)
    share = counts @ patterns / len(flags)
    variance = share * (1 - share)
    sizes = search.size_grid(len(flags))
    # The variance filters nest, so the number of columns kept names a filter.
    widths = {int((variance >= limit).sum()): limit for limit in search.variance_grid()}
    kept = {width: patterns[:, variance >= limit] for width, limit in widths.items()}
    found = {width: _try_sizes(columns, counts, sizes) for width, columns in kept.items()}
    qualities = _qualities(found, kept, patterns, counts, search.score == "euclidean")
    grid = [
        GridPoint(size, limit, width, qualities[width][size])
        for limit in search.variance_grid()
        for width in [int((variance >= limit).sum())]
        for size in sizes
    ]
    best = choose(grid, search.max_noise)
    labels = _by_size(found[best.descriptors][best.min_size], counts)
    return Clustering(labels[index], variance >= best.min_variance, best, grid, search.max_noise)


def _try_sizes(
    patterns: Bool[np.ndarray, "u kept"], counts: Int[np.ndarray, " u"], sizes: list[int]
) -> dict[int, Int[np.ndarray, " u"]]:
    """The labels for each minimum size, on one choice of columns."""
    merged, index = distinct_rows(patterns)
    found = hdbscan_counts(jaccard_distances(merged), np.bincount(index, counts).astype(int), sizes)
    return dict(zip(sizes, found[:, index], strict=True))


def _qualities(
    found: dict[int, dict[int, Int[np.ndarray, " u"]]],
    kept: dict[int, Bool[np.ndarray, "u kept"]],
    patterns: Bool[np.ndarray, "u d"],
    counts: Int[np.ndarray, " u"],
    euclidean: bool,
) -> dict[int, dict[int, Quality]]:
    """Scores the labels by filter and size. It runs last, so that one u×u matrix suffices."""
    jaccard = None if euclidean else jaccard_distances(patterns)

    def score(width: int) -> dict[int, Quality]:
        distances = _euclidean(kept[width].astype(np.float32)) if jaccard is None else jaccard
        distinct = {labels.tobytes(): labels for labels in found[width].values()}
        scores = {
            key: assess(labels, counts, distances, noise_as_cluster=euclidean)
            for key, labels in distinct.items()
        }
        return {size: scores[labels.tobytes()] for size, labels in found[width].items()}

    return {width: score(width) for width in found}


def _cluster_real(values: Float[np.ndarray, "n d"], search: Search) -> Clustering:
    from hdbscan import HDBSCAN

    values = values - np.median(values, axis=0)
    ordered = values[np.lexsort(values.T)]  # The library breaks ties by row order.
    sample = np.random.default_rng(0).permutation(ordered)[:REAL_SAMPLE]
    distances, counts = _euclidean(sample), np.ones(len(sample), int)
    np.fill_diagonal(distances, 0)
    found, grid = {}, []
    for size in sorted(set(search.size_grid(len(sample)))):
        found[size] = np.full(len(sample), NOISE)
        if 2 * size <= len(sample):
            model = HDBSCAN(min_cluster_size=size, min_samples=size - 1, metric="precomputed")
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                found[size] = model.fit(distances).labels_
        quality = assess(
            found[size], counts, distances, noise_as_cluster=search.score == "euclidean"
        )
        grid.append(GridPoint(size, 0.0, values.shape[1], quality))
    best = choose(grid, search.max_noise)
    blocks = np.array_split(values, len(values) // 1024 + 1)
    nearest = np.concatenate([_euclidean(block, sample).argmin(axis=1) for block in blocks])
    labels = _by_size(found[best.min_size], np.bincount(nearest, minlength=len(sample)))
    return Clustering(labels[nearest], np.ones(values.shape[1], bool), best, grid, search.max_noise)


def _euclidean(rows: np.ndarray, others: np.ndarray | None = None) -> Float[np.ndarray, "n m"]:
    others = rows if others is None else others
    squares = -2 * rows @ others.T
    squares += (rows**2).sum(axis=1)[:, None]
    squares += (others**2).sum(axis=1)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def _by_size(labels: Int[np.ndarray, " u"], counts: Int[np.ndarray, " u"]) -> Int[np.ndarray, " u"]:
    """Numbers the clusters from the largest down; rows that do not split become cluster 0."""
    if labels.max() < 1:
        return np.zeros_like(labels)
    sizes = np.bincount(labels[labels != NOISE], counts[labels != NOISE])
    return np.append(np.argsort(np.argsort(-sizes, kind="stable")), NOISE)[labels]
