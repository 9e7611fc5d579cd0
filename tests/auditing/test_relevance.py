import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cardie_jax import repeats
from cardie_jax.analysis.intervals import mean_interval
from cardie_jax.analysis.resampling import minority_clusters
from cardie_jax.auditing.curve_gain import CurveGain, curve_errors
from cardie_jax.auditing.relevance import (
    Grouping,
    Relevance,
    assess_relevance,
    explained_share,
    holm,
)

LUMA = np.array([0.299, 0.587, 0.114])


def pixels_of(before, after):
    return np.rint(np.stack([before, after], axis=1).clip(0, 1) * 65535).astype(np.uint16)


def curve_gain(pixels, groups, scenes):
    return CurveGain(pixels, scenes).of(groups)


def test_the_error_under_a_groups_curve_is_the_noise_around_it(rng):
    groups, before = np.arange(40) % 2, rng.integers(20, 200, (40, 400, 3)) / 255
    after = before ** np.where(groups, 0.6, 0.9)[:, None, None] + rng.normal(0, 0.03, before.shape)
    np.testing.assert_allclose(curve_errors(pixels_of(before, after), groups), 0.03**2, rtol=0.2)


def test_curve_gain_finds_a_planted_difference_and_nothing_else(rng):
    groups, scenes = np.arange(100) % 2, np.arange(100)
    before = rng.integers(60, 76, (100, 400, 3)) / 255
    after = before + 0.06 * groups[:, None, None] + rng.normal(0, 0.03, before.shape)
    curves = CurveGain(pixels_of(before, after), scenes)
    assert curves.of(groups).mean == pytest.approx(10 * np.log10(2), abs=0.1)
    assert curves.of(scenes // 50).mean < 0.05
    assert curve_gain(pixels_of(before, after), groups, scenes % 4) is None


@pytest.mark.parametrize("gamma", [1, 0.45, 2.2])
def test_one_fixed_curve_gains_nothing_on_dark_16_bit_pairs(rng, gamma):
    groups = np.arange(60) % 3
    before = rng.random((60, 400, 3)) ** 2 * np.array([0.004, 0.05, 1])[groups, None, None]
    assert abs(curve_gain(pixels_of(before, before**gamma), groups, np.arange(60)).mean) < 0.05


MAPPINGS = {
    "saturation": lambda rgb, light: light + 1.6 * (rgb - light),
    "grey": lambda rgb, light: light + 0 * rgb,
    "luminance curve": lambda rgb, light: rgb * (light + 1e-3) ** -0.5,
    "hue": lambda rgb, light: np.roll(rgb, 1, axis=-1),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", MAPPINGS)
def test_one_colour_mapping_treats_clusters_of_different_colours_alike(name, seed):
    rng, groups = np.random.default_rng(seed), np.arange(60) % 3
    tints = np.array([[1, 0.6, 0.3], [0.3, 0.6, 1], [0.3, 0.3, 0.2]])[groups, None]
    before = tints * rng.uniform(0.05, 0.9, (60, 200, 1)) * rng.uniform(0.7, 1.1, (60, 200, 3))
    after = MAPPINGS[name](before, before @ LUMA[:, None])
    gain = curve_gain(pixels_of(before, after), groups, np.arange(60))
    assert Relevance(gain, {}, pd.DataFrame(), []).verdict == "alike"


def test_a_group_that_is_one_scene_gains_nothing_from_its_copies(rng):
    scenes = np.repeat(np.arange(20), 4)
    before = rng.random((20, 400, 1)).repeat(3, axis=-1)
    pixels = pixels_of(before[scenes], (before * rng.uniform(0.3, 1, (20, 1, 1)))[scenes])
    assert curve_gain(pixels, scenes, scenes).mean == pytest.approx(0, abs=1e-9)
    assert curve_gain(pixels, scenes, np.arange(80)).mean > 3


def test_holm_by_hand():
    np.testing.assert_allclose(holm([0.04, 0.01, 0.03, 0.9]), [0.09, 0.04, 0.09, 0.9])


def test_ks_indicators_and_small_groups(rng):
    labels = pd.Series(["a"] * 40 + ["b"] * 40 + ["c"] * 40 + ["tiny"] * 3 + [None])
    fits = pd.DataFrame({"gamma": np.resize(rng.normal(size=40), 124), "mu": 1.0 * (labels == "c")})
    found = assess_relevance(Grouping("mine", labels), fits)
    assert (found.indicator("tone")["p"] < 0.05).to_dict() == {
        ("a", "b"): False,
        ("a", "c"): True,
        ("b", "c"): True,
    }
    assert (found.untested, found.differing("noise")) == (["tiny"], None)


def test_explained_share_matches_leaving_each_out(rng):
    groups = rng.integers(0, 3, 40)
    values = groups + rng.normal(size=40)
    ranks, rest = stats.rankdata(values), ~np.eye(40, dtype=bool)
    own = [ranks[i] - ranks[rest[i] & (groups == groups[i])].mean() for i in range(40)]
    overall = [ranks[i] - ranks[rest[i]].mean() for i in range(40)]
    expected = 1 - np.square(own).sum() / np.square(overall).sum()
    assert explained_share(pd.Series(values), pd.Series(groups)) == pytest.approx(expected)


def test_the_interval_is_students_and_ignores_copies(rng):
    values = rng.normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(np.tile(values, 5), np.tile(np.arange(12), 5))[1:] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("sizes", "minority"),
    [
        ([1027, 832, 1960, 1563, 995, 557, 549, 1209, 288, 261, 248, 515], {8, 9, 10, 11}),
        ([684, 688, 1734, 2426, 1952, 2516], {0, 1}),
        ([10] * 12, set()),
        ([85, 15], {1}),
        ([7], set()),
    ],
)
def test_the_minority_of_the_papers_tables(sizes, minority):
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    assert set(minority_clusters(clusters)) == minority
    np.testing.assert_array_equal(
        repeats(clusters, n_overs=4), np.where(np.isin(clusters, [*minority]), 4, 1)
    )
