"""Tiny ONNX graphs in the layouts that people export, beside the same models as functions."""

import re

import jax
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from cardie_jax.errors import UserError
from cardie_jax.models.recognition import onnx_network
from cardie_jax.models.zoo import IMAGENET
from cardie_jax.robustness.onnx_recogniser import OnnxRecogniser
from cardie_jax.tasks.adverse import adverse
from cardie_jax.tasks.tune import tune
from tests.support import save, scene
from tests.tasks.labelled import BOXES, COLORS, class_folders, coco_set

PLAIN = {"conditions": "none", "enhancers": "none"}


def write_model(path, shape, nodes, constants, outputs=("y",), dtype=TensorProto.FLOAT, **metadata):
    graph = helper.make_graph(
        [helper.make_node(op, ins.split(), [out], **options) for op, ins, out, options in nodes],
        "model",
        [helper.make_tensor_value_info("x", dtype, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, {key: repr(value) for key, value in metadata.items()})
    path.write_bytes(model.SerializeToString())
    return path


def classifier(path, shape, matrix, bias=0, last="Identity", **options):
    """A linear function of the mean colour."""
    nodes = [
        ("Cast", "x", "f", {"to": TensorProto.FLOAT}),
        ("ReduceMean", "f", "mean", {"axes": [2, 3] if shape[1] == 3 else [1, 2], "keepdims": 0}),
        ("MatMul", "mean matrix", "product", {}),
        ("Add", "product bias", "logits", {}),
        (last, "logits", "y", {}),
    ]
    return write_model(path, shape, nodes, {"matrix": matrix, "bias": bias}, **options)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("classes"))


def probabilities(folders, model, **settings):
    [record] = adverse(folders, models=model, **PLAIN, **settings).sweep.records.values()
    return record["probability"]


@pytest.mark.parametrize(
    ("shape", "gain", "options", "settings"),
    [
        (["n", 3, "h", "w"], 1, {}, {"size": "16x24"}),
        (["n", 3, "h", "w"], 1, {"imgsz": [16, 24]}, {}),
        ([5, 16, 24, 3], 1, {"last": "Softmax"}, {}),
        ([1, 16, 24, 3], 1 / 255, {"dtype": TensorProto.UINT8}, {}),
        ([1, 3, 16, 24], 1 / 255, {}, {"std": "1/255", "bgr": True, "classes": "blue,green,red"}),
    ],
)
def test_each_layout_scores_as_the_function(folders, tmp_path, shape, gain, options, settings):
    names = {0: "red", 1: "green", 2: "blue"}
    path = classifier(tmp_path / "net.onnx", shape, 5 * gain * np.eye(3), names=names, **options)
    function = {"net": lambda images: 5 * np.asarray(images).mean((1, 2))[:, ::-1]}
    expected = probabilities(folders, function, size=(16, 24))
    np.testing.assert_allclose(probabilities(folders, path, **settings), expected, rtol=1e-4)


def test_a_classifier_that_wants_scaled_pixels_says_so_and_then_runs(tmp_path, rng):
    for name, tint in COLORS.items():
        for number in range(6):
            save(tmp_path / f"in/{name}/{number}.png", scene(rng, 0.8 + 0.1 * np.array(tint)))
    mean, std = np.array(IMAGENET.mean), np.array(IMAGENET.std)
    undo = 50 * np.diag(std)[:, ::-1], 50 * mean[::-1]
    model = classifier(tmp_path / "net.onnx", [1, 3, 16, 24], *undo)
    with pytest.raises(UserError, match="scaled pixels") as error:
        adverse(tmp_path / "in", models=model, **PLAIN)
    advice = dict(re.findall(r"(mean|std)=([\d.,/]*\d)", str(error.value)))
    assert adverse(tmp_path / "in", models=model, **PLAIN, **advice).results["top1"].item() == 100


def detector(path, outputs, **metadata):
    """Gives constant tables for any 64×128 image."""
    nodes = [("Identity", f"{name}_", name, {}) for name in outputs]
    constants = {f"{name}_": np.array(table)[None] for name, table in outputs.items()}
    return write_model(path, [1, 3, 64, 128], nodes, constants, list(outputs), **metadata)


def layouts():
    """The first photo's box as a car, among candidates that score nothing."""
    left, top, width, height = 2 * np.array(BOXES[0][0])
    corners = [left, top, left + width, top + height]
    centred = [left + width / 2, top + height / 2, width, height]

    def table(*row):
        return np.pad([row], ((0, 20), (0, 0)))

    return {
        "v5": {"y": table(*centred, 0.5, 0.8, 0.1, 0)},
        "v8": {"y": table(*centred, 0.4, 0.05, 0).T},
        "pair": {"scores": table(0.4, 0.05, 0), "boxes": table(*corners)},
        "finished": {"y": table(*corners, 0.4, 0)},
    }


@pytest.mark.parametrize("layout", layouts())
def test_each_detector_layout_finds_the_box(tmp_path, layout):
    files = coco_set(tmp_path)
    for other in "12":
        (files["inputs"] / f"{other}.png").unlink()
    model = detector(tmp_path / "net.onnx", layouts()[layout], names=["car", "person", "kite"])
    result = adverse(**files, models=model, **PLAIN)
    assert result.results[["model", "map"]].to_numpy().tolist() == [["net", 100]]
    assert next(iter(result.sweep.records.values()))["scores"][0, 0] == pytest.approx(0.4)


@pytest.mark.parametrize("layout", layouts())
def test_each_detector_layout_is_read_alike_when_jax_traces_it(tmp_path, layout):
    model = OnnxRecogniser(detector(tmp_path / "net.onnx", layouts()[layout]))
    images, kept = np.zeros((2, 64, 128, 3), "f"), np.array([2, 0])
    traced = jax.jit(lambda images: model.detect(images, 3, kept))(images)
    for ours, expected in zip(traced, model.detect(images, 3, kept), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "options"),
    [([5, 4, 6, 3], {"last": "Softmax"}), (["n", 3, 4, 6], {"dtype": TensorProto.UINT8})],
)
def test_a_classifier_has_the_gradient_of_its_formula(tmp_path, rng, shape, options):
    matrix = rng.random((3, 4), "f")
    stored = matrix / 255 if "dtype" in options else matrix
    model = OnnxRecogniser(classifier(tmp_path / "net.onnx", shape, stored, **options))
    gradient = jax.grad(lambda x: np.float32([1, -1, 0, 0]) @ model.classify(x)[1])
    slopes = gradient(rng.random((2, 4, 6, 3), "f")).sum((1, 2))
    np.testing.assert_allclose(slopes, [[0, 0, 0], matrix[:, 0] - matrix[:, 1]], atol=1e-5)


@pytest.mark.parametrize(
    ("last", "rules", "source"),
    [
        ("Identity", {}, "gradients."),
        ("Softsign", {}, "outputs alone, since there is no rule for ONNX&#39;s Softsign."),
        ("Identity", {"Identity": lambda x: 2 * x}, "outputs alone, since JAX does not reproduce"),
    ],
)
def test_tune_uses_gradients_only_if_jax_reproduces_the_file(
    folders, tmp_path, monkeypatch, last, rules, source
):
    monkeypatch.setattr(onnx_network, "_RULES", onnx_network._RULES | rules)
    path = classifier(tmp_path / "net.onnx", [1, 3, 16, 16], 5 * np.eye(3)[::-1], last=last)
    tune(folders, models=path, mean=0, std=1, steps=1, local=False, workdir=tmp_path / "run")
    assert f"from the model&#39;s {source}" in (tmp_path / "run/report.html").read_text()


def test_an_unknown_layout_is_refused(tmp_path):
    model = OnnxRecogniser(detector(tmp_path / "net.onnx", {"y": np.zeros(7)}))
    with pytest.raises(UserError, match="YOLOv8's"):
        model.detect(np.zeros((1, 64, 128, 3), "f"))
    with pytest.raises(UserError, match="one input"):
        OnnxRecogniser(classifier(tmp_path / "grey.onnx", [1, 8, 8, 1], np.ones((1, 3))))
