"""A GPU or TPU gives a CPU's results. Without one, these are skipped."""

import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import cardie_jax as cardie
from cardie_jax.imaging.devices import on_cpu
from cardie_jax.imaging.operators.conditions import CONDITIONS
from cardie_jax.imaging.operators.enhancers import ENHANCERS
from cardie_jax.models.inference import predictor
from cardie_jax.models.pretrained import build_model
from cardie_jax.models.restoration.restorers import build_restorer
from cardie_jax.models.zoo import IMAGENET
from cardie_jax.tasks.demo import demo_pairs

pytestmark = pytest.mark.skipif(on_cpu(), reason="needs an accelerator")


@pytest.fixture(scope="module")
def photos():
    return np.stack([before for _, before, _ in demo_pairs(24)])


def on_both(function, *args):
    """The results on the accelerator and on the CPU, from arguments on the host."""
    args = jax.device_get(args)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.device_get(function(*args))
    return jax.device_get(function(*args)), expected


def test_descriptors_are_the_same(photos):
    np.testing.assert_equal(*on_both(cardie.describe, photos))


@pytest.mark.parametrize("name", [*CONDITIONS, *ENHANCERS, "reinhard", "reinhard_devlin"])
def test_operators_differ_only_in_how_a_few_values_round(photos, name):
    found, expected = on_both(getattr(cardie, name), photos)
    difference = abs(found.astype(int) - expected)
    assert difference.max() <= 1 and difference.mean() < 0.01


def test_tensorfloat32_does_not_move_a_retinex_level(photos):
    def retinex(precision):
        with jax.default_matmul_precision(precision):
            return cardie.retinex(photos)

    np.testing.assert_array_equal(retinex("tensorfloat32"), retinex("highest"))


def test_networks_compute_in_float32(photos):
    def logits(model, images):
        return predictor(model, IMAGENET)(images)

    with jax.default_device(jax.devices("cpu")[0]):
        classifier = build_model("resnet18", rngs=nnx.Rngs(0))
        restorers = [build_restorer(name) for name in ("hdrnet", "nafnet_small")]
    found, expected = on_both(logits, classifier, photos[:2])
    assert np.linalg.norm(found - expected) < 2e-5 * np.linalg.norm(expected)
    for model in restorers:
        np.testing.assert_allclose(*on_both(cardie.restore, model, photos[0] / 255), atol=5e-5)


@pytest.mark.parametrize("clusters", ["cardie", "operator"])
def test_an_audit_gives_the_same_labels(lit_set, tmp_path, clusters):
    settings = {"inputs": lit_set / "inputs", "targets": lit_set / "neutral", "clusters": clusters}
    flags = [f"--config.{name}={value}" for name, value in settings.items()]
    command = [
        sys.executable,
        "-m",
        "cardie_jax.main",
        "--config=audit",
        f"--workdir={tmp_path}/cpu",
    ]
    subprocess.run([*command, *flags], env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
    cardie.audit(**settings, workdir=tmp_path / "device")
    tables = (pd.read_csv(tmp_path / run / "images.csv") for run in ("device", "cpu"))
    pd.testing.assert_frame_equal(*tables, rtol=1e-3)
