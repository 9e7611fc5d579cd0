import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cardie_jax import HueRule, Profile, UserError, audit, read_image
from cardie_jax.auditing import scan, shards
from cardie_jax.auditing.scan import sample_of
from tests.support import cardie, flat, save, scene


def strict_json(path):
    return json.loads(path.read_text(), parse_constant=lambda word: pytest.fail(word))


@pytest.fixture(scope="module")
def audited(lit_set, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("audit")
    return audit(lit_set / "inputs", targets=lit_set / "neutral", workdir=workdir), workdir


def test_planted_lights_become_named_clusters(audited):
    result, workdir = audited
    images = pd.read_csv(workdir / "images.csv")
    light = images["image"].str.extract("([a-z]+)")[0]
    assert (
        light.map({"sun": "BrY", "ember": "DaR", "moon": "DaB"}).tolist()
        == images["cluster"].tolist()
    )
    assert images["image"].is_monotonic_increasing
    assert images["repeats"].tolist() == np.where(light == "moon", 3, 1).tolist()
    assert images[["target", "gamma", "mu", "fit_error", "delta_variance"]].notna().all(axis=None)
    resampled = pd.read_csv(workdir / "resampled.csv")
    assert (
        resampled["image"].value_counts().to_dict()
        == images.set_index("image")["repeats"].to_dict()
    )
    np.testing.assert_allclose(result.weights, images["repeats"] / 72)
    summary = strict_json(workdir / "summary.json")
    assert [(c["name"], c["count"], c["minority"]) for c in summary["clusters"]] == [
        ("BrY", 32, False),
        ("DaR", 22, False),
        ("DaB", 6, True),
    ]
    assert (summary["images"], summary["noise_share"], summary["verdict"]) == (60, 0, "alike")


def test_thresholds_are_percentiles_of_the_mean_image(lit_set, audited):
    grids = [sample_of(read_image(path)).grid for path in (lit_set / "inputs").iterdir()]
    expected = np.percentile(np.mean(grids, axis=0) @ [0.299, 0.587, 0.114], [20, 80]) / 255
    np.testing.assert_allclose(audited[0].profile.thresholds, expected, atol=2e-5)


def test_the_mean_image_can_be_of_k_images(tmp_path):
    for level in (10, 20, 240):
        save(tmp_path / f"{level}.png", flat(level))
    assert round(255 * audit(tmp_path, mean_of=2).profile.thresholds[0]) in (15, 125, 130)
    assert round(255 * audit(tmp_path, mean_of=9).profile.thresholds[0]) == 90


@pytest.mark.parametrize("targets", ["same", "gamma", "inputs"])
def test_an_operator_that_ignores_clusters_is_said_to(lit_set, tmp_path, targets):
    result = audit(lit_set / "inputs", targets=lit_set / targets, workdir=tmp_path)
    assert result.summary["curve_gain_db"] == pytest.approx(0, abs=0.005)
    assert "treats all clusters alike" in (tmp_path / "report.html").read_text()


def test_descriptors_are_the_same_without_targets(lit_set, audited):
    alone = audit(lit_set / "inputs").images.drop(columns="scene")  # Targets can link scenes.
    pd.testing.assert_frame_equal(alone, audited[0].images[alone.columns])


def test_names_order_batch_size_and_threads_do_not_matter(lit_set, tmp_path, monkeypatch):
    first = audit(lit_set / "inputs", targets=lit_set / "neutral", mean_of=20)
    renamed = {name: f"{99 - i}.png" for i, name in enumerate(first.images["image"])}
    for side in ("inputs", "neutral"):
        (tmp_path / side).mkdir()
        for old, new in renamed.items():
            shutil.copy(lit_set / side / old, tmp_path / side / new)
    for module in scan, shards:
        monkeypatch.setattr(module, "BATCH", 7)
    second = audit(tmp_path / "inputs", targets=tmp_path / "neutral", mean_of=20, threads=1)
    backwards = second.images[::-1].reset_index(drop=True)
    paths = ["image", "target"]
    pd.testing.assert_frame_equal(
        backwards.drop(columns=paths), first.images.drop(columns=paths), rtol=1e-3
    )
    assert second.profile == first.profile
    assert second.summary["curve_gain_db"] == pytest.approx(first.summary["curve_gain_db"])


@pytest.mark.parametrize("preset", ["audit", "audit_released"])
@pytest.mark.parametrize(
    ("copies", "pixels"), [(1, flat(90, (1, 1))), (30, flat((77, 20, 3))), (6, flat(0))]
)
def test_degenerate_sets_give_one_finite_cluster(tmp_path, capsys, copies, pixels, preset):
    for number in range(copies):
        save(tmp_path / f"in/{number}.png", pixels)
    assert cardie(preset, tmp_path / "out", inputs=tmp_path / "in", targets=tmp_path / "in") == 0
    assert [c["count"] for c in strict_json(tmp_path / "out/summary.json")["clusters"]] == [copies]
    assert set(pd.read_csv(tmp_path / "out/images.csv")["luminosity"]) == {"average"}
    assert "does not split" in capsys.readouterr().out


def test_bad_files_are_listed_and_strict_stops(tmp_path, photo, capsys):
    for name in (
        "in/a.png",
        "in/b.png",
        "in/c.jpg",
        "in/e.png",
        "gt/a.png",
        "gt/c.png",
        "gt/d.png",
    ):
        save(tmp_path / name, photo)
    (tmp_path / "in/c.jpg").write_bytes((tmp_path / "in/c.jpg").read_bytes()[:3000])
    (tmp_path / "gt/e.png").touch()
    assert cardie("audit", tmp_path / "out", inputs=tmp_path / "in", targets=tmp_path / "gt") == 0
    assert "Skipped 4 files" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "out/skipped.csv")["image"].tolist() == [
        "b.png",
        "c.jpg",
        "d.png",
        "e.png",
    ]
    with pytest.raises(UserError, match=r"c\.jpg: the JPEG file is cut short"):
        audit(tmp_path / "in", strict=True)


def test_values_out_of_range_are_reported(tmp_path):
    save(tmp_path / "a.tif", flat(2.0, dtype=np.float32))
    assert audit(tmp_path).summary["out_of_range"] == ["a.tif"]


def test_a_profile_labels_new_images_and_reports_the_shift(lit_set, audited, tmp_path):
    result, workdir = audited
    (tmp_path / "new").mkdir()
    for path in (lit_set / "inputs").glob("moon*"):
        shutil.copy(path, tmp_path / "new")
    save(tmp_path / "new/unseen.png", flat((0, 255, 0)))
    new = audit(
        tmp_path / "new",
        profile=workdir / "profile.json",
        workdir=tmp_path / "out",
        hue=HueRule("paper"),
    )
    assert new.images["cluster"].tolist() == ["DaB"] * 6 + ["other"]
    assert new.shift.loc["DaB"].tolist() == pytest.approx([0.1, 6 / 7])
    assert "DaB moves most, from 10% to 86%" in (tmp_path / "out/report.html").read_text()
    assert Profile.load(workdir) == result.profile
    images = np.stack([read_image(lit_set / "inputs" / name) for name in result.images["image"]])
    assert result.profile.label(images).tolist() == result.images["cluster"].tolist()


def test_a_stored_profile_of_version_1_opens():
    profile = Profile.load(Path(__file__).with_name("profile_v1.json"))
    assert profile.label(np.stack([flat((10, 10, 60)), flat((250, 240, 90))])).tolist() == [
        "DaB",
        "BrY",
    ]
    assert profile.minority == ["DaB"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": "cardie-profile", "version": 99}', "upgrade"),
        ('{"format": "cardie-router", "version": 1}', "a cardie-router, not a profile: give"),
        ("[1", "not a whole"),
        ("{}", "not a whole"),
    ],
)
def test_a_bad_profile_is_refused(tmp_path, content, message):
    (tmp_path / "p.json").write_text(content)
    with pytest.raises(UserError, match=message):
        Profile.load(tmp_path / "p.json")


def test_the_audits_own_table_gives_the_same_clusters_and_tests(audited):
    result, workdir = audited
    again = audit(table=workdir / "images.csv", fits=workdir / "images.csv")
    columns = ["image", "luminosity", "red", "cluster", "repeats"]
    pd.testing.assert_frame_equal(again.images[columns], result.images[columns])
    assert again.summary["explained"] == pytest.approx(result.summary["explained"])
    labelled = audit(table=workdir / "images.csv", profile=workdir)
    assert labelled.images["cluster"].equals(result.images["cluster"])


def test_a_real_valued_table(tmp_path, rng):
    values = pd.DataFrame(rng.normal(size=(90, 3)) + np.repeat([0, 20], [80, 10])[:, None])
    values.assign(name=[f"p{i:02}" for i in range(90)]).to_csv(tmp_path / "t.csv")
    result = audit(table=tmp_path / "t.csv", workdir=tmp_path / "out")
    assert result.images["cluster"].tolist() == ["cluster1"] * 80 + ["cluster2"] * 10


def test_a_useless_grouping_ranks_below_the_clusters(tmp_path, rng):
    names = pd.Series([f"{number}.png" for number in range(60)])
    for number, name in enumerate(names):  # One grey level needs two treatments.
        target = read_image(save(tmp_path / "gt" / name, scene(rng)))
        save(tmp_path / "in" / name, target // (1 + number % 2))
    pd.DataFrame({"file": "C:\\in\\" + names, "label": np.arange(60) % 3})[:50].to_csv(
        tmp_path / "g.csv"
    )
    summary = audit(tmp_path / "in", targets=tmp_path / "gt", groups=[tmp_path / "g.csv"]).summary
    assert summary["verdict"] == "different"
    assert summary["groupings"]["g"]["curve_gain_db"] < 0.1 < summary["curve_gain_db"]
    assert summary["notes"] == ["g has no group for 10 of the images."]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"columns": "red"}, "set table too"), ({"search.max_noise": 5.0}, "from 0 to 1")],
)
def test_a_setting_that_would_do_nothing_is_refused(lit_set, settings, message):
    with pytest.raises(UserError, match=message):
        audit(lit_set / "inputs", **settings)


@pytest.mark.parametrize("title", ["mu", "duplicate_of"])
def test_a_flag_cannot_pass_for_a_result(tmp_path, title):
    pd.DataFrame({title: [0, 1] * 10}).to_csv(tmp_path / "t.csv")
    with pytest.raises(UserError, match=f"'{title}' of its own"):
        audit(table=tmp_path / "t.csv")


def test_groupings_of_one_group_are_not_ranked(lit_set, tmp_path, capsys):
    for path in (lit_set / "inputs").glob("moon*"):
        save(tmp_path / "in" / path.name, read_image(path))
    folders = {"inputs": tmp_path / "in", "targets": lit_set / "gamma"}
    assert cardie("audit", tmp_path / "out", clusters="operator", **folders) == 0
    printed = capsys.readouterr().out
    assert "one cluster" in printed and "rank" not in printed
