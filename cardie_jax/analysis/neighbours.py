"""Finds similar patches among millions, in n log n time, by a tree of k-means cells."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Int8, Int32

from cardie_jax.files.parallel import thread_map

_LEAF = 256
_COMPARISONS = 2**22
"""A small set gets larger leaves, until it takes about this many comparisons."""
_BRANCHES = 64
_LEAVES_AT_ONCE = 12
_USUAL = np.log(1.02 - np.array([0.95, 0.8]))
"""Bounds on the usual distance to an unrelated patch, from two cosines. A leaf's own mean is too
low where most patches have a true mate, and too high where a leaf is small."""
_LEAST_WEIGHT = 0.25


class Hits(NamedTuple):
    """Pairs of similar patches, with `p` < `q`."""

    p: Int32[np.ndarray, " m"]
    q: Int32[np.ndarray, " m"]
    weight: Float[np.ndarray, " m"]
    """The log of how many times closer the two are than is usual for such patches."""

    def merge(self, other: Hits) -> Hits:
        """The hits of both, each pair once, with the weight that it has here if any."""
        both = Hits(*map(np.concatenate, zip(self, other, strict=True)))
        return both.take(np.unique(both.p.astype(int) << 32 | both.q, return_index=True)[1])

    def take(self, rows: np.ndarray) -> Hits:
        """Some of the hits."""
        return Hits(*(field[rows] for field in self))


NO_HITS = Hits(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))


def similar_patches(
    patches: Int8[np.ndarray, "n d"], groups: Int[np.ndarray, " n"], seed: int
) -> Hits:
    """Each patch's nearest one of another group in its leaf, where that is unusually near.

    Patches have length 127, or are zero and left out. Each `seed` grows another tree.
    """
    leaf = max(_LEAF, _COMPARISONS // len(patches))
    rows = np.flatnonzero(patches.any(axis=1)).astype(np.int32)
    leaves = sorted(_leaves(patches, rows, leaf, np.random.default_rng(seed)), key=len)
    groups = groups.astype(np.int32)
    batches = batched(leaves, max(_LEAVES_AT_ONCE * _LEAF**2 // leaf**2, 1))
    found = thread_map(lambda batch: _leaf_hits(patches, groups, batch), batches)
    return Hits(*map(np.concatenate, zip(NO_HITS, *found, strict=True)))


def _leaf_hits(
    patches: Int8[np.ndarray, "n d"], groups: Int[np.ndarray, " n"], leaves: Sequence[np.ndarray]
) -> Hits:
    """Compares all with all in each leaf. The leaves are padded to the size of the last."""
    sizes = np.array([len(leaf) for leaf in leaves])
    real = np.arange(sizes[-1]) < sizes[:, None]
    rows = np.array([leaf[0] for leaf in leaves])[:, None].repeat(sizes[-1], axis=1)
    rows[real] = np.concatenate(leaves)
    vectors, labels = patches.take(rows, 0).astype(np.float32), groups[rows]
    likeness = vectors @ vectors.swapaxes(1, 2).copy()
    likeness *= labels[:, :, None] != labels[:, None]
    nearest = likeness.argmax(axis=2)
    distance = np.log(1.02 - np.take_along_axis(likeness, nearest[..., None], 2)[..., 0] / 127**2)
    weight = distance.mean(axis=1, where=real, keepdims=True).clip(*_USUAL) - distance
    near = real & (weight > _LEAST_WEIGHT)
    p, q = rows[near], np.take_along_axis(rows, nearest, 1)[near]
    return Hits(np.minimum(p, q), np.maximum(p, q), weight[near])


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
