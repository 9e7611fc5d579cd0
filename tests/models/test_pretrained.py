"""The zoo, without downloads. `tests/parity` compares outputs with the makers' own code."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from flax import nnx
from PIL import Image, ImageOps

from cardie_jax.data.classes import COCO_CLASSES
from cardie_jax.errors import UserError
from cardie_jax.models.inference import normalize, predictor
from cardie_jax.models.nms import non_max_suppression
from cardie_jax.models.pretrained import load_model, replace_head
from cardie_jax.models.recognition import googlenet, resnet, vit
from cardie_jax.models.weights.porting import load_tensors, tensor_name
from cardie_jax.models.zoo import IMAGENET, LETTERBOX_GREY, ZOO
from tests.models.weights import abstract, torch_tensors

DFL = 16  # Ultralytics counts the fixed weights of the anchor-free head's expectation.
PUBLISHED_PARAMETERS = {
    "resnet18": 11_689_512,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "googlenet": 6_624_904,
    "vit_b16": 86_567_656,
    "vit_b32": 88_224_232,
    "yolov5n": 1_872_157,
    "yolov5m": 21_190_557,
    "yolov5nu": 2_654_816 - DFL,
    "yolov5mu": 25_111_456 - DFL,
    "yolov8n": 3_157_200 - DFL,
    "yolov8m": 25_902_640 - DFL,
}


@pytest.fixture(scope="module")
def tensors():
    return torch_tensors(abstract("resnet18", 7), resnet.RENAMES)


@pytest.fixture(scope="module")
def resnet18(tensors, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    extra = {"bn1.num_batches_tracked": np.array(5)}
    safetensors.numpy.save_file(tensors | extra, folder / "model.safetensors")
    return load_model("resnet18", folder)


@pytest.fixture(scope="module")
def images(photo):
    return np.stack([photo[at : at + 64, at : at + 64] for at in range(0, 125, 25)])


@pytest.mark.parametrize("name", PUBLISHED_PARAMETERS)
def test_parameter_counts_are_as_published(name):
    sizes = [leaf.size for leaf in jax.tree.leaves(nnx.state(abstract(name), nnx.Param))]
    assert sum(sizes) == PUBLISHED_PARAMETERS[name]


@pytest.mark.parametrize("name", ["resnet50", "googlenet", "vit_b32", "yolov5n", "yolov8n"])
def test_output_shapes(name):
    info = ZOO[name]
    graph, state = nnx.split(abstract(name))
    batch = np.zeros((2, info.preprocessing.size, info.preprocessing.size, 3), np.float32)
    outputs = jax.eval_shape(lambda state: nnx.merge(graph, state, copy=True)(batch), state)
    count = 25_200 if info.options.get("anchors") else 8_400
    expected = [(2, count, 4), (2, count, 80)] if info.task == "detection" else [(2, 1000)]
    assert [output.shape for output in jax.tree.leaves(outputs)] == expected


@pytest.mark.parametrize(
    ("path", "renames", "expected"),
    [
        ("stages.3.0.downsample.1.var", resnet.RENAMES, "layer4.0.downsample.1.running_var"),
        ("stages.0.1.convs.2.kernel", resnet.RENAMES, "layer1.1.conv3.weight"),
        ("blocks.4a.branch4.bn.scale", googlenet.RENAMES, "inception4a.branch4.1.bn.weight"),
        (
            "blocks.11.out.bias",
            vit.TRANSFORMERS_RENAMES,
            "vit.encoder.layer.11.attention.output.dense.bias",
        ),
    ],
)
def test_names_are_the_makers(path, renames, expected):
    assert tensor_name(tuple(path.split(".")), renames) == expected


def test_a_file_sets_the_weights_and_the_number_of_classes(resnet18, tensors):
    np.testing.assert_array_equal(
        resnet18.conv1.kernel[1, 2, 0, 5], tensors["conv1.weight"][5, 0, 1, 2]
    )
    np.testing.assert_array_equal(resnet18.head.kernel[...].T, tensors["fc.weight"])
    assert resnet18.head.out_features == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer2.0.bn1.running_var": None}, r"missing tensors 'layer2.0.bn1.running_var'\."),
        ({"layer4.2.conv1.weight": np.ones(1)}, "unexpected tensors 'layer4.2.conv1.weight'"),
        ({"conv1.weight": np.ones((64, 1, 7, 7))}, r"'conv1.weight' .* not \(64, 3, 7, 7\)"),
        ({"bn1.bias": np.full(64, np.nan)}, "'bn1.bias' does not hold finite floats"),
        ({"bn1.bias": np.ones(64, np.int8)}, "'bn1.bias' does not hold finite floats"),
    ],
)
def test_a_wrong_tensor_is_named(resnet18, tensors, change, message):
    changed = {name: tensor for name, tensor in (tensors | change).items() if tensor is not None}
    with pytest.raises(UserError, match=message):
        load_tensors(resnet18, changed, resnet.RENAMES, "a.pt")


def test_unknown_names_and_absent_files_are_refused(tmp_path):
    with pytest.raises(UserError, match="resnet18, resnet50"):
        load_model("resnet19")
    with pytest.raises(UserError, match="is not a file"):
        load_model("resnet18", tmp_path / "a.pt")


def test_chunks_give_what_the_whole_batch_does(resnet18, images, monkeypatch):
    monkeypatch.setattr("cardie_jax.models.inference._CPU_PIXELS", 2 * 64 * 64)
    result = jax.jit(lambda predict, x: predict(x))(predictor(resnet18, IMAGENET), images)
    scaled = (images / 255 - IMAGENET.mean) / IMAGENET.std
    np.testing.assert_allclose(result, nnx.jit(lambda m, x: m(x))(resnet18, scaled), atol=1e-4)


def test_batch_statistics_hide_darkness_and_leave_the_model_alone(resnet18, images, tensors):
    stored, batch = (predictor(resnet18, None, batch_statistics=on) for on in (False, True))
    day, night = images / 255, images / 255 / 2
    assert (
        np.abs(batch(day) - batch(night)).max() < 0.02 < np.abs(stored(day) - stored(night)).max()
    )
    np.testing.assert_array_equal(resnet18.bn1.mean[...], tensors["bn1.running_mean"])
    assert resnet18.bn1.use_running_average


def test_bfloat16_is_close_but_not_equal(resnet18, images):
    exact, fast = (
        predictor(resnet18, IMAGENET, precision=p)(images) for p in ("float32", "bfloat16")
    )
    assert fast.dtype == np.float32
    assert 0 < np.abs(fast - exact).max() < 0.05 * np.abs(exact).max()


@pytest.mark.parametrize("family", ["resnet", "vit"])
def test_a_new_head_learns(family, resnet18, images):
    model = nnx.clone(resnet18)
    if family == "vit":
        model = vit.ViT(16, size=64, width=32, depth=1, heads=2, rngs=nnx.Rngs(0))
    replace_head(model, len(images), rngs=nnx.Rngs(0))
    model.train()
    optimizer = nnx.Optimizer(model, optax.sgd(0.02), wrt=nnx.Param)

    def loss(model):
        logits = model(normalize(images, IMAGENET))
        return optax.softmax_cross_entropy_with_integer_labels(logits, jnp.arange(5)).mean()

    @nnx.jit
    def step(model, optimizer):
        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    losses = [step(model, optimizer) for _ in range(4)]
    assert losses[0] == pytest.approx(np.log(5), abs=1e-5)
    assert (np.diff(losses) < 0).all()


@pytest.mark.parametrize(("name", "message"), [("yolov8n", "multiple of 32"), ("vit_b32", "224")])
def test_unfit_sizes_are_refused(name, message):
    with pytest.raises(UserError, match=message):
        abstract(name)(np.zeros((1, 100, 100, 3)))


def test_the_table_imports_no_network():
    code = "import sys, cardie_jax.models.zoo; assert 'flax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_yolov5n_finds_annotated_objects(data):
    coco = json.loads(next((data / "coco/annotations").glob("*.json")).read_text())
    entries = [entry for entry in coco["images"] if max(entry["width"], entry["height"]) == 640][:8]
    photos = [Image.open(data / "coco/val2017" / e["file_name"]).convert("RGB") for e in entries]
    grey = (LETTERBOX_GREY,) * 3
    batch = np.stack([ImageOps.pad(x, (640, 640), color=grey, centering=(0, 0)) for x in photos])
    predict = predictor(load_model("yolov5n", data / "weights/yolov5n.safetensors"), None)
    found = non_max_suppression(*predict(batch), confidence=0.6, iou=0.45)
    ids = {category["name"]: category["id"] for category in coco["categories"]}
    hits = [
        any(
            (truth["image_id"], truth["category_id"])
            == (entries[i]["id"], ids[COCO_CLASSES[label]])
            and np.abs(np.r_[box[:2], box[2:] - box[:2]] - truth["bbox"]).max()
            < 0.2 * max(truth["bbox"][2:])
            for truth in coco["annotations"]
        )
        for i in range(len(entries))
        for box, label in zip(np.asarray(found.boxes[i]), np.asarray(found.classes[i]), strict=True)
        if label >= 0
    ]
    assert len(hits) >= 8
    assert np.mean(hits) >= 0.8


def test_a_mistyped_precision_is_refused(resnet18):
    with pytest.raises(UserError, match="precision='fp32' is unknown"):
        predictor(resnet18, IMAGENET, precision="fp32")
