"""Exported files reproduce `enhance` in ONNX Runtime and FFmpeg."""

import ast
import json

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from flax import nnx

import cardie_jax as cardie
from cardie_jax.enhancing import exporting, network_adapter
from cardie_jax.enhancing.operators import load_operator
from cardie_jax.errors import UserError
from cardie_jax.models.restoration import tiling
from cardie_jax.robustness import networks
from cardie_jax.tasks.export import export
from tests import support
from tests.enhancing.ffmpeg import filtered
from tests.enhancing.looks import random_look
from tests.models.weights import perturbed


class Mine(nnx.Module):
    """A user's U-Net, with the layers that need care: norms, dropout, pooling and upsampling."""

    multiple = 2

    def __init__(self, rngs):
        self.conv, self.norm = nnx.Conv(3, 4, (3, 3), rngs=rngs), nnx.BatchNorm(4, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)
        self.up = nnx.ConvTranspose(4, 3, (2, 2), (2, 2), rngs=rngs)

    def __call__(self, x):
        features = self.drop(nnx.gelu(self.norm(self.conv(x))))
        return x + self.up(nnx.max_pool(features, (2, 2), (2, 2)))


KINDS = {
    "curves": (lambda: perturbed("curves"), 0),
    "curves_denoise": (lambda: perturbed("curves_denoise"), 0),
    "hdrnet": (lambda: perturbed("hdrnet_tiny"), "37x53"),
    "nafnet": (lambda: perturbed("nafnet_tiny"), 0),
    "own": (lambda: Mine(nnx.Rngs(0)), 0),
    "look": (lambda: random_look(local=True), 0),
    "auto_levels": (lambda: "auto_levels", 0),
    "clahe": (lambda: "clahe", "37x53"),
    "router": (lambda: support.ROUTER_V1, "37x53"),
}


@pytest.fixture(scope="module")
def night(photo):
    return photo[::5, ::5][:37, :53] // 6


@pytest.fixture(autouse=True)
def one_check_size(monkeypatch):
    """Each size costs a compilation, so export checks at one size and the tests at another."""
    monkeypatch.setattr(exporting, "_FREE_SIZES", [(21, 30)] * 2)


def run(model, image):
    planes = image.transpose(2, 0, 1)[None] / np.float32(255)
    (result,) = onnxruntime.InferenceSession(model).run(["enhanced"], {"images": planes})
    return np.rint(255 * result[0].transpose(1, 2, 0))


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_runtime_reproduces_enhance(kind, night):
    make, size = KINDS[kind]
    operator = load_operator(make())
    expected = operator(night)
    result = export(operator, size=size)
    assert result.model.shape[2:] == ((37, 53) if size else ("height", "width"))
    np.testing.assert_allclose(run(result.contents["model.onnx"], night), expected, atol=1)
    assert abs(expected - night.astype(int)).mean() > 1


def test_a_model_decides_from_the_pixels_that_enhance_samples(night, monkeypatch):
    for module in tiling, network_adapter:
        monkeypatch.setattr(module, "SAMPLED_PIXELS", 700)
    striped = night.copy()
    striped[1::2] = 255  # The sample of every second row misses these.
    operator = load_operator(perturbed("curves"))
    model = export(operator).contents["model.onnx"]
    np.testing.assert_allclose(run(model, striped), operator(striped), atol=1)


def test_the_advice_to_set_a_size_works(tmp_path, capsys):
    assert support.cardie("export", tmp_path, operator="retinex") != 0
    assert "size=480x640" in capsys.readouterr().err
    assert support.cardie("export", tmp_path, operator="retinex", size="480x640") == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_inputs()[0].shape[1:] == [3, 480, 640]


@pytest.mark.parametrize(
    ("operator", "settings", "cause"),
    [
        ("noise", {}, "apply it with enhance"),
        ("night", {}, "apply it with enhance"),
        (lambda images: jnp.sort(images), {}, "JAX's sort"),
        ("none", {"cube_size": 1}, "cube_size=33"),
        ("none", {"size": "big"}, "size=640"),
    ],
)
def test_a_refusal_names_the_cause_and_writes_nothing(operator, settings, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        export(operator, workdir=tmp_path / "out", **settings)
    assert not list(tmp_path.rglob("*.onnx"))


def test_a_model_that_differs_from_the_operator_is_not_written(tmp_path):
    operator = load_operator("auto_gamma")
    operator.graph = lambda images: cardie.auto_gamma(images, 0.52)
    with pytest.raises(UserError, match="levels from its own result"):
        export(operator, workdir=tmp_path / "out")
    assert not list(tmp_path.rglob("*.onnx"))


def test_ffmpeg_reproduces_a_look_within_the_stated_error(tmp_path, photo):
    look = random_look(local=False)
    result = export(look, workdir=tmp_path)
    assert list(result.files["file"]) == ["model.onnx", "look.cube"]
    images = np.concatenate([photo, photo // 8])[::2]
    exact = 255 * np.asarray(look(images / np.float32(255)))
    found = filtered(images, tmp_path / "look.cube")
    assert abs(found - exact.round()).max() <= 2
    # FFmpeg rounds down, so it errs by up to half a level around the middle of its step.
    assert abs(found + 0.5 - exact).max() <= result.cube.error + 0.51


def test_a_cube_of_an_adaptive_operator_needs_photos_and_states_its_error_on_them(tmp_path, night):
    without = export("auto_levels")
    assert without.cube is None and "set inputs" in without.notes[0]
    photos = {"a.png": night, "b.png": night * 2}
    for name, pixels in photos.items():
        support.save(tmp_path / "in" / name, pixels)
    (tmp_path / "in/c.png").write_bytes(b"")
    result = export("auto_levels", inputs=tmp_path / "in", cube_size=17, workdir=tmp_path / "out")
    table = load_operator(tmp_path / "out/look.cube")
    gaps = [abs(table(p) - np.asarray(cardie.auto_levels(p), int)).max() for p in photos.values()]
    assert result.cube.photo_error == pytest.approx(max(gaps), abs=1) and max(gaps) > 20
    assert "adapts to each image" in " ".join(result.findings)
    assert "Skipped 1 file of the inputs, such as c.png" in " ".join(result.findings)


def test_an_adapted_detector_keeps_its_norms_and_names(tmp_path, monkeypatch, night):
    class Detector(nnx.Module):
        def __init__(self):
            self.norm = nnx.BatchNorm(3, use_running_average=True, rngs=nnx.Rngs(0))

        def __call__(self, x):
            scores = nnx.sigmoid(self.norm(x)).reshape(x.shape[0], -1, 3)
            return jnp.concatenate([scores, scores[..., :1]], -1), scores

    monkeypatch.setattr(networks, "load_model", lambda *_: Detector())
    adapted = networks.load_network("yolov5n").with_norms({"norm.bias": np.float32([1, 2, 3])})
    (tmp_path / "norms.json").write_text(json.dumps(adapted.norms_json()))
    session = onnxruntime.InferenceSession(export(tmp_path, size="8x6").contents["model.onnx"])
    (scores,) = session.run(["scores"], {"images": np.zeros((2, 3, 8, 6), np.float32)})
    np.testing.assert_allclose(scores[1, 47], 1 / (1 + np.exp([-1, -2, -3])), atol=1e-5)
    assert ast.literal_eval(session.get_modelmeta().custom_metadata_map["names"])[2] == "car"
