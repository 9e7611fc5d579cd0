"""Problems, rarity, the user's scenes, and the split that the audit and training share."""

import re

import cv2
import numpy as np
import pandas as pd
import pytest

from benchmarks import mates
from benchmarks.flaws import FLAWS
from cardie_jax import UserError, audit, read_image
from cardie_jax.auditing.problems import _swapped
from cardie_jax.data.layouts import DatasetSettings
from cardie_jax.data.prepared import open_dataset
from cardie_jax.experiments.planning import Planner, PlanSettings
from cardie_jax.report.audit_findings import audit_findings
from tests.support import save, scene
from tests.videos import save_video


def textured(rng, size=(96, 144)):
    grain = cv2.GaussianBlur(rng.normal(0, 25, size), None, 0.7)[..., None]
    return (scene(rng, size=size) * 0.8 + grain).clip(0, 255).astype(np.uint8)


def planner(photos, **settings):
    table = pd.DataFrame({"image": list(photos), "split": "train"})
    pixels = list(photos.values())
    return Planner(table, lambda index: [pixels[index]], PlanSettings(**settings))


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    """Four pairs in each of 6 folders, and a bad pair named after each kind of problem."""
    root, rng = tmp_path_factory.mktemp("flawed"), np.random.default_rng(0)
    for name in [f"place{k // 4}/{k}" for k in range(24)] + list(FLAWS):
        target = textured(rng)
        pair = (target * rng.uniform(0.4, 0.5)).astype(np.uint8), target
        for side, pixels in zip(("in", "gt"), FLAWS.get(name, lambda *p: p)(*pair), strict=True):
            save(root / side / f"{name}.png", pixels)
    return {"inputs": str(root / "in"), "targets": str(root / "gt")}


def test_each_bad_pair_is_named_and_the_advice_drops_it(flawed, tmp_path):
    result = audit(**flawed)
    problems = result.images.set_index("image")["problem"]
    assert problems[problems != ""].to_dict() == {f"{kind}.png": kind for kind in FLAWS}
    kinds = re.search(r"drop=(\S+)", " ".join(audit_findings(result)))[1]
    dropped = audit(**flawed, drop=kinds, workdir=tmp_path)
    for name in "resampled.csv", "split.csv":
        listed = set(pd.read_csv(tmp_path / name)["image"])
        assert listed == {name for name in problems.index if "/" in name} | {"swapped.png"}
    assert (dropped.weights == 0).sum() == 5


@pytest.mark.parametrize("settings", [{}, {"drop": "all", "scenes": "^(place[0-3])/"}])
def test_split_csv_is_trainings_default_split(flawed, tmp_path, settings):
    audit(**flawed, **settings, workdir=tmp_path / "out")
    images = open_dataset(DatasetSettings(**flawed, data_dir=str(tmp_path / "prepared")))
    plans = Planner(images.table, lambda i: [*images[i].values()], PlanSettings(**settings))
    parts = plans.split().images.query("part != 'unused'").set_index("image")["part"]
    written = pd.read_csv(tmp_path / "out/split.csv")
    assert list(written) == ["image", "target", "split"]
    assert written.set_index("image")["split"].to_dict() == parts.to_dict()
    assert len(parts) == (24 if settings else 30)


def test_the_users_scenes_come_from_a_pattern_or_a_table(flawed, tmp_path):
    by_pattern = audit(flawed["inputs"], scenes=r"^(place\d)/").images
    assert by_pattern["scene"].nunique() == 6 + len(FLAWS)
    rows = [f"place{k // 4}/{k};Room {k // 4}" for k in range(24)]
    (tmp_path / "s.csv").write_text("\n".join(["File;Scene", *rows]))
    assert audit(flawed["inputs"], scenes=tmp_path / "s.csv").images.equals(by_pattern)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scenes": "missing.csv"}, "a CSV file that exists"),
        ({"scenes": "(a"}, "no regular expression"),
        ({"scenes": "(zebra)"}, "matches no image"),
        ({"drop": "blurry"}, "blurry_target"),
        ({"search.max_variance": float("inf")}, "at most 0.25"),
        ({"search.min_variance": 5.0}, "at most 0.25"),
        ({"hue.min_chroma": 5.0}, "under 1"),
        ({"hue.min_saturation": -1.0}, "under 1"),
    ],
)
def test_settings_that_mean_nothing_are_refused(flawed, settings, message):
    with pytest.raises(UserError, match=message):
        audit(flawed["inputs"], **settings)


def test_a_lopsided_split_stops_and_its_advice_works(rng, photo):
    photos = {f"same{k}": photo // 2 + k for k in range(30)} | {
        f"{k}": scene(rng) for k in range(5)
    }
    with pytest.raises(UserError, match=r"One scene holds 30, .* split=random"):
        planner(photos).split()
    assert planner(photos, split="random").split().trained.sum() > 20


def test_a_long_pan_is_cut_by_time_with_gaps(rng):
    view = np.hstack([textured(rng) for _ in range(20)])
    frames = {f"frame{k}": view[:, 18 * k : 18 * k + 144] for k in range(150)}
    images = planner(dict(sorted(frames.items()))).split().images
    parts = images.set_index("image")["part"][list(frames)].to_numpy()
    assert (
        images["scene"].nunique() == 1
        and 0.2 < np.mean(parts == "test") / np.mean(parts != "unused") < 0.3
    )
    trained, held = (np.flatnonzero(np.isin(parts, p)) for p in ("train", ["test", "validation"]))
    assert 18 * np.abs(trained[:, None] - held).min() > 144 / 2
    with pytest.raises(UserError, match="1 distinct scene"):
        planner(frames, scenes="(frame)").split()


def test_each_shot_of_a_video_is_a_scene(tmp_path, rng):
    shots = [scene(rng, tint) for tint in ((1, 1, 1), (1, 0.3, 0.3), (0.3, 0.3, 1))]
    save_video(tmp_path / "clip.mp4", [shot for shot in shots for _ in range(60)])
    result = audit(tmp_path)
    shot = result.images["image"].str.partition("#")[2].astype(int) // 60
    assert (
        len(shot) > 3 and pd.crosstab(shot, result.images["scene"]).astype(bool).sum().eq(1).all()
    )
    assert result.images["scene"].nunique() == 3 and "from 3 shots" in result.notes[0]


def test_bursts_do_not_pass_for_a_difference_between_clusters(tmp_path, rng):
    for number in range(12):
        grey = scene(rng, size=(96, 144))[..., 0] // (1 + number % 2)
        gain = rng.uniform(0.4, 1)  # Each scene has its own edit, whatever its cluster.
        for k, frame in enumerate(mates.burst(grey, rng)):
            save(tmp_path / f"in/{number}_{k}.png", frame)
            save(tmp_path / f"gt/{number}_{k}.png", (frame * gain).astype(np.uint8))
    summary = audit(tmp_path / "in", targets=tmp_path / "gt").summary
    assert summary["health"]["scenes"] == 12 and summary["verdict"] != "different"


NOISES = {
    "grey": lambda rng: rng.normal(127.5, 10, (64, 64, 1)).repeat(3, axis=2),
    "uniform": lambda rng: rng.integers(0, 256, (64, 64, 3)),
    "skewed": lambda rng: rng.gamma(8, 4, (64, 64, 3)),
}


@pytest.mark.parametrize("kind", NOISES)
def test_identically_distributed_noise_is_one_cluster(kind):
    rng = np.random.default_rng(0)
    photos = {f"{k}": np.rint(NOISES[kind](rng)).astype(np.uint8) for k in range(160)}
    assert planner(photos, split="random").split().images["cluster"].nunique() == 1


def test_bars_change_no_descriptor_and_no_split(lit_set, tmp_path):
    photos = {path.name: read_image(path) for path in sorted((lit_set / "inputs").iterdir())}
    barred = {name: np.pad(p, ((0, 0), (40, 40), (0, 0))) for name, p in photos.items()}
    assert planner(barred).split().images.equals(planner(photos).split().images)
    for name, pixels in barred.items():
        save(tmp_path / name, pixels)
    plain, padded = (audit(f, targets=f).images for f in (lit_set / "inputs", tmp_path))
    pd.testing.assert_frame_equal(plain, padded)


def test_a_few_photos_in_another_light_are_the_rarest_and_names_hold_for_all(tmp_path, rng):
    for number in range(60):
        tint = (1, 0.9, 0.3) if number < 3 else (0.3, 0.9, 1)
        save(tmp_path / f"{number:02}.png", scene(rng, np.multiply(tint, 0.5 + number % 2 / 2)))
    result = audit(tmp_path)
    assert set(result.images.nlargest(3, "rarity").index) == {0, 1, 2}
    assert not result.images["cluster"][:3].str.contains("C").any()


def test_a_denoising_set_gets_no_tone_curves(tmp_path, rng):
    for number in range(20):
        clean = scene(rng) // (1 + number % 2)
        save(tmp_path / f"gt/{number}.png", clean)
        noisy = clean + rng.normal(0, 8, clean.shape)
        save(tmp_path / f"in/{number}.png", np.rint(noisy).clip(0, 255).astype(np.uint8))
    result = audit(tmp_path / "in", targets=tmp_path / "gt")
    page = result._repr_html_()
    assert page.startswith("<iframe") and "only fine detail" in page
    assert "Naka" not in page and "●" not in page and set(result.images["problem"]) == {""}


def test_the_real_sets_have_few_problems_and_a_known_rarity(data):
    uieb = audit(data / "uieb/raw", targets=data / "uieb/ref").images
    assert "15001.jpg" in set(uieb.nlargest(10, "rarity")["image"])
    assert (uieb["problem"] != "").mean() < 0.02


@pytest.mark.parametrize(("pairs", "missed"), [("fivek/input:expertC", 0), ("uieb/raw:ref", 1)])
def test_a_real_pair_is_noticed_once_its_sides_are_swapped(data, pairs, missed):
    inputs, targets = pairs.split(":")
    result = audit(data / inputs, targets=(data / inputs).with_name(targets))
    changes = result.measurements.pairs.changes
    signs = 1 - 2 * np.eye(len(changes))
    flagged = np.array([_swapped(changes * sign[:, None]) for sign in signs])
    assert flagged.diagonal().sum() == len(changes) - missed
    assert flagged[signs > 0].mean() < 0.002


def test_a_very_dark_input_saved_again_as_its_target_is_identical(tmp_path, rng):
    for number in range(12):
        target = textured(rng) * (1, 0.8, 0.5)
        dark = np.rint(target / 30 + rng.normal(0, 3, target.shape)).clip(0).astype(np.uint8)
        save(tmp_path / f"in/{number}.png", dark)
        save(tmp_path / f"gt/{number}.png", target.astype("u1") if number else mates.jpeg(dark, 95))
    found = audit(tmp_path / "in", targets=tmp_path / "gt").images["problem"]
    assert (found == "identical").tolist() == [True] + [False] * 11
