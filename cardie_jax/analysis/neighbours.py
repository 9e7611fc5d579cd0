"""Finds similar patches among millions, in n log n time, by a tree of k-means cells."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Int8

_LEAF = 256
_COMPARISONS = 2**22
"""A small set gets larger leaves, until it takes about this many comparisons."""
_BRANCHES = 64
_USUAL = np.log(1.02 - np.array([0.95, 0.8]))
"""Bounds on the usual distance to an unrelated patch, from two cosines. A leaf's own mean is too
low where most patches have a true mate, and too high where a leaf is small."""
_LEAST_WEIGHT = 0.25


class Hits(NamedTuple):
    """Pairs of similar patches, with `p` < `q`."""

    p: Int[np.ndarray, " m"]
    q: Int[np.ndarray, " m"]
    weight: Float[np.ndarray, " m"]
    """The log of how many times closer the two are than is usual for such patches."""

    def merge(self, other: "Hits") -> "Hits":
        """The hits of both, each pair once."""
        p, q, weight = map(np.concatenate, zip(self, other, strict=True))
        once = np.unique(p << 32 | q, return_index=True)[1]
        return Hits(p[once], q[once], weight[once])


NO_HITS = Hits(np.empty(0, int), np.empty(0, int), np.empty(0))


def similar_patches(
    patches: Int8[np.ndarray, "n d"], groups: Int[np.ndarray, " n"], seed: int
) -> Hits:
    """Each patch's nearest one of another group in its leaf, where that is unusually near.

    Patches have length 127, or are zero and left out. Each `seed` grows another tree.
    """
    leaf = max(_LEAF, _COMPARISONS // len(patches))
    rows = np.flatnonzero(patches.any(axis=1))
    found: list[tuple] = [NO_HITS]
    for cell in _leaves(patches, rows, leaf, np.random.default_rng(seed)):
        vectors, labels = patches.take(cell, 0).astype(np.float32), groups[cell].astype(np.int32)
        likeness = vectors @ vectors.T.copy()
        np.putmask(likeness, labels[:, None] == labels, 0)
        nearest = likeness.argmax(axis=1)
        distance = np.log(1.02 - likeness[np.arange(len(cell)), nearest] / 127**2)
        weight = min(max(distance.sum() / len(cell), _USUAL[0]), _USUAL[1]) - distance
        near = weight > _LEAST_WEIGHT
        found.append((cell[near], cell[nearest[near]], weight[near]))
    p, q, weight = map(np.concatenate, zip(*found, strict=True))
    return Hits(np.minimum(p, q), np.maximum(p, q), weight)


def _leaves(
    patches: Int8[np.ndarray, "n d"], rows: np.ndarray, size: int, rng: np.random.Generator
) -> Iterator[Int[np.ndarray, " m"]]:
    """Divides `rows` among their nearest centres, and again, into cells of 2 to `size` rows."""
    if len(rows) <= size:
        yield from [rows] * (len(rows) > 1)
        return
    centres = _centres(patches, rows, min(_BRANCHES, 2 * len(rows) // size + 1), rng)
    blocks = (rows[start : start + 2048] for start in range(0, len(rows), 2048))
    nearest = np.concatenate(
        [(patches.take(block, 0).astype(np.float32) @ centres).argmax(axis=1) for block in blocks]
    ).astype(np.uint8)
    sizes = np.bincount(nearest)
    # No centres can part equal patches, so these are halved.
    ends = sizes.cumsum()[:-1] if sizes.max() < 0.9 * len(rows) else [len(rows) // 2]
    for cell in np.split(rows[nearest.argsort(kind="stable")], ends):
        yield from _leaves(patches, cell, size, rng)


def _centres(
    patches: Int8[np.ndarray, "n d"], rows: np.ndarray, count: int, rng: np.random.Generator
) -> Float[np.ndarray, "d count"]:
    """Unit vectors from one step of k-means on a sample."""
    sample = patches[rows[rng.integers(len(rows), size=16 * count)]].astype(np.float32)
    members = np.eye(count, dtype=np.float32)[(sample @ sample[:count].T).argmax(axis=1)]
    centres = sample.T @ members
    return centres / np.maximum(np.linalg.norm(centres, axis=0), 1)
