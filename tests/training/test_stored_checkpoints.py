"""Stored checkpoints open and resume. Add fixtures for a new version; never edit these.

A JSON fixture has a run's settings, its record, and the name, type and shape of each leaf. The
tests write it with Orbax alone, and fill each leaf with a number of its own. A zip file holds a
real workdir, and the outputs that the release which wrote it gave.
"""

import hashlib
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pandas as pd
import pytest
from flax import nnx

from cardie_jax import read_image, restore
from cardie_jax.experiments.classifying import LabelledPhotos
from cardie_jax.experiments.restoring import PhotosToRestore
from cardie_jax.experiments.trainer import Trainer
from cardie_jax.harness.presets import load_config
from cardie_jax.harness.settings import override
from cardie_jax.models.pretrained import build_model
from cardie_jax.models.restoration.restorers import build_restorer
from cardie_jax.models.zoo import ZOO
from cardie_jax.training import loop
from cardie_jax.training.checkpoints import Checkpoints, _by_name, load_model
from cardie_jax.training.classification import load_classifier
from cardie_jax.training.known_light import KnownLight
from tests.support import CHECKPOINTS_V2, cardie, ramp, save

FIXTURES = Path(__file__).with_name("checkpoints_v1")


def write_checkpoint(workdir, pinned):
    """Returns the two items of arrays."""
    best = pinned["parameters"] | pinned["statistics"]
    state = pinned["others"] | {f"model.{name}": leaf for name, leaf in best.items()}
    for moment in pinned["moments"]:
        state |= {f"{moment}.{name}": leaf for name, leaf in pinned["parameters"].items()}
    items = {"state": filled(state, 2), "best": filled(best, 1000)}
    step = pinned["record"]["best_step"]
    items["state"]["step"][...] = step
    args = {name: ocp.args.StandardSave(leaves) for name, leaves in items.items()}
    with ocp.CheckpointManager(workdir / "checkpoints") as manager:
        manager.save(
            step, args=ocp.args.Composite(**args, record=ocp.args.JsonSave(pinned["record"]))
        )
    return items


def filled(layout, first):
    return {
        name: np.full(shape, number, dtype)
        for number, (name, (dtype, *shape)) in enumerate(layout.items(), first)
    }


def train(root, pinned):
    """Trains in `root / "run"`, as the fixture's command does."""
    names = [f"{'ab'[i % 2]}/{i}.png" for i in range(6)]
    for i, name in enumerate(names):
        save(root / "inputs" / name, ramp(i))
        save(root / "targets" / name, ramp(i + 1))
    parts = ["train"] * 4 + ["validation", "test"]
    rows = map("{},{}".format, names, parts, strict=True)
    (root / "split.csv").write_text("\n".join(["image,split", *rows]))
    config = load_config(pinned["preset"])
    paths = {setting: root / name for setting, name in pinned["paths"].items()}
    override(config, pinned["settings"] | paths)
    classifies = config.network in ZOO
    with Checkpoints(root / "run", read_only=True) as checkpoints:
        subject = LabelledPhotos if classifies else PhotosToRestore
        trainer = Trainer(subject, config.experiment, checkpoints.record())
    split = trainer.planner.split()
    plan = trainer.planner.plan(split, config.resample, config.seed)
    return trainer.train(config.experiment, split, plan, root / "run")


def assert_leaves(tree, expected):
    found = jax.device_get(_by_name(tree))
    assert found.keys() == expected.keys()
    for name, leaf in expected.items():
        np.testing.assert_array_equal(found[name], leaf, strict=True, err_msg=name)


@pytest.mark.parametrize("kind", ["hdrnet", "nafnet", "classifier"])
def test_a_run_of_format_1_opens_and_resumes(tmp_path, monkeypatch, kind):
    pinned, run = json.loads((FIXTURES / f"{kind}.json").read_text()), tmp_path / "run"
    items = write_checkpoint(run, pinned)
    model = load_classifier(run)[0] if kind == "classifier" else load_model(run)
    assert_leaves(model, items["best"])
    with Checkpoints(run, read_only=True) as checkpoints:
        record = vars(checkpoints.record())
    assert record.pop("notes") == {}
    assert {"format": record.pop("version"), **record} == pinned["record"]

    def next_step(stepper, batch):
        assert_leaves(stepper.state, items["state"])
        raise KeyboardInterrupt  # Taking the step would cost its compilation.

    monkeypatch.setattr(loop.Stepper, "__call__", next_step)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, pinned)


def test_a_real_run_of_release_0_1_gives_its_output_and_finishes_as_it_would_have(
    tmp_path, monkeypatch
):
    """Its photos come in mirrored twins, which that release split up and today's rules do not."""
    shutil.unpack_archive(FIXTURES / "interrupted_hdrnet.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    expected, photo = np.load("expected.npz"), read_image("low/0.png")

    def output():
        return restore(load_model("run"), photo, dtype=np.float32)

    np.testing.assert_allclose(output(), expected["interrupted"], atol=1e-5)
    settings = {"inputs": "low", "targets": "high", "data_dir": "tfds", "resample": "smooth"}
    settings |= {"network": "hdrnet_tiny", "crop": 16, "steps": 10, "evaluations": 2}
    assert cardie("train_hdrnet_small", "run", **settings) == 0
    np.testing.assert_allclose(output(), expected["finished"], atol=1e-3)
    then = pd.read_csv("images.csv")
    pd.testing.assert_frame_equal(pd.read_csv("run/images.csv")[then.columns], then, atol=1e-2)


def test_a_run_of_version_2_gives_its_output_and_knows_its_light(tmp_path):
    shutil.unpack_archive(CHECKPOINTS_V2 / "curves.zip", tmp_path)
    stored = np.load(tmp_path / "expected.npz")
    for network in "curves", "curves_denoise":
        output = restore(load_model(tmp_path / network), stored["photo"], dtype=np.float32)
        np.testing.assert_allclose(output, stored[network], atol=1e-5)
    light = KnownLight.load(tmp_path / "curves")
    assert not light.is_unlike(stored["photo"]) and light.is_unlike(
        stored["photo"] * np.uint8([1, 0, 1])
    )


def layout_digest(network):
    def build():
        return (
            build_model(network, 2, rngs=nnx.Rngs(0)) if network in ZOO else build_restorer(network)
        )

    leaves = jax.eval_shape(lambda: _by_name(build()))
    layout = sorted((name, leaf.dtype.name, leaf.shape) for name, leaf in leaves.items())
    return hashlib.sha256(json.dumps(layout).encode()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("network", "digest"), json.loads((FIXTURES / "layouts.json").read_text()).items()
)
def test_the_other_architectures_keep_the_leaves_of_format_1(network, digest):
    assert layout_digest(network) == digest
