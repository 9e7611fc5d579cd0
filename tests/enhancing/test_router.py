import json

import jax
import numpy as np
import pytest

from cardie_jax.enhancing.router import Router, fit_router
from cardie_jax.errors import UserError
from cardie_jax.imaging.measures.features import FEATURES, features
from cardie_jax.imaging.operators.conditions import dark, fog
from cardie_jax.imaging.operators.enhancers import equalize, retinex
from cardie_jax.robustness.results import Cell
from cardie_jax.robustness.router_fitting import BEST, learn_routing
from tests.robustness.sweeps import sweep_of
from tests.support import ROUTER_V1


@pytest.fixture(scope="module")
def lights(photo):
    small = photo[::4, ::4]
    return np.stack([dark(small), fog(small), small])


def test_a_version_1_file_still_routes_under_jit(lights):
    router = Router.load(ROUTER_V1)
    assert router.to_json() == json.loads(ROUTER_V1.read_text())
    assert [router.options[i] for i in jax.jit(router.choose)(lights)] == router.enhancers
    expected = [equalize(lights[0]), retinex(lights[1]), lights[2]]
    np.testing.assert_array_equal(jax.jit(router)(lights[None])[0], expected)


def test_padding_does_not_sway_the_features(lights):
    padded = np.pad(lights, ((0, 0), (9, 20), (0, 31), (0, 0)), constant_values=114)
    mask = np.pad(np.ones(lights.shape[1:3], bool), ((9, 20), (0, 31)))
    np.testing.assert_allclose(features(padded, mask=mask), features(lights), atol=1e-6)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ('"version": 1', '"version": 2', "version 2"),
        ("retinex", "magic", "magic"),
        ("contrast", "mood", "mood"),
        ("0.04", '"high"', "not a whole router"),
        ("]", "", "not a whole router"),
    ],
)
def test_a_file_that_cannot_be_followed_is_refused(tmp_path, before, after, message):
    (tmp_path / "router.json").write_text(ROUTER_V1.read_text().replace(before, after))
    with pytest.raises(UserError, match=message):
        Router.load(tmp_path)


def test_fitting_finds_the_planted_threshold_and_no_more(rng):
    values = rng.random((2000, len(FEATURES)))
    helps = values[:, list(FEATURES).index("contrast")] < 0.3
    rewards = {
        "none": np.full(2000, 0.5),
        "retinex": 0.2 + 0.6 * helps,
        "clahe": np.full(2000, 0.505),
    }
    router = fit_router(values, rewards, 8)
    assert router.enhancers == ["retinex", "none"]
    assert router.leaves[0].upper == {"contrast": pytest.approx(0.3, abs=0.02)}


def random_sweep(rng, helped, repeats=1):
    """Each image is right with exactly one of the two options: equalize where `helped`."""
    records = {}
    for condition, wins in helped.items():
        values = rng.random((len(wins), len(FEATURES)))
        values[:, 0] = condition != "original"
        for enhancer, right in ("none", ~wins), ("equalize", wins):
            record = {"rank": 9 * ~right, "probability": 1.0 * right, "features": values}
            repeated = {field: rows.repeat(repeats, axis=0) for field, rows in record.items()}
            records[Cell("net", condition, enhancer)] = repeated
    return sweep_of(records, np.arange(len(wins)).repeat(repeats))


@pytest.mark.parametrize("repeats", [1, 6])
def test_an_enhancer_without_effect_gets_no_rule_and_no_credit(rng, repeats):
    sweeps = [random_sweep(rng, {"original": rng.random(60) < 0.5}, repeats) for _ in range(20)]
    routings = [learn_routing(sweep, ["original"], leaves=6, folds=3) for sweep in sweeps]
    assert sum(routing.router.options != ["none"] for routing in routings) <= 1
    gains = [routing.gain.mean for routing in routings]
    assert np.mean(gains) <= 3 * np.std(gains) / np.sqrt(len(gains))
    assert routings[0].choices.groupby(sweeps[0].scenes)["fold"].nunique().max() == 1


def test_a_higher_reward_without_a_higher_score_gives_the_rule_none(rng):
    sweep = random_sweep(rng, {"original": np.ones(50, bool)})
    for record in sweep.records.values():
        record["rank"] = np.zeros(50, int)
    assert learn_routing(sweep, ["original"], leaves=4, folds=2).router.enhancers == ["none"]


def test_unseen_conditions_teach_nothing(rng):
    always = np.ones(50, bool)
    sweep = random_sweep(rng, {"original": ~always, "fog": always})
    for fitted, expected in (["original"], 0), (["original", "fog"], 100):
        scored = learn_routing(sweep, fitted, leaves=4, folds=5).sweep
        assert scored.mean_score([Cell("net", "fog", "router")]).value == expected
        assert scored.mean_score([Cell("net", "fog", BEST)]).value == 100
