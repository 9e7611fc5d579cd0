"""Groups the photos of one scene, so that held-out means unseen.

Comparing all photos with all would take quadratic time. Instead, each round finds similar patches
in different scenes, lets each photo propose the partner that its patches favour, and verifies the
proposals. Whole views go first, since they also match after a resize to another shape.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int, Int8, Shaped, UInt8

from cardie_jax.analysis.neighbours import NO_HITS, Hits, similar_patches
from cardie_jax.analysis.overlaps import (
    RELATIVE_POSES,
    SAME_SCENE,
    Warps,
    align,
    landmark_warps,
    pose_warps,
)
from cardie_jax.files.parallel import thread_map
from cardie_jax.imaging.measures.sketches import Sketches, outlines

_VIEW_ROUNDS, _LANDMARK_ROUNDS = 2, 4
"""A set of over 16,000 photos gets another round of landmarks for each doubling."""
_LEAST_VOTES = 0.5
"""The summed weight of hits from which a pair of photos is worth verifying."""
_CHUNK = 64


class Links(NamedTuple):
    """Verified pairs of photos, with the warp from `a` to `b`."""

    a: Int[np.ndarray, " m"]
    b: Int[np.ndarray, " m"]
    warps: Warps


class Scenes(NamedTuple):
    """The scenes of a set, and the evidence for them. Copies of one picture need no link."""

    labels: Int[np.ndarray, " n"]
    """A number from 0 for each photo. It depends on the pictures alone, not on their order."""
    links: Links


def find_scenes(sketches: Sketches) -> Scenes:
    """Joins photos that overlap, and those that a chain of overlaps connects."""
    _, rows, index = np.unique(sketches.digests, return_index=True, return_inverse=True)
    search = _SceneSearch(sketches, rows)
    wholes = [outlines(sketches.views[chunk]) for chunk in _chunks(rows)]
    patches, poses = map(np.concatenate, zip(*wholes, strict=True))
    search.run(patches, poses, rounds=_VIEW_ROUNDS)
    rounds = _LANDMARK_ROUNDS + (len(rows) // 16_000).bit_length()
    search.run(sketches.patches[rows], sketches.poses[rows], rounds=rounds)
    a, b, warps = map(np.concatenate, zip(*search.links, strict=True))
    return Scenes(search.labels[index], Links(rows[a], rows[b], warps))


class _SceneSearch:
    """The scenes found so far among some `rows` of a set. Its indices count within those rows."""

    def __init__(self, sketches: Sketches, rows: Int[np.ndarray, " n"]) -> None:
        self._sketches, self._rows = sketches, rows
        self.labels = np.arange(len(rows))
        self.links = [Links(NO_HITS.p, NO_HITS.q, pose_warps(NO_HITS.p))]

    def run(
        self, patches: Int8[np.ndarray, "n k 36"], poses: UInt8[np.ndarray, "n k"], *, rounds: int
    ) -> None:
        """Searches with `k` patches for each photo: its landmarks, or its whole view."""
        hits, k = NO_HITS, poses.shape[1]
        for seed in range(rounds):
            hits = hits.merge(similar_patches(patches.reshape(-1, 36), self.labels.repeat(k), seed))
            hits = hits.take(self.labels[hits.p // k] != self.labels[hits.q // k])
            turns = RELATIVE_POSES[poses.take(hits.p), poses.take(hits.q)]
            keys = ((hits.p // k).astype(int) * len(poses) + hits.q // k) * 8 + turns
            chosen = _proposals(hits, keys, k)
            # A true pair can fail from a misleading hit, so strong evidence gets another try.
            hits.weight[pd.Index(keys).isin(keys[chosen])] /= 2
            hits.weight[chosen] = 0
            (a, i), (b, j) = divmod(hits.p[chosen], k), divmod(hits.q[chosen], k)
            seeds = np.column_stack([a, b, i, j, turns[chosen]])
            del keys  # A large set has millions, and the next merge is the peak of its memory.
            found = list(thread_map(lambda rows: self._verify(rows, whole=k == 1), _chunks(seeds)))
            self.links += found
            a, b, _ = map(np.concatenate, zip(*self.links, strict=True))
            self.labels = join_scenes(self.labels, a, b)

    def _verify(self, seeds: Int[np.ndarray, "m 5"], whole: bool) -> Links:
        a, b, i, j, turns = seeds.T
        first, second = (self._sketches.take(self._rows[side]) for side in (a, b))
        warps, same = pose_warps(turns), np.ones(len(a), bool)
        if whole:  # The shapes may differ, so both are blurred as squares.
            first, second = (side._replace(stretches=np.ones(len(a))) for side in (first, second))
        else:
            warps, same = landmark_warps(first, second, i, j)
        if same.any():
            warps[same], scores = align(first.take(same), second.take(same), warps[same])
            same[same] = scores >= SAME_SCENE
        return Links(a[same], b[same], warps[same])


def _proposals(hits: Hits, keys: np.ndarray, k: int) -> Int[np.ndarray, " m"]:
    """For each photo, the best of the hits with the partner and pose that weigh most."""
    rows = np.argsort(-hits.weight)
    _, best, index = np.unique(keys[rows], return_index=True, return_inverse=True)
    votes = np.bincount(index, hits.weight[rows])
    ranked = rows[best[np.argsort(-votes)][: np.count_nonzero(votes > _LEAST_VOTES)]]
    photos = np.column_stack([hits.p[ranked], hits.q[ranked]]).ravel() // k
    return ranked[np.unique(np.unique(photos, return_index=True)[1] // 2)]


def _chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))


def join_groups(scenes: Int[np.ndarray, " n"], groups: Shaped[np.ndarray, " n"]) -> np.ndarray:
    """Merges the scenes of images with equal `groups`. A missing group joins nothing."""
    codes = pd.factorize(groups)[0]
    rows = np.flatnonzero(codes >= 0)
    _, first, index = np.unique(codes[rows], return_index=True, return_inverse=True)
    return join_scenes(scenes, rows, rows[first[index]])


def join_scenes(
    scenes: Int[np.ndarray, " n"], a: Int[np.ndarray, " m"], b: Int[np.ndarray, " m"]
) -> Int[np.ndarray, " n"]:
    """Merges the scenes of images `a[k]` and `b[k]`, and numbers them by their lowest number."""
    parents = np.arange(scenes.max() + 1)
    _join(parents, scenes[a], scenes[b])
    return np.unique(_roots(parents, scenes), return_inverse=True)[1]


def scene_folds(scenes: Int[np.ndarray, " n"], folds: int, seed: int = 0) -> Int[np.ndarray, " n"]:
    """Deals whole scenes, largest first, each to the fold that has the fewest images so far."""
    _, index, sizes = np.unique(scenes, return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    fold_of, filled = np.zeros(len(sizes), int), [0] * folds
    for scene in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        fold_of[scene] = fold = filled.index(min(filled))
        filled[fold] += sizes[scene]
    return fold_of[index]


def _roots(parents: np.ndarray, rows: np.ndarray) -> np.ndarray:
    roots = parents[rows]
    while (parents[roots] != roots).any():
        roots = parents[rows] = parents[roots]
    return roots


def _join(parents: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """Union–find on whole arrays of links; the lowest row of a scene is its root."""
    while len(a):
        a, b = _roots(parents, a), _roots(parents, b)
        a, b = np.minimum(a, b)[a != b], np.maximum(a, b)[a != b]
        np.minimum.at(parents, b, a)
