"""Scores detections: COCO's mAP 50:95 for a set, and a smooth score for one image.

Boxes are (left, top, right, bottom) in fractions of the image, which overlaps do not depend on.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

_GROUPS = 10
_SCALE = 1000


class Objects(NamedTuple):
    """The true objects in an image."""

    boxes: Float[np.ndarray, "n 4"]
    classes: Int[np.ndarray, " n"]
    crowd: Bool[np.ndarray, " n"]
    """Regions of many objects, in which a detection is neither right nor wrong."""
    aspect: float | None = None
    """Width over height of the image that the boxes were drawn on, if that is known."""


class Found(NamedTuple):
    """An image's detections. Unused places have score 0."""

    boxes: Float[np.ndarray, "k 4"]
    scores: Float[np.ndarray, " k"]
    classes: Int[np.ndarray, " k"]


def mean_average_precision(
    truths: Sequence[Objects], found: Sequence[Found]
) -> tuple[float, Float[np.ndarray, " groups"]]:
    """The mAP in [0, 1], and its jackknife pseudo-values over ten groups of images.

    mAP is not a mean over images, but an interval for the mean of these values is one for it.
    """
    from faster_coco_eval import COCOeval_faster

    true, predicted = _as_coco(truths, found)
    images, groups = np.arange(len(truths)), min(_GROUPS, len(truths))

    def evaluate(chosen: np.ndarray) -> float:
        evaluation = COCOeval_faster(true, predicted, "bbox")
        params = evaluation.params
        params.imgIds, params.maxDets = chosen.tolist(), [100]
        params.areaRng, params.areaRngLbl = params.areaRng[:1], ["all"]
        evaluation.evaluate()
        evaluation.accumulate()
        precision = evaluation.eval["precision"]
        return float(precision[precision >= 0].mean()) if (precision >= 0).any() else 0.0

    whole = evaluate(images)
    without = [evaluate(images[images % groups != group]) for group in range(groups) if groups > 1]
    return whole, groups * whole - (groups - 1) * np.array(without or [0.0])


def soft_f1(truth: Objects, found: Found) -> float:
    """F1 in which a detection counts as much as its score, and a match as much as its overlap."""
    from faster_coco_eval import mask

    boxes, classes = truth.boxes[~truth.crowd], truth.classes[~truth.crowd]
    if not len(boxes):
        return 1 / (1 + float(found.scores.sum()))
    overlaps = mask.iou(_sized(found.boxes), _sized(boxes), [0] * len(boxes))
    credit = overlaps * (found.classes[:, None] == classes) * found.scores[:, None]
    # Neither a box nor a detection may earn more than its best match.
    matched = min(credit.max(axis=axis, initial=0).sum() for axis in (0, 1))
    return float(2 * matched / (len(boxes) + found.scores.sum()))


def _as_coco(truths: Sequence[Objects], found: Sequence[Found]) -> list[Any]:
    from faster_coco_eval import COCO

    classes = np.unique(np.concatenate([truth.classes for truth in truths])).tolist()
    shared = {
        "images": [{"id": image} for image in range(len(truths))],
        "categories": [{"id": label} for label in classes],
    }
    true = _annotations([(t.boxes, t.classes, t.crowd.astype(int)) for t in truths], "iscrowd")
    predicted = _annotations([(f.boxes, f.classes, f.scores) for f in found], "score")
    return [COCO(shared | {"annotations": entries}) for entries in (true, predicted)]


def _annotations(images: list[tuple[np.ndarray, ...]], field: str) -> list[dict[str, Any]]:
    entries = [
        {"image_id": image, "category_id": label, "bbox": box, "area": 1.0, field: value}
        for image, (boxes, classes, values) in enumerate(images)
        for box, label, value in zip(_sized(boxes), classes.tolist(), values.tolist(), strict=True)
        if label >= 0
    ]
    return [entry | {"id": number} for number, entry in enumerate(entries, 1)]


def _sized(boxes: Float[np.ndarray, "n 4"]) -> list[list[float]]:
    """As the evaluator takes them: left, top, width and height."""
    return (_SCALE * np.c_[boxes[:, :2], boxes[:, 2:] - boxes[:, :2]].astype(float)).tolist()
