import json
import shutil

import numpy as np
import pandas as pd
import pytest
from skimage.metrics import peak_signal_noise_ratio

from cardie_jax import Profile, read_image
from cardie_jax.models.restoration.tiling import restore
from cardie_jax.training.checkpoints import load_model
from tests.support import cardie, save

QUICK = {
    "network": "hdrnet_tiny",
    "crop": 16,
    "steps": 100,
    "evaluations": 2,
    "learning_rate": 3e-3,
}


def train(root, *flags, **changes):
    folders = {"inputs": root / "inputs", "targets": root / "gamma", "data_dir": root / "tfds"}
    settings = folders | QUICK | {"resample": "cardie", "minority_share": 0.49} | changes
    return cardie("train_hdrnet_small", root / "run", *flags, **settings)


@pytest.fixture(scope="module")
def root(lit_set, tmp_path_factory):
    root = shutil.copytree(lit_set, tmp_path_factory.mktemp("train") / "set")
    for side in "inputs", "gamma":
        (root / side / "broken.png").touch()
    assert train(root) == 0
    return root


def test_a_run_learns_and_reports_on_its_test_part(root):
    images = pd.read_csv(root / "run/images.csv")
    summary = json.loads((root / "run/summary.json").read_text())
    assert images["psnr"].notna().equals(images["part"] == "test")
    assert summary["psnr"] == pytest.approx(images["psnr"].mean())
    assert summary["psnr"] > summary["input_psnr"] + 5
    assert set(images["repeats"]) == {0, 1, 3}
    assert pd.read_csv(root / "run/metrics.csv")["step"].tolist() == [50, 100]
    assert pd.read_csv(root / "run/skipped.csv")["image"].tolist() == ["broken.png"]
    profile = Profile.load(root / "run")
    assert images["cluster"].isin(profile.minority).equals(images["minority"])
    assert (root / "run/report.html").read_text().count("data:image/jpeg") == 30


def test_enhance_and_python_apply_the_checkpoint_that_was_scored(root, tmp_path):
    name, reported = pd.read_csv(root / "run/images.csv").dropna().iloc[0][["image", "psnr"]]
    deep = read_image(root / "inputs" / name).astype(np.uint16) * 257
    save(tmp_path / "in/a.png", deep)
    assert cardie("enhance", tmp_path / "out", inputs=tmp_path / "in", operator=root / "run") == 0
    result = read_image(tmp_path / "out/images/a.png")
    np.testing.assert_array_equal(result, restore(load_model(root / "run"), deep), strict=True)
    target = read_image(root / "gamma" / name).astype(np.uint16) * 257
    assert peak_signal_noise_ratio(target, result) == pytest.approx(reported, abs=1e-3)


def test_a_folder_that_is_no_run_is_no_operator(root, tmp_path, capsys):
    assert cardie("enhance", tmp_path, inputs=root / "inputs", operator=root / "gamma") == 2
    assert "holds no checkpoint" in capsys.readouterr().err


def test_running_again_changes_nothing_and_changed_pixels_are_refused(root, capsys):
    before = (root / "run/images.csv").read_bytes()
    assert train(root) == 0 and (root / "run/images.csv").read_bytes() == before
    original = read_image(path := root / "gamma/sun0.png")
    save(path, original ^ 1)
    assert train(root) == 2 and "as the images or their pixels have" in capsys.readouterr().err
    save(path, original)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"network": "unet"}, "network='unet' is unknown: use one of curves"),
        ({"resample": "cardy"}, "'cardy' is unknown: use cardie"),
        ({"split": "missing.csv"}, "split 'missing.csv' is unknown"),
        ({"fold": 4}, "fold must be from 0 to 3"),
        ({"targets": ""}, "learns from pairs"),
        ({"harder": True}, "harder adds noise to clean photos"),
    ],
)
def test_mistakes_are_named_and_spare_the_earlier_run(root, capsys, change, message):
    assert train(root, "--overwrite", **change) == 2
    assert message in capsys.readouterr().err
    assert (root / "run/report.html").exists()
