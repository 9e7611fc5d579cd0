"""Groups near-duplicate images into scenes, so that held-out means unseen."""

import hashlib
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int, Shaped

SAME_SCENE = 0.7
"""The correlation of two signatures from which their images show the same scene."""
_LEAF = 1024
_TREES = 8


def signatures(thumbnails: Shaped[np.ndarray, "n 16 16"]) -> Float[np.ndarray, "n 480"]:
    """Unit vectors of the thumbnails' edges, which a change of exposure or tone hardly moves."""
    vectors = np.empty((len(thumbnails), 2 * 16 * 15), np.float32)
    for start in range(0, len(vectors), _LEAF):  # In blocks, to keep the temporaries small.
        vectors[start : start + _LEAF] = _signatures(thumbnails[start : start + _LEAF])
    return vectors


def _signatures(thumbnails: Shaped[np.ndarray, "n 16 16"]) -> Float[np.ndarray, "n 480"]:
    values = np.sqrt(thumbnails.astype(np.float32))
    edges = np.hstack([np.diff(values, axis=axis).reshape(len(values), -1) for axis in (1, 2)])
    # Compressing keeps one strong edge, such as a horizon, from making two photos alike.
    edges = np.sign(edges) * np.sqrt(np.abs(edges))
    edges -= edges.mean(axis=1, keepdims=True)
    return edges / np.maximum(np.linalg.norm(edges, axis=1, keepdims=True), 1e-12)


def find_scenes(*views: Shaped[np.ndarray, "n 16 16"]) -> Int[np.ndarray, " n"]:
    """A scene number for each image, given luminance thumbnails of inputs and perhaps targets.

    Images that are alike in any view share a scene. The numbers are a shuffle that depends on
    the pictures alone, not on their names or order.
    """
    digests = np.array([_digest(*row) for row in zip(*views, strict=True)], np.uint64)
    _, first, index = np.unique(digests, return_index=True, return_inverse=True)
    scenes = np.arange(len(first))
    for view in views:
        for rows, similarity in neighbourhoods(signatures(view[first])):
            a, b = divmod(np.flatnonzero(similarity >= SAME_SCENE), len(rows))
            _join(scenes, rows[a[a < b]], rows[b[a < b]])
    return np.unique(_roots(scenes, index), return_inverse=True)[1]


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


def neighbourhoods(
    vectors: Float[np.ndarray, "n d"],
) -> Iterator[tuple[Int[np.ndarray, " m"], Float[np.ndarray, "m m"]]]:
    """Groups of rows, with their correlations, in which close rows very likely meet.

    A small set is one group. A large one is halved along random directions, several times over,
    which takes n log n time.
    """
    rng = np.random.default_rng(0)
    for _ in range(_TREES if len(vectors) > _LEAF else 1):
        pending = [np.arange(len(vectors))]
        while pending:
            rows = pending.pop()
            if len(rows) <= _LEAF:
                block = vectors[rows]
                yield rows, block @ block.T
            else:
                direction = rng.standard_normal(vectors.shape[1], np.float32)
                blocks = np.array_split(rows, len(rows) // _LEAF)
                order = np.argsort(np.concatenate([vectors[part] @ direction for part in blocks]))
                pending += np.array_split(rows[order], 2)


def _digest(*thumbnails: np.ndarray) -> int:
    data = b"".join(thumbnail.tobytes() for thumbnail in thumbnails)
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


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
