import json
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx

from cardie_jax.errors import UserError
from cardie_jax.models.recognition import resnet, yolo
from cardie_jax.robustness.networks import load_network, norms_of
from cardie_jax.tasks.adverse import adverse
from cardie_jax.tasks.tune import tune
from tests.tasks.labelled import class_folders, random_weights

NORMS_V1 = Path(__file__).with_name("norms_v1")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    return str(random_weights(path, "resnet18", resnet.RENAMES, 3))


def test_a_version_1_file_replaces_only_its_norms(weights, tmp_path):
    base, saved = (
        load_network("resnet18", weights),
        json.loads((NORMS_V1 / "norms.json").read_text()),
    )
    with pytest.raises(UserError, match="other weights"):
        load_network(str(NORMS_V1), weights)
    (tmp_path / "norms.json").write_text(json.dumps(saved | {"digest": base.origin["digest"]}))
    before, after = (norms_of(n.module) for n in (base, load_network(str(tmp_path), weights)))
    assert [path for path in before if not np.array_equal(before[path], after[path])] == [
        "bn1.bias"
    ]
    np.testing.assert_array_equal(after["bn1.bias"], np.arange(64) / 64)


class Blind(nnx.Module):
    """Would name the strongest channel, if the scales of its norm were not zero."""

    def __init__(self, *_):
        rngs, zeros = nnx.Rngs(0), nnx.initializers.zeros
        self.norm = nnx.BatchNorm(3, use_running_average=True, scale_init=zeros, rngs=rngs)
        self.head = nnx.Linear(3, 3, rngs=rngs)
        self.head.kernel[...] = 20 * np.eye(3, dtype="f")[::-1]

    def __call__(self, images):
        return self.head(self.norm(images.mean((1, 2))))


def test_adapted_norms_learn_the_classes_and_serve_adverse(tmp_path, monkeypatch):
    monkeypatch.setattr("cardie_jax.robustness.networks.load_model", Blind)
    inputs, run = class_folders(tmp_path / "in"), tmp_path / "adapted"
    result = tune(inputs, adapt="norms", size=16, steps=20, workdir=run)
    assert result.kept
    scored = adverse(inputs, models=run, size=16, conditions="none", enhancers="none")
    assert (result.results["top1"][0], scored.results["top1"].item()) == (0, 100)
    assert "fitted on all these scenes" in scored.report().preface


@pytest.mark.parametrize("head", [yolo.AnchorHead, yolo.AnchorFreeHead])
def test_a_head_that_keeps_some_classes_scores_them_as_before(head, rng):
    shapes, features = nnx.eval_shape(lambda: head([8], 5, rngs=nnx.Rngs(0))), np.ones((1, 2, 2, 8))
    layer = jax.tree.map(lambda leaf: 0.01 * rng.random(leaf.shape, "f"), shapes)
    run = jax.jit(lambda layer: layer(features, 0))
    layer.eval()
    boxes, scores = run(layer)
    layer.keep_classes(np.array([3, 0]))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-5),
        run(layer),
        (boxes, scores[..., [3, 0]]),
    )
