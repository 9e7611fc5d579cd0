"""An error that suggests a setting is right: with that setting, the same command succeeds."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import cardie_jax
from cardie_jax.harness.presets import load_config, presets
from cardie_jax.harness.settings import settings_of
from tests.support import BRIEF, save, scene, suggestions
from tests.tasks.labelled import class_folders, tint_model

PAIRS = {"inputs": "low", "targets": "high"}
TRAINING = {**PAIRS, **BRIEF, "data_dir": "prepared"}
SWEEP = {
    "inputs": "classes",
    "models": {"mine": tint_model},
    "size": 32,
    "conditions": "none",
    "enhancers": "auto_gamma",
}
TUNING = {**SWEEP, "steps": 2, "local": False}
MISTAKES = {
    "white": ("audit", {"inputs": "twelve_bits"}),
    "pair": ("audit", {"inputs": "low", "targets": "tagged"}),
    "register": ("audit", {"inputs": "low", "targets": "cropped"}),
    "strict": ("audit", {"inputs": "damaged", "strict": True}),
    "split": ("train", {**TRAINING, "inputs": "burst", "targets": "burst_targets"}),
    "class_map": ("adverse", {**SWEEP, "labels": "from_one.csv"}),
    "size": ("adverse", {**SWEEP, "size": -1}),
    "folds": ("route", {**SWEEP, "folds": 50}),
    "adapt": ("tune", {**TUNING, "adapt": "norms"}),
    "batch_statistics": ("tune", {**TUNING, "batch_statistics": True}),
    "cube_size": ("export", {"operator": "none", "cube_size": 1}),
}
FOLLOWED_ELSEWHERE = {
    "tests/auditing/test_curation.py": {"drop"},
    "tests/data/test_labels.py": {"classes"},
    "tests/data/test_layouts.py": {"targets"},
    "tests/harness/test_object_storage.py": {"dataset"},
    "tests/tasks/test_evaluate.py": {"metrics"},
    "tests/tasks/test_training_advice.py": {
        "crop",
        "loss",
        "network",
        "resample",
        "spread",
        "steps",
        "weight_decay",
    },
    "tests/robustness/test_onnx_recogniser.py": {"mean"},
}
"""The settings whose advice is followed beside the tests of their feature."""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("advice"), np.random.default_rng(0)
    first = scene(rng)
    for i in range(12):
        high = scene(rng)
        for name, pixels in {
            f"low/{i}.png": high // 2,
            f"high/{i}.png": high,
            f"tagged/{i}_gt.png": high,
            f"cropped/{i}.png": high[2:, 3:],
            f"twelve_bits/{i}.png": high * np.uint16(16),
            f"damaged/{i}.png": high,
            f"burst/{i}.png": first // 2 + i,
            f"burst_targets/{i}.png": first,
        }.items():
            save(root / name, pixels)
    (root / "damaged/0.png").write_bytes(b"")
    images = sorted(class_folders(root / "classes").rglob("*.png"))
    rows = [f"{path.name},{1 + number // 4}" for number, path in enumerate(images)]
    (root / "from_one.csv").write_text("\n".join(["image,label", *rows]))
    return root


@pytest.mark.parametrize("setting", MISTAKES)
def test_following_the_advice_succeeds(files, tmp_path, monkeypatch, setting):
    monkeypatch.chdir(files)
    name, settings = MISTAKES[setting]
    function = getattr(cardie_jax, name)
    with pytest.raises(cardie_jax.UserError) as refusal:
        function(**settings, workdir=tmp_path / "out")
    value = next(value for key, value in suggestions(str(refusal.value)) if key == setting)
    if value in ("True", "False") or value.isdigit():
        value = ast.literal_eval(value)
    function(**settings | {setting: value}, workdir=tmp_path / "out")
    assert (tmp_path / "out/cardie_run.json").exists()


def messages(path):
    """The text of each error that a module raises, with X for each value that is filled in."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.JoinedStr):
            yield "".join(
                getattr(p, "value", "") if isinstance(p, ast.Constant) else "X" for p in node.values
            )
        elif (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and "\n" not in node.value
        ):
            yield node.value


def test_every_suggested_setting_is_followed_by_a_test():
    package = Path(cardie_jax.__file__).parent
    known = {s.name for preset in presets() for s in settings_of(load_config(preset))}
    suggested = {
        name
        for path in package.rglob("*.py")
        for text in messages(path)
        for name in re.findall(r"(?:\b[Ss]et|\buse|\bas in|\bby|\bwith|:) ([a-z_]+)=\S", text)
    }
    assert suggested & known <= set(MISTAKES).union(*FOLLOWED_ELSEWHERE.values())
