"""Detectors against Ultralytics' code, which is run as a reference and never copied.

The `ultralytics` package lacks YOLOv5's anchor head. That comes from `yolov5`, a third party's
packaging of Ultralytics' repository.
"""

import copy
import importlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from cardie_jax.models.inference import predictor
from cardie_jax.models.nms import non_max_suppression
from cardie_jax.models.pretrained import load_model
from cardie_jax.models.zoo import ZOO
from tests.parity.makers import assert_close, photos, randomize, to_torch

IMAGES = photos(256, 320)


@pytest.fixture(scope="module")
def maker(tmp_path_factory):
    """Imports the maker's modules offline, with no installs and with settings of their own."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("YOLO_CONFIG_DIR", "YOLOV5_CONFIG_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("settings")))
        patch.setenv("YOLO_OFFLINE", "true")
        patch.setenv("YOLO_AUTOINSTALL", "false")
        importlib.import_module("ultralytics").settings.update(sync=False)
        yield importlib.import_module


def makers_model(maker, name):
    torch.manual_seed(0)
    if ZOO[name].options["anchors"]:
        module = maker("yolov5.models.yolo")
        return module.DetectionModel(Path(module.__file__).with_name(f"{name}.yaml"))
    return maker("ultralytics.nn.tasks").DetectionModel(f"{name.rstrip('u')}.yaml", verbose=False)


def assert_same_candidates(name, path, reference):
    boxes, scores = predictor(load_model(name, path), None)(IMAGES)
    output = reference(to_torch(IMAGES))[0]
    if ZOO[name].options["anchors"]:
        # The maker lists a level's candidates by anchor and then by cell.
        levels = output.split([3 * 256 * 320 // stride**2 for stride in (8, 16, 32)], dim=1)
        output = torch.cat(
            [x.unflatten(1, (3, -1)).transpose(1, 2).flatten(1, 2) for x in levels], 1
        )
        expected = output[..., 4:5] * output[..., 5:]
    else:
        output = output.transpose(1, 2)
        expected = output[..., 4:]
    centre, size = output[..., :2], output[..., 2:4]
    assert_close(boxes, torch.cat([centre - size / 2, centre + size / 2], -1), 2e-5)
    assert_close(scores, expected)


@pytest.mark.parametrize("name", [name for name in ZOO if ZOO[name].task == "detection"])
def test_random_weights_pickled_as_whole_modules(maker, name, tmp_path):
    reference = randomize(makers_model(maker, name), IMAGES).half()
    checkpoint = {"epoch": -1, "model": copy.deepcopy(reference), "ema": None, "optimizer": None}
    # The released YOLOv5 files know their classes as `models.yolo.Detect` and so on.
    torch.save(checkpoint, tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    content = (tmp_path / "a.pt").read_bytes().replace(b"cyolov5.models.", b"cmodels.")
    (tmp_path / "a.pt").write_bytes(content)
    if not ZOO[name].options["anchors"]:
        torch.save(checkpoint, tmp_path / "a.pt")
    assert_same_candidates(name, tmp_path / "a.pt", reference.float())


@pytest.fixture
def real_yolov5n(maker, data):
    path = data / "weights/yolov5n.safetensors"
    reference = makers_model(maker, "yolov5n").eval()
    reference.load_state_dict(safetensors.torch.load_file(path))
    return path, reference


def test_real_yolov5n_weights(real_yolov5n):
    assert_same_candidates("yolov5n", *real_yolov5n)


@pytest.mark.parametrize(("confidence", "multi_label"), [(0.001, True), (0.05, False)])
def test_suppression_of_real_candidates(maker, real_yolov5n, confidence, multi_label):
    boxes, scores = predictor(load_model("yolov5n", real_yolov5n[0]), None)(IMAGES)
    found = non_max_suppression(boxes, scores, confidence=confidence, multi_label=multi_label)
    first, last = np.split(np.asarray(boxes), 2, -1)
    packed = torch.tensor(np.concatenate([(first + last) / 2, last - first, scores], -1)).mT
    expected = maker("ultralytics.utils.nms").non_max_suppression(
        packed, confidence, 0.7, multi_label=multi_label, max_time_img=60
    )
    for boxes, scores, classes, rows in zip(*found, expected, strict=True):
        assert (scores > 0).sum() == len(rows) > 0
        np.testing.assert_allclose(np.c_[boxes, scores, classes][: len(rows)], rows, atol=1e-3)
