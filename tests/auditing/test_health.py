import shutil

import numpy as np
import pytest

from cardie_jax import Profile, UserError, audit, features, read_image
from cardie_jax.analysis.tree import grow_tree, leaf_index
from tests.support import save, scene


def flagged(result, column):
    return result.images["image"][result.images[column].map(bool)].tolist()


def test_planted_flaws_are_found_and_nothing_else(lit_set, tmp_path, rng):
    inputs, targets = (
        shutil.copytree(lit_set / side, tmp_path / side) for side in ("inputs", "gamma")
    )
    for side in (inputs, targets):
        save(side / "twin.tif", read_image(side / "sun1.png").astype(np.uint16) * 257)
        save(side / "near.jpg", read_image(side / "sun2.png")[1:, 1:], quality=90)
    save(targets / "sun3.png", np.roll(read_image(targets / "sun3.png"), 4, axis=1))
    save(targets / "sun4.png", scene(rng))
    save(targets / "sun5.png", read_image(targets / "sun5.png") // 4)
    save(tmp_path / "test/leak.jpg", read_image(targets / "ember1.png"))
    save(tmp_path / "test/fresh.jpg", scene(rng))
    result = audit(inputs, targets=targets, compare=tmp_path / "test", workdir=tmp_path / "out")
    rows = result.images.set_index("image")
    assert (flagged(result, "duplicate_of"), rows["duplicate_of"]["twin.tif"]) == (
        ["twin.tif"],
        "sun1.png",
    )
    assert (rows["scene"].nunique(), rows["scene"]["near.jpg"]) == (60, rows["scene"]["sun2.png"])
    assert flagged(result, "misaligned") == ["sun3.png", "sun4.png"]
    assert flagged(result, "odd_curve") == ["sun5.png"]
    assert (flagged(result, "shared_with"), rows["shared_with"]["ember1.png"]) == (
        ["ember1.png"],
        "leak.jpg",
    )
    page = (tmp_path / "out/report.html").read_text()
    titles = [
        "Exact duplicates",
        "Near-duplicates",
        "Scenes in the compared",
        "Misaligned",
        "Odd tone",
    ]
    assert all(f"<h3>{title}" in page for title in titles)


def test_the_known_flaws_of_real_sets(data):
    lol = audit(data / "lol/low", targets=data / "lol/high")
    assert flagged(lol, "misaligned") == ["648.jpg"]
    assert lol.summary["health"]["scenes"] < 414
    fivek = audit(data / "fivek/input", targets=data / "fivek/expertC", compare=data / "bsds")
    assert fivek.summary["health"] == {
        "scenes": 27,
        "duplicate_of": 0,
        "shared_with": 0,
        "misaligned": 0,
        "odd_curve": 0,
    }
    assert audit(data / "bsds").summary["health"] == {"scenes": 120, "duplicate_of": 0}


def test_the_tree_matches_scikit_learn(rng):
    from sklearn.metrics import adjusted_rand_score
    from sklearn.tree import DecisionTreeRegressor

    values = rng.random((60, len(features(scene(rng))))).astype(np.float32)
    wanted = np.sin(6 * values[:, :1]) + values[:, 3:5]
    statistics = np.column_stack([np.ones(60), wanted])
    leaves = grow_tree(
        values, statistics, lambda s: (s[..., 1:] ** 2).sum(-1) / s[..., 0], leaves=6, min_size=5
    )
    reference = DecisionTreeRegressor(max_leaf_nodes=6, min_samples_leaf=5, random_state=0).fit(
        values, wanted
    )
    assert adjusted_rand_score(leaf_index(leaves, values), reference.apply(values)) == 1


def test_operator_aware_clusters_find_what_colour_and_luminosity_miss(tmp_path, rng):
    for number in range(60):
        grainy = number < 8
        before = (scene(rng) / 2 + 20 + grainy * rng.normal(0, 6, (64, 96, 1))).astype(np.uint8)
        save(tmp_path / f"in/{number:02}.png", before)
        save(tmp_path / f"gt/{number:02}.png", (before * (0.5 if grainy else 1.5)).astype(np.uint8))
    result = audit(
        tmp_path / "in", targets=tmp_path / "gt", clusters="operator", workdir=tmp_path / "out"
    )
    assert result.images["cluster"].tolist() == ["x0.5"] * 8 + ["x1.5"] * 52
    assert result.images["repeats"].tolist() == [3] * 8 + [1] * 52
    assert (
        result.summary["curve_gain_db"]
        > 10 + result.summary["groupings"]["CARDIE"]["curve_gain_db"]
    )
    assert Profile.load(tmp_path / "out").label(read_image(tmp_path / "in/03.png")) == "x0.5"
    assert (
        audit(tmp_path / "in", profile=tmp_path / "out")
        .images["cluster"]
        .equals(result.images["cluster"])
    )
    with pytest.raises(UserError, match="needs pairs"):
        audit(tmp_path / "in", clusters="operator")


def test_operator_aware_clusters_gain_nothing_from_chance(lit_set, tmp_path, rng):
    for path in (lit_set / "inputs").iterdir():
        save(tmp_path / path.name, (read_image(path) * rng.uniform(0.3, 1)).astype(np.uint8))
    summary = audit(lit_set / "inputs", targets=tmp_path, clusters="operator").summary
    assert len(summary["clusters"]) > 3
    assert summary["verdict"] != "different"


def test_operator_aware_clusters_on_lol(data):
    def gain(**settings):
        return audit(data / "lol/low", targets=data / "lol/high", **settings).summary[
            "curve_gain_db"
        ]

    assert gain(clusters="operator") > 2 * gain(preset="audit_released")
