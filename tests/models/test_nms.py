import cv2
import numpy as np
import pytest

from cardie_jax.models.nms import non_max_suppression


def opencv_suppression(boxes, scores, confidence, iou):
    rectangles = np.c_[boxes[:, :2], boxes[:, 2:] - boxes[:, :2]].astype(float)
    kept = [
        (*boxes[index], column[index], label)
        for label, column in enumerate(scores.T)
        for index in cv2.dnn.NMSBoxes(rectangles, column, confidence, iou)
    ]
    return np.reshape(sorted(kept, key=lambda row: -row[4]), (-1, 6))


@pytest.mark.parametrize(("multi_label", "limit"), [(True, 20), (True, 400), (False, 400)])
def test_matches_opencv(rng, multi_label, limit):
    corners = rng.uniform(0, 60, (3, 150, 2))
    boxes = np.float32(np.concatenate([corners, corners + rng.uniform(20, 50, corners.shape)], -1))
    scores = np.float32(rng.random((3, 150, 4)) * np.reshape([1, 0.4, 0.1], (3, 1, 1)))
    found = non_max_suppression(
        boxes, scores, confidence=0.3, iou=0.45, limit=limit, multi_label=multi_label
    )
    if not multi_label:
        scores = scores * (scores == scores.max(-1, keepdims=True))
    for image in range(3):
        expected = opencv_suppression(boxes[image], scores[image], 0.3, 0.45)[:limit]
        rows = np.column_stack([part[image] for part in found])
        np.testing.assert_array_equal(rows[: len(expected)], expected)
        assert (rows[len(expected) :] == [0, 0, 0, 0, 0, -1]).all()


def test_a_box_without_area_is_reported_once():
    found = non_max_suppression(np.ones((1, 1, 4)), np.array([[[0.0, 0.5]]]), limit=3)
    assert found.classes.tolist() == [[1, -1, -1]]
