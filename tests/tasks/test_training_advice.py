"""Following the advice of a training's error leads to a run that starts training."""

import ast
import shutil

import jax
import numpy as np
import pytest

import cardie_jax
from cardie_jax.experiments import trainer
from tests.support import CHECKPOINTS_V2, save, scene, suggestions

PAPER = {"preset": "resampling_tone_small", "protocol": "paper", "arms": "none"}
MISTAKES = [
    ("train", {"network": "curves_denoise", "crop": 10}, "crop"),
    ("train", {"network": "curves", "preset": "train_network", "loss": "ssim", "crop": 8}, "crop"),
    ("train", {"network": "curves_denoise", "spread": True}, "spread"),
    ("train", {"network": "hdrnet_tiny", "loss": "l3"}, "loss"),
    ("train", {"network": "hdrnet_tiny", "layers": "guide", "weight_decay": 1}, "weight_decay"),
    ("train", {"network": "hdrnet_tiny", "init": "curves"}, "network"),
    ("train", {"targets": "", "resample": "relight"}, "resample"),
    ("study", PAPER, "steps"),
]


class Started(Exception):
    """Stands for the training itself, which other tests cover and which is slow to compile."""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("advice"), np.random.default_rng(0)
    for i in range(8):
        save(root / f"high/{i}.png", photo := scene(rng))
        save(root / f"low/{i}.png", photo // 2)
    shutil.unpack_archive(CHECKPOINTS_V2 / "curves.zip", root)
    return root


@pytest.mark.parametrize(("command", "mistake", "setting"), MISTAKES)
def test_following_the_advice_starts_the_training(root, monkeypatch, command, mistake, setting):
    def start(model, problem, *_):
        jax.eval_shape(problem.loss, model, problem.examples.read(0, 2))
        raise Started

    monkeypatch.chdir(root)
    monkeypatch.setattr(trainer, "run_training", start)
    settings = {"inputs": "low", "targets": "high", "data_dir": "prepared"} | mistake
    with pytest.raises(cardie_jax.UserError) as refusal:
        getattr(cardie_jax, command)(**settings)
    text = dict(suggestions(str(refusal.value)))[setting]
    value = ast.literal_eval(text) if text[0].isdigit() or text == "False" else text
    with pytest.raises(Started):
        getattr(cardie_jax, command)(**settings | {setting: value})
