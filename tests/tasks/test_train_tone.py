import json

import numpy as np
import pandas as pd
import pytest

import cardie_jax
from cardie_jax.experiments import tone_search
from cardie_jax.experiments.tone_search import ToneSearch
from cardie_jax.report.training import harm_finding
from cardie_jax.training.known_light import KnownLight
from tests.support import cardie, save, scene

TINY = {"steps": 30, "batch_size": 4, "crop": 8, "weight_decay": 0, "loss": "l1"}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Dark cyan inputs and, among the test images, a yellow one that needs no change."""
    root, rng = tmp_path_factory.mktemp("tone"), np.random.default_rng(0)
    for i in range(12):
        save(root / f"high/{i}.png", photo := scene(rng, (1, 1, 1) if i < 11 else (1, 0.9, 0.2)))
        tint = rng.uniform(0.8, 1) * np.array([0.2, 0.4, 0.4]) if i < 11 else 0.99
        save(root / f"low/{i}.png", (photo * tint).astype(np.uint8))
    parts = ["train"] * 8 + ["validation"] + ["test"] * 3
    rows = {"image": [f"{i}.png" for i in range(12)], "split": parts}
    pd.DataFrame(rows).to_csv(root / "split.csv", index=False)
    places = {"inputs": "low", "targets": "high", "split": "split.csv", "data_dir": "tfds"}
    return {setting: root / name for setting, name in places.items()}


def test_it_chooses_without_test_images_reports_harm_and_resumes_its_choice(
    pairs, tmp_path, monkeypatch, capsys
):
    seen, train = [], tone_search.run_training

    def spy(model, problem, *rest):
        seen.append(set(problem.examples.draws(0, 64)[:, 0].tolist()))
        return train(model, problem, *rest)

    monkeypatch.setattr(tone_search, "run_training", spy)
    assert cardie("train_tone", tmp_path, **pairs, **TINY, network="curves") == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("1 of 3 test images got worse, 11.png most")
    assert "The light of 11.png is unlike anything in training." in lines

    summary, images = json.loads((tmp_path / "summary.json").read_text()), tmp_path / "images.csv"
    trials, trained = summary["trials"], pd.read_csv(images).query("part == 'train'").index
    assert [trial["resample"] for trial in trials] == ["none", "relight"]
    assert summary["resample"] == max(trials, key=lambda trial: trial["psnr"])["resample"]
    assert len(seen) == 6 and all(fold < set(trained) for fold in seen)
    assert KnownLight.load(tmp_path).is_unlike(cardie_jax.read_image(pairs["inputs"] / "11.png"))

    assert cardie("train_tone", tmp_path, **pairs, **TINY, network="curves") == 0
    assert len(seen) == 6 and json.loads((tmp_path / "summary.json").read_text()) == summary


@pytest.mark.parametrize(
    ("hdrnet", "denoised", "expected"),
    [
        (21, None, "hdrnet_tiny"),
        ([27, 15] * 4, (20.0, 0.7), "curves"),
        (19, (20.0, 0.75), "curves_denoise"),
        (19, (20.01, 0.701), "curves"),
        (19, (19.5, 0.75), "curves"),
    ],
)
def test_the_best_tone_model_wins_and_denoising_must_earn_its_place(
    pairs, monkeypatch, hdrnet, denoised, expected
):
    def cross_validate(search, recipe):
        return pd.Series(20 if recipe["network"] == "curves" else hdrnet, range(8))

    def validate(search, recipe, start=None):
        scores = pd.Series((20, 0.7) if start is None else denoised, ["psnr", "ssim"])
        return search._trainer.subject.model(search.prepare(recipe)[0]), scores

    def stop(trainer, settings, *_, **__):
        raise InterruptedError(settings.training.network)

    monkeypatch.setattr(ToneSearch, "_cross_validate", cross_validate)
    monkeypatch.setattr(ToneSearch, "_validate", validate)
    monkeypatch.setattr(tone_search.Trainer, "train", stop)
    with pytest.raises(InterruptedError, match=f"^{expected}$"):
        cardie_jax.train(**pairs)


def test_a_denoiser_on_frozen_curves_decides_from_the_whole_photo(pairs):
    run = cardie_jax.train(
        **pairs, **TINY, preset="train_tone", network="curves_denoise", resample="none"
    )
    toned, *_ = (trial for trial in run.summary["trials"] if trial["method"] == "validation")
    assert abs(run.history["validation_psnr"].iloc[-1] - toned["psnr"]) < 6
    assert np.any(run.model.local.last.kernel[...]) and np.any(run.model.predict.kernel[...])
    assert run._repr_html_().count("data:image/png") == 9


def test_a_network_that_makes_images_worse_is_called_harmful():
    scored = pd.DataFrame({"image": list("abc"), "scene": range(3), "part": "test"})
    finding = harm_finding(scored.assign(input_psnr=36.4, psnr=[36.5, 35.0, 36.26]))
    assert finding == (
        "2 of 3 test images got worse, b most, by 1.40 dB. "
        "The network does harm on average, from 36.40 to 35.92 dB: do not use it."
    )
