import numpy as np
import pytest
import scipy.stats
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cardie_jax.analysis.detection import Found, Objects, soft_f1
from cardie_jax.analysis.scenes import scene_folds
from cardie_jax.robustness.results import Cell
from tests.robustness.sweeps import sweep_of


def detections(rng, images):
    truths, found = [], []
    for count in rng.integers(0, 6, images):
        corner = rng.uniform(0, 0.5, (count, 2))
        boxes = np.c_[corner, corner + rng.uniform(0.2, 0.5, (count, 2))]
        truths.append(Objects(boxes, rng.integers(0, 3, count), rng.random(count) < 0.1))
        guesses = np.tile(boxes, (2, 1)) + rng.normal(0, 0.02, (2 * count, 4))
        classes = np.r_[truths[-1].classes, rng.integers(-1, 4, count)]
        found.append(Found(guesses, rng.random(2 * count), classes))
    return truths, found


def official_map(truths, found, size=(640, 427, 640, 427)):
    def entries(image, boxes, classes, values, field):
        for box, label, value in zip(boxes * size, classes, values, strict=True):
            bbox = [*box[:2], *(box[2:] - box[:2])]
            yield {"image_id": image, "category_id": label, "bbox": bbox, field: value}

    true = [e for i, t in enumerate(truths) for e in entries(i, *t[:3], "iscrowd")]
    guessed = [e for i, f in enumerate(found) for e in entries(i, *f[::2], f.scores, "score")]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": i} for i in range(len(truths))],
        "categories": [{"id": i} for i in range(4)],
        "annotations": [e | {"id": i, "area": 1} for i, e in enumerate(true, 1)],
    }
    coco.createIndex()
    evaluation = COCOeval(coco, coco.loadRes(guessed), "bbox")
    for stage in evaluation.evaluate, evaluation.accumulate, evaluation.summarize:
        stage()
    return evaluation.stats[0]


def test_map_its_jackknife_and_its_clusters_match_pycocotools(rng):
    truths, found = detections(rng, 30)
    record = {
        field: np.stack(
            [np.concatenate([f[i], np.full((10, *f[i].shape[1:]), pad)])[:10] for f in found]
        )
        for i, (field, pad) in enumerate(zip(Found._fields, (0, 0, -1), strict=True))
    }
    cell, scenes = Cell("net", "original", "none"), np.arange(30) // 3
    sweep = sweep_of({cell: record}, scenes, truths, np.where(scenes < 6, "day", "night"))

    def official(chosen):
        return 100 * official_map(
            *([xs[i] for i in np.flatnonzero(chosen)] for xs in (truths, found))
        )

    value, samples, _ = sweep.scores(cell)["map"]
    assert 10 < value == pytest.approx(official(scenes >= 0))
    assert samples[3] == pytest.approx(10 * value - 9 * official(scene_folds(scenes, 10) != 3))
    by_cluster = sweep.clusters().set_index("cluster")["score"]
    assert by_cluster["night"] == pytest.approx(official(scenes >= 6))


def test_repeating_a_scene_does_not_narrow_an_interval(rng):
    ranks = {Cell("net", "original", e): rng.integers(0, 2, 20) for e in ("none", "x")}
    once, tenfold = (
        sweep_of({c: {"rank": r.repeat(n)} for c, r in ranks.items()}, np.arange(20).repeat(n))
        for n in (1, 10)
    )
    assert tenfold.gain([*ranks][1:]) == pytest.approx(once.gain([*ranks][1:]))


def test_soft_f1_counts_scores_overlaps_and_false_alarms():
    truth = Objects(np.array([[0, 0, 0.5, 1]]), np.array([2]), np.array([False]))
    boxes = np.array([[0, 0, 1, 1], [0, 0, 0.5, 1]])
    assert soft_f1(truth, Found(boxes, np.array([0, 1.0]), np.array([-1, 2]))) == 1
    mixed = Found(boxes, np.array([0.8, 0.2]), np.array([2, 1]))
    assert soft_f1(truth, mixed) == pytest.approx(2 * 0.8 * 0.5 / (1 + 1))


def test_one_detection_does_not_find_two_objects():
    box = np.array([[0.1, 0.1, 0.5, 0.5]])
    twins = Objects(box.repeat(2, 0), np.array([2, 2]), np.zeros(2, bool))
    assert soft_f1(twins, Found(box, np.array([1.0]), np.array([2]))) == pytest.approx(2 / 3)


def test_changes_are_paired_t_intervals(rng):
    cells = [Cell(m, c, e) for m in "ab" for c in ("original", "fog") for e in ("none", "x")]
    ranks = {cell: rng.integers(0, 8, 50) for cell in cells}
    sweep = sweep_of({cell: {"rank": rank} for cell, rank in ranks.items()}, 50)
    changes = sweep.changes().set_index(["model", "condition", "enhancer", "varied", "metric"])

    def top5(*cells):
        return 100 * np.mean([ranks[cell] < 5 for cell in cells], axis=0)

    for row, after, before in [
        (("a", "fog", "x", "enhancer"), top5(cells[3]), top5(cells[2])),
        (("b", "fog", "none", "condition"), top5(cells[6]), top5(cells[4])),
        (("b", "mean", "none", "model"), top5(cells[4], cells[6]), top5(cells[0], cells[2])),
    ]:
        expected = (
            (after - before).mean(),
            *scipy.stats.ttest_rel(after, before).confidence_interval(),
        )
        found = changes.loc[(*row, "top5"), ["change", "low", "high"]]
        assert found.tolist() == pytest.approx(expected)
