"""The scenes and gains of release 0.1, which resumed runs need.

That release stored only a digest of a run's split, so the split has to be found again. Nothing
here may change: any other result would make those runs refuse to resume.
"""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int, Shaped, UInt16

from cardie_jax.analysis.scenes import join_scenes
from cardie_jax.auditing.curve_gain import tone_bins
from cardie_jax.files.srgb import as_dtype
from cardie_jax.imaging.sampling import pick_grid

_LUMA = np.array([19595, 38470, 7471], np.uint32)
_SAME_SCENE = 0.7
_LEAF, _TREES = 1024, 8


def first_thumbnails(sides: Sequence[Shaped[np.ndarray, "h w 3"]]) -> UInt16[np.ndarray, "s 16 16"]:
    """The luminance of an image and of its target, if it has one, at 16×16."""
    grids = np.stack([as_dtype(pick_grid(side, 128), np.uint16) for side in sides])
    levels = (grids @ _LUMA + 2**15) >> 16
    return (levels.reshape(-1, 16, 8, 16, 8).sum(axis=(2, 4)) // 64).astype(np.uint16)


def first_scenes(thumbnails: UInt16[np.ndarray, "n s 16 16"]) -> Int[np.ndarray, " n"]:
    """Joins the images whose edges correlate on either side. Scenes are in order of a digest."""
    hashes = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in thumbnails)
    digests = np.array([int.from_bytes(value) for value in hashes], np.uint64)
    _, first, index = np.unique(digests, return_index=True, return_inverse=True)
    scenes = np.arange(len(first))
    for side in thumbnails[first].swapaxes(0, 1):
        vectors = _signatures(side)
        for rows in _neighbourhoods(vectors):
            block = vectors[rows]
            a, b = np.nonzero(np.triu(block @ block.T >= _SAME_SCENE, 1))
            if len(a):
                scenes = join_scenes(scenes, rows[a], rows[b])
    return scenes[index]


def first_gains(sides: Sequence[Shaped[np.ndarray, "h w 3"]]) -> Float[np.ndarray, "3"]:
    """A pair's log gains, with each of the input's levels moved to the middle of its tone bin."""
    grids = (as_dtype(pick_grid(pick_grid(side, 128), 64), np.uint16) for side in sides)
    before, after = (grid.reshape(-1, 3) for grid in grids)
    unit = np.linspace(0, 1, 1000) ** 4
    binned = np.interp(tone_bins()[before], 255 * unit + 64 * unit**0.25, unit)
    return np.log((after.sum(axis=0) / 65535 + 4) / (binned.sum(axis=0) + 4))


def _signatures(thumbnails: UInt16[np.ndarray, "n 16 16"]) -> Float[np.ndarray, "n 480"]:
    values = np.sqrt(thumbnails.astype(np.float32))
    edges = np.hstack([np.diff(values, axis=axis).reshape(len(values), -1) for axis in (1, 2)])
    edges = np.sign(edges) * np.sqrt(np.abs(edges))
    edges -= edges.mean(axis=1, keepdims=True)
    return edges / np.maximum(np.linalg.norm(edges, axis=1, keepdims=True), 1e-12)


def _neighbourhoods(vectors: Float[np.ndarray, "n d"]) -> Iterator[Int[np.ndarray, " m"]]:
    """The leaves of random-projection trees."""
    rng = np.random.default_rng(0)
    for _ in range(_TREES if len(vectors) > _LEAF else 1):
        pending = [np.arange(len(vectors))]
        while pending:
            rows = pending.pop()
            if len(rows) <= _LEAF:
                yield rows
            else:
                direction = rng.standard_normal(vectors.shape[1:], np.float32)
                blocks = np.array_split(rows, len(rows) // _LEAF)
                order = np.argsort(np.concatenate([vectors[part] @ direction for part in blocks]))
                pending += np.array_split(rows[order], 2)
