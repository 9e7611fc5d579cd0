import jax
import numpy as np
import pandas as pd
import pytest

from benchmarks.planted import plant
from cardie_jax.training.step import _flat_step
from tests.support import cardie, scene


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    plant((scene(rng, size=(32, 32)) for _ in range(144)), root)
    names = [f"{'common' if i % 12 else 'rare'}{i}" for i in range(144)]
    parts = np.array(["train"] * 144, object)
    parts[[0, 12, 24, 36, 1, 2]], parts[3] = "test", "validation"
    table = pd.DataFrame({"image": names, "split": parts, "label": np.arange(144) % 12 == 0})
    table.to_csv(root / "split.csv", index=False)
    return root


def tone_study(root, case, **changes):
    folders = {side: root / case / side for side in ("inputs", "targets", "data_dir")}
    settings = {"split": root / "split.csv", "seeds": 4, "steps": 100} | changes
    assert cardie("resampling_curves", root / f"{case}_run", **folders, **settings) == 0
    changes = pd.read_csv(root / f"{case}_run/changes.csv").query("part == 'test'")
    return changes.set_index(["arm", "subset"])


def test_a_planted_curve_is_learnt_better_with_resampling_and_arms_can_be_added(root, caplog):
    first = tone_study(root, "curve", arms="cardie")
    assert first["low"]["cardie", "minority"] > 0.5
    earlier = {path: path.stat().st_mtime_ns for path in root.glob("curve_run/runs/**/scores.csv")}

    with jax.log_compiles():
        second = tone_study(root, "curve", arms="cardie,dro")
    assert _flat_step.__name__ not in caplog.text
    assert len(earlier) == 8 and all(path.stat().st_mtime_ns == t for path, t in earlier.items())
    pd.testing.assert_frame_equal(second.loc[first.index], first)
    results = pd.read_csv(root / "curve_run/results.csv")
    assert results["arm"].tolist() == ["none", "cardie", "dro"] * 4
    assert set(results["steps"]) == {100}


def test_nothing_planted_shows_no_gain(root, capsys):
    changes = tone_study(root, "nothing", arms="semantic", semantic=root / "split.csv")
    assert changes["low"]["semantic", "all"] < 0 < changes["high"]["semantic", "all"]
    assert "dB overall (within noise)" in capsys.readouterr().out


def test_a_resumed_study_scores_the_images_that_are_now_in_the_test_part(root, tmp_path):
    table = pd.read_csv(root / "split.csv")
    folders = {side: root / "curve" / side for side in ("inputs", "targets", "data_dir")}
    settings = {**folders, "split": tmp_path / "split.csv", "arms": "none", "seeds": 1}

    def scores(workdir, unused):
        table.assign(split=table["split"].mask(table.index == unused, "unused")).to_csv(
            settings["split"], index=False
        )
        assert cardie("resampling_curves", tmp_path / workdir, **settings, steps=100) == 0
        return pd.read_csv(tmp_path / workdir / "scores.csv")

    scores("resumed", unused=0)
    for unused in 1, None:
        pd.testing.assert_frame_equal(scores("resumed", unused), scores(f"fresh{unused}", unused))


def test_the_papers_protocol_trains_once_for_equal_epochs(lit_set, tmp_path):
    labels = [(p.name, p.name.startswith("moon")) for p in (lit_set / "inputs").iterdir()]
    pd.DataFrame(labels, columns=["image", "label"]).to_csv(arm := tmp_path / "a.csv", index=False)
    settings = {"inputs": lit_set / "inputs", "data_dir": tmp_path / "tfds", "arms": arm}
    settings |= {"protocol": "paper", "steps": 0, "epochs": 2}
    assert (
        cardie("resampling_denoise_small", tmp_path / "run", **settings, schedule="constant") == 0
    )
    results = pd.read_csv(tmp_path / "run/results.csv")
    assert results["arm"].tolist() == ["none", str(arm)] and results["repeated_images"][1] > 0
    epochs = 41 + 2 * results["repeated_images"]
    assert results["steps"].tolist() == np.ceil(2 * epochs / 8).tolist()
