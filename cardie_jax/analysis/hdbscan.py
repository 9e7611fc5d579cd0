"""HDBSCAN on distinct rows with counts.

Edges of equal weight leave the hierarchy together and clusters are chosen by excess of mass, so
the result is exact, free of row order, and costs the same however often each row occurs.
"""

import dataclasses
import itertools
import math

import numpy as np
from jaxtyping import Bool, Float, Int

NOISE = -1


def jaccard_distances(patterns: Bool[np.ndarray, "u d"]) -> Float[np.ndarray, "u u"]:
    """1 − |A ∩ B| / |A ∪ B| for all pairs of rows; two empty rows are at distance 0."""
    ones = patterns.astype(np.float32)
    sizes, distances = ones.sum(axis=1), np.empty((len(ones), len(ones)), np.float32)
    for start in range(0, len(ones), 256):  # In blocks, so that only the result is large.
        rows = slice(start, start + 256)
        shared = ones[rows] @ ones.T
        either = np.add.outer(sizes[rows], sizes) - shared
        distances[rows] = (either - shared) / np.maximum(either, 1)
    return distances


def hdbscan_counts(
    distances: Float[np.ndarray, "u u"], counts: Int[np.ndarray, " u"], sizes: list[int]
) -> Int[np.ndarray, "sizes u"]:
    """Labels distinct rows once for each minimum cluster size; all `NOISE` if they do not split.

    `min_samples` equals the size, and counts the point itself.
    """
    cores, which = np.unique(_core_distances(distances, counts, sizes), axis=0, return_inverse=True)
    trees = _spanning_trees(distances, cores)
    return np.array(
        [_select(trees[k], counts.tolist(), size) for k, size in zip(which, sizes, strict=True)]
    )


def _core_distances(
    distances: Float[np.ndarray, "u u"], counts: Int[np.ndarray, " u"], sizes: list[int]
) -> Float[np.ndarray, "sizes u"]:
    """The radius around each row that holds `size` points."""
    cores = np.empty((len(sizes), len(counts)), distances.dtype)
    for i, row in enumerate(distances):
        order = row.argsort()
        reach = counts[order].cumsum().searchsorted(sizes)
        cores[:, i] = row[order.take(reach, mode="clip")]
    return cores


def _spanning_trees(
    distances: Float[np.ndarray, "u u"], cores: Float[np.ndarray, "t u"]
) -> list[list[tuple[float, int, int]]]:
    """Prim's algorithm on mutual reachability, for every row of `cores` at once.

    Each newcomer is linked to the one before it rather than to its nearest neighbour, which
    gives the same components at every threshold.
    """
    trees, size = np.arange(len(cores)), cores.shape[1]
    order, weights = np.zeros((size, len(cores)), int), np.zeros((size, len(cores)))
    floor, nearest = cores.copy(), np.full_like(cores, np.inf)
    for step in range(1, size):
        last = order[step - 1]
        floor[trees, last] = nearest[trees, last] = np.inf
        reach = np.maximum(distances[last], floor)
        reach = np.maximum(reach, cores[trees, last, None])
        order[step] = np.minimum(nearest, reach, out=nearest).argmin(axis=1)
        weights[step] = nearest[trees, order[step]]
    return [
        sorted(zip(weight[1:], rows[:-1], rows[1:], strict=True))
        for weight, rows in zip(weights.T.tolist(), order.T.tolist(), strict=True)
    ]


@dataclasses.dataclass(eq=False, slots=True)
class _Component:
    """Connected rows, seen from the dense end of the hierarchy."""

    rows: list[int]
    size: int
    mass: float
    """The sum, over its points, of the density at which each leaves it or it splits."""
    chosen: list[list[int]]
    """The best clusters strictly inside it."""
    chosen_stability: float = 0.0


def _select(edges: list[tuple[float, int, int]], counts: list[int], min_size: int) -> list[int]:
    owner = [_Component([row], count, math.inf, []) for row, count in enumerate(counts)]
    for weight, tied in itertools.groupby(edges, key=lambda edge: edge[0]):
        for parts in _connected([(owner[a], owner[b]) for _, a, b in tied]):
            merged = _merge(parts, 1 / weight, min_size)
            for row in merged.rows:
                owner[row] = merged
    labels = [NOISE] * len(counts)
    for label, rows in enumerate(sorted(owner[0].chosen, key=min)):
        for row in rows:
            labels[row] = label
    return labels


def _connected(links: list[tuple[_Component, _Component]]) -> list[list[_Component]]:
    """Joins links into chains; in Prim's order a component has one neighbour on each side."""
    following = dict(links)
    chains = [[first] for first in following.keys() - following.values()]
    for chain in chains:
        while chain[-1] in following:
            chain.append(following[chain[-1]])
    return chains


def _merge(parts: list[_Component], density: float, min_size: int) -> _Component:
    size = sum(part.size for part in parts)
    merged = _Component([row for part in parts for row in part.rows], size, size * density, [])
    large = [part for part in parts if part.size >= min_size]
    if len(large) == 1:  # The same cluster, with the points that fall out of it here.
        merged.mass += large[0].mass - large[0].size * density
        merged.chosen, merged.chosen_stability = large[0].chosen, large[0].chosen_stability
        return merged
    for child in large:
        stability = child.mass - child.size * density
        merged.chosen += [child.rows] if stability >= child.chosen_stability else child.chosen
        merged.chosen_stability += max(stability, child.chosen_stability)
    return merged
