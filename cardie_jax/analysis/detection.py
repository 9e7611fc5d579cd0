"""Scores detections: COCO's mAP 50:95 for a set, and a smooth score for one image.

Boxes are (left, top, right, bottom) in fractions of the image, which overlaps do not depend on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from cardie_jax.imaging.color import ArrayT

_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)


class Objects(NamedTuple):
    """The true objects in an image."""

    boxes: Float[np.ndarray, "n 4"]
    classes: Int[np.ndarray, " n"]
    crowd: Bool[np.ndarray, " n"]
    """Regions of many objects, in which a detection is neither right nor wrong."""
    aspect: float | None = None
    """Width over height of the image that the boxes were drawn on, if that is known."""


class Found(NamedTuple):
    """An image's detections. Unused places have score 0 and class −1."""

    boxes: Float[np.ndarray, "k 4"]
    scores: Float[np.ndarray, " k"]
    classes: Int[np.ndarray, " k"]


def overlaps(true: ArrayT, found: ArrayT, crowd: ArrayT) -> ArrayT:
    """Intersection over union, as (n, k), of n true boxes and k found ones, in NumPy or JAX.

    For a `crowd`, the intersection is divided by the found box's area alone, as COCO does.

    >>> true, found = np.array([[0, 0, 2, 2.0]] * 2), np.array([[0, 0, 1, 2.0]])
    >>> overlaps(true, found, np.array([False, True])).tolist()
    [[0.5], [1.0]]
    """
    xp = found.__array_namespace__()
    a, b = true.T[..., None], found.T
    width, height = (xp.minimum(a[i + 2], b[i + 2]) - xp.maximum(a[i], b[i]) for i in (0, 1))
    shared = xp.maximum(width, 0) * xp.maximum(height, 0)
    true_area, found_area = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    union = found_area + xp.where(crowd[:, None], 0, true_area - shared)
    return shared / xp.maximum(union, 1e-12)


class Matches:
    """A set's detections, matched once by COCO's rules, so that any subset's mAP is quick."""

    def __init__(self, truths: Sequence[Objects], found: Sequence[Found]) -> None:
        scores, classes = (np.concatenate([f[field] for f in found]) for field in (1, 2))
        images = np.repeat(np.arange(len(found)), [len(f.scores) for f in found])
        outcomes = np.concatenate(list(map(_match, truths, found, strict=True)), axis=1)
        order, wanted = np.argsort(-scores, kind="stable"), [t.classes[~t.crowd] for t in truths]
        owners = np.repeat(np.arange(len(truths)), list(map(len, wanted)))
        labels = np.concatenate(wanted)
        self._classes = [
            (owners[labels == label], images[rows], outcomes[:, rows])
            for label in np.unique(labels)
            for rows in [order[classes[order] == label]]
        ]

    def mean_average_precision(self, chosen: Bool[np.ndarray, " images"]) -> float:
        """The mAP in [0, 1] of the `chosen` images, over the classes that occur in them."""
        values = [
            _average_precision(row, count)
            for owners, images, outcomes in self._classes
            if (count := chosen[owners].sum())
            for row in outcomes[:, chosen[images]]
        ]
        return float(np.mean(values)) if values else 0.0


def _match(truth: Objects, found: Found) -> Int[np.ndarray, "thresholds k"]:
    """1 for a hit, 0 for a detection in a crowd, and −1 for a false alarm, at each threshold."""
    overlap = overlaps(truth.boxes, found.boxes.astype(float), truth.crowd)
    overlap *= truth.classes[:, None] == found.classes
    in_crowd = overlap[truth.crowd].max(axis=0, initial=0) >= _THRESHOLDS[:, None]
    outcomes, overlap = in_crowd.astype(np.int8) - 1, overlap[~truth.crowd]
    free = np.ones((len(_THRESHOLDS), len(overlap)), bool)
    order = np.argsort(-found.scores, kind="stable")
    for index in order[overlap.max(axis=0, initial=0)[order] >= _THRESHOLDS[0]]:
        offered = overlap[:, index] * free
        hit = offered.max(axis=1) >= _THRESHOLDS
        outcomes[hit, index], free[hit, offered.argmax(axis=1)[hit]] = 1, False
    return outcomes


def _average_precision(outcomes: Int[np.ndarray, " k"], objects: int) -> float:
    """The mean, over 101 levels of recall, of the best precision at that level or beyond."""
    ranks = np.flatnonzero(outcomes[outcomes != 0] > 0) + 1
    hits = np.arange(1, len(ranks) + 1)
    best = np.maximum.accumulate(np.append(hits / ranks, 0)[::-1])[::-1]
    return best[np.searchsorted(hits / objects, _RECALLS)].mean()


def soft_f1(truth: Objects, found: Found) -> float:
    """F1 in which a detection counts as much as its score, and a match as much as its overlap."""
    boxes, classes, crowd = (field[~truth.crowd] for field in truth[:3])
    if not len(boxes):
        return 1 / (1 + float(found.scores.sum()))
    credit = overlaps(boxes, found.boxes, crowd) * (classes[:, None] == found.classes)
    # Neither a box nor a detection may earn more than its best match.
    matched = min((credit * found.scores).max(axis=axis, initial=0).sum() for axis in (0, 1))
    return float(2 * matched / (len(boxes) + found.scores.sum()))
