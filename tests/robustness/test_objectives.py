import dataclasses
import types

import jax
import numpy as np

from cardie_jax.data.framing import Framing
from cardie_jax.data.labelled_sets import LabelSettings, open_labelled
from cardie_jax.robustness.objectives import Boxes, Chances, draw_examples, example_loss
from tests.tasks.labelled import coco_set


def test_a_crop_keeps_each_box_on_its_object(tmp_path):
    images = open_labelled(LabelSettings(**{k: str(v) for k, v in coco_set(tmp_path).items()}))
    model = types.SimpleNamespace(framing=Framing("letterbox", 128, 256), suppression=1, network=1)
    truth = {"0.png": images.labels.truths["0.png"]}  # Its box covers 96×80 pixels of the frame.
    images = dataclasses.replace(images, labels=images.labels._replace(truths=truth))
    wanted = []
    for example in draw_examples(images, model, {"original": None}, 20, seed=0):
        assert example.pixels.shape == (1, 64, 128, 3)
        rows, columns = np.nonzero(example.pixels[0, ..., 0] > 135)
        bright = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(example.target.corners[0], bright, atol=1)
        wanted.append(len(rows) > 0.4 * 96 * 80)
        assert example.target.weights.tolist() == [wanted[-1]] + [0] * 15
    assert set(wanted) == {True, False}


def test_a_classifier_does_best_by_giving_the_clean_photos_chances(rng):
    logits = rng.normal(size=(1, 5)).astype(np.float32)
    slopes = jax.grad(example_loss)
    target = Chances(jax.nn.softmax(logits[0]))
    np.testing.assert_allclose(slopes(logits, target), 0, atol=1e-7)
    assert example_loss(2 * logits, target) > example_loss(logits, target)


def test_the_detection_loss_orders_answers_as_map_does():
    corners = np.float32([[0, 0, 10, 10], [50, 50, 90, 90]])
    true = Boxes(corners, np.array([1, 1]), np.array([False, True]), np.float32([1, 0]), np.ones(2))

    def loss(box=(0, 0, 10, 10), score=0.8, elsewhere=0.0, in_crowd=0.0, label=1):
        boxes = np.float32([box, (20, 20, 30, 30), (60, 60, 65, 65)])
        scores = np.outer([score, elsewhere, in_crowd], np.eye(2)[label])
        return float(jax.jit(example_loss)((boxes[None], scores[None]), true))

    assert loss(in_crowd=0.9) == loss() < loss(score=0.4) < loss(score=0) < loss(label=0)
    assert loss() < loss(box=(0, 0, 10, 8)) < loss(box=(0, 0, 10, 6)) < loss(box=(0, 0, 10, 2))
    assert loss() < loss(elsewhere=0.2) < loss(elsewhere=0.9)
