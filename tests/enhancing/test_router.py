import json

import jax
import numpy as np
import pytest

from cardie_jax.enhancing.router import Router, fit_router
from cardie_jax.errors import UserError
from cardie_jax.imaging.measures.features import FEATURES, features
from cardie_jax.imaging.operators.conditions import dark, fog
from cardie_jax.imaging.operators.enhancers import equalize, retinex
from cardie_jax.robustness.results import Cell, Sweep
from cardie_jax.robustness.router_fitting import BEST, learn_routing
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


def random_sweep(rng, helped):
    """Each image is right with exactly one of the two options: equalize where `helped`."""
    records = {}
    for condition, wins in helped.items():
        values = rng.random((len(wins), len(FEATURES)))
        values[:, 0] = condition != "original"
        for enhancer, right in ("none", ~wins), ("equalize", wins):
            record = {"rank": 9 * ~right, "probability": 1.0 * right, "features": values}
            records[Cell("net", condition, enhancer)] = record
    return Sweep(list(map(str, range(len(wins)))), [], records)


def test_cross_validation_gives_no_credit_for_memorising(rng):
    sweep = random_sweep(rng, {"original": rng.random(300) < 0.5})
    routing = learn_routing(sweep, ["original"], leaves=30, folds=5)
    cell = Cell("net", "original", "none")
    chosen = routing.router.name_choices(sweep.records[cell]["features"])
    assert np.mean((chosen == "none") == sweep.rewards(cell)) > 0.65
    assert routing.sweep.mean_score([cell._replace(enhancer="router")]).value < 58


def test_unseen_conditions_teach_nothing(rng):
    always = np.ones(50, bool)
    sweep = random_sweep(rng, {"original": ~always, "fog": always})
    for fitted, expected in (["original"], 0), (["original", "fog"], 100):
        scored = learn_routing(sweep, fitted, leaves=4, folds=5).sweep
        assert scored.mean_score([Cell("net", "fog", "router")]).value == expected
        assert scored.mean_score([Cell("net", "fog", BEST)]).value == 100
