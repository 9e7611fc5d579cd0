import json

import jax
import numpy as np
import pandas as pd
import pytest
import tensorflow_datasets as tfds
from flax import nnx

from cardie_jax.errors import UserError
from cardie_jax.experiments.classifying import LabelledPhotos
from cardie_jax.experiments.trainer import Trainer
from cardie_jax.harness.presets import load_config
from cardie_jax.harness.settings import override
from cardie_jax.imaging.operators.conditions import dark, fog
from cardie_jax.models.recognition import resnet
from cardie_jax.models.zoo import IMAGENET
from cardie_jax.tasks.adverse import adverse
from cardie_jax.training.classification import CrossEntropy, load_classifier
from cardie_jax.training.freezing import check_layers
from tests.support import cardie, scene
from tests.tasks.labelled import class_folders, prepare_tfds, random_weights


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return random_weights(tmp_path_factory.mktemp("w") / "net", "resnet18", resnet.RENAMES, 5)


def test_a_fine_tuned_classifier_is_a_model_for_adverse(tmp_path, weights):
    inputs, run = class_folders(tmp_path / "in", 8), tmp_path / "tuned"
    small = {"crop": 32, "steps": 24, "batch_size": 6, "evaluations": 1, "learning_rate": 3e-4}
    places = {"inputs": inputs, "weights": weights, "data_dir": tmp_path / "tfds"}
    assert cardie("train_classifier", run, **places, **small, conditions="dark:0.2") == 0
    own = json.loads((run / "summary.json").read_text())["top1"]
    assert own["original"] == 100

    model, identity = load_classifier(run)
    assert identity["classes"] == ["blue", "green", "red"]
    start = load_config("train_classifier")
    override(start, places)
    before = LabelledPhotos(start.experiment, 2).model(start.experiment)
    np.testing.assert_array_equal(model.bn1.mean[...], before.bn1.mean[...])

    held = pd.read_csv(run / "test.csv").query("label != 'blue'")
    held.to_csv(tmp_path / "held.csv", index=False)
    settings = {"labels": tmp_path / "held.csv", "conditions": "", "enhancers": ""}
    results = adverse(inputs, models=run, **settings).results
    assert results[["model", "top1", "images"]].to_numpy().tolist() == [["tuned", 100, len(held)]]


def test_each_example_gets_one_condition_by_its_key(photo):
    images = np.stack([photo[:16, :16] / np.float32(255)] * 3)
    batch = {"image": images, "key": np.array([[3, 0], [4, 0], [8, 0]], np.uint32)}
    shown = jax.jit(CrossEntropy(IMAGENET, ("dark", "fog:0.5")).augment)(batch)
    np.testing.assert_allclose(shown, [images[0], dark(images[1]), fog(images[2], 0.5)], atol=1e-6)


def test_only_the_chosen_layers_learn_and_statistics_still_move(photo):
    rngs = nnx.Rngs(0)
    layers = nnx.BatchNorm(3, rngs=rngs), lambda x: x[:, 0, 0], nnx.Linear(3, 2, rngs=rngs)
    model, loss = nnx.Sequential(*layers), CrossEntropy(IMAGENET, layers=("layers.2",))
    batch = {"image": photo[None, :4, :4], "key": np.zeros((1, 2), "u4"), "label": np.array([1])}
    gradients = nnx.jit(nnx.grad(lambda model: loss(model, batch).sum()))(model)["layers"]
    assert np.any(gradients[2]["kernel"][...])
    assert not np.any(gradients[0]["scale"][...])
    assert np.all(model.layers[0].mean[...])
    with pytest.raises(UserError, match=r"no layer 'layers\.20'"):
        check_layers(model, ["layers.2", "layers.20"])


def test_a_prepared_set_keeps_its_labels_splits_and_head(tmp_path, weights, rng):
    labels = {"train": [4, 1, 0], "validation": [2], "test": [-1]}
    splits = {name: [(scene(rng), {"label": y}) for y in ys] for name, ys in labels.items()}
    folder = prepare_tfds(tmp_path, {"label": tfds.features.ClassLabel(num_classes=5)}, splits)
    config = load_config("train_classifier")
    override(config, {"dataset": str(folder), "weights": weights, "split": "dataset"})
    trainer = Trainer(LabelledPhotos, config.experiment)
    parts = trainer.planner.split().images["part"]
    assert sorted(zip(parts, trainer.subject.task.labels.tolist(), strict=True)) == [
        *[("train", label) for label in (0, 1, 4)],
        ("validation", 2),
    ]
    assert np.any(trainer.subject.model(config.experiment).head.kernel[...])
    assert trainer.subject.skipped["image"].tolist() == ["test/0"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": "yolov5n"}, "resnet18"),
        ({"conditions": "snow"}, "dark_rainy"),
        ({"pretrained": False, "head": "keep"}, "pretrained"),
        ({"network": "vit_b16", "crop": 64}, "224"),
    ],
)
def test_a_mistake_ends_in_one_line(tmp_path, capsys, settings, message):
    assert cardie("train_classifier", tmp_path, inputs=tmp_path, **settings) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
