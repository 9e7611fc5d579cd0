import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cardie_jax import repeats
from cardie_jax.analysis.intervals import mean_interval
from cardie_jax.analysis.resampling import minority_clusters
from cardie_jax.analysis.scenes import find_scenes, scene_folds
from cardie_jax.auditing.curve_gain import curve_gain, squared_errors
from cardie_jax.auditing.relevance import Grouping, assess_relevance, explained_share, holm
from cardie_jax.imaging.measures.tone_sums import BINS, ToneSums, tone_bins, tone_sums


def sums_of(before, after):
    levels = (np.rint(side * 65535).astype(np.uint16) for side in (before, after))
    return ToneSums(*map(np.asarray, jax.vmap(tone_sums)(*levels)))


def test_binned_sums_give_the_error_of_any_curve(rng):
    levels, after, curves = (
        rng.integers(0, 256, (4, 500, 3)),
        rng.random((4, 500, 3)),
        rng.random((3, BINS)),
    )
    expected = ((curves[np.arange(3), tone_bins(257 * levels)] - after) ** 2).mean(axis=(1, 2))
    np.testing.assert_allclose(
        squared_errors(sums_of(levels / 255, after), np.arange(4), curves), expected, rtol=1e-4
    )


def test_every_8_bit_level_has_a_bin_of_its_own():
    bins = np.asarray(tone_bins(257 * np.arange(256)))
    assert (len(set(bins)), bins.min(), bins.max()) == (256, 0, BINS - 1)


def test_curve_gain_finds_a_planted_difference_and_nothing_else(rng):
    groups, scenes = np.arange(100) % 2, np.arange(100)
    before = rng.integers(60, 76, (100, 2000, 3)) / 255
    sums = sums_of(
        before, before + 0.06 * groups[:, None, None] + rng.normal(0, 0.03, before.shape)
    )
    assert curve_gain(sums, groups, scenes).mean == pytest.approx(10 * np.log10(2), abs=0.1)
    assert curve_gain(sums, scenes // 50, scenes).mean < 0.05
    assert curve_gain(sums, groups, scenes % 4) is None


@pytest.mark.parametrize("gamma", [1, 0.45, 2.2])
def test_one_fixed_curve_gains_nothing_on_dark_16_bit_pairs(rng, gamma):
    groups = np.arange(60) % 3
    before = rng.random((60, 2000, 3)) ** 2 * np.array([0.004, 0.05, 1])[groups, None, None]
    assert abs(curve_gain(sums_of(before, before**gamma), groups, np.arange(60)).mean) < 0.05


def test_a_group_that_is_one_scene_gains_nothing_from_its_copies(rng):
    scenes = np.repeat(np.arange(20), 4)
    before = rng.random((20, 500, 3))
    sums = sums_of(before[scenes], (before * rng.uniform(0.3, 1, (20, 1, 1)))[scenes])
    assert curve_gain(sums, scenes, scenes).mean == pytest.approx(0, abs=1e-9)
    assert curve_gain(sums, scenes, np.arange(80)).mean > 3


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


@pytest.mark.parametrize("count", [50, 3000])
def test_near_duplicates_share_a_scene_and_a_fold(rng, count):
    originals = rng.uniform(0, 60_000, (count, 16, 16))
    darker = np.abs(originals / 8 + rng.normal(0, 100, originals.shape))
    thumbnails = np.concatenate([originals, darker]).astype(np.uint16)
    scenes = find_scenes(thumbnails)
    assert np.mean(scenes[:count] == scenes[count:]) > 0.995
    assert np.bincount(scenes).max() == 2
    np.testing.assert_array_equal(find_scenes(thumbnails[::-1])[::-1], scenes)
    folds = scene_folds(scenes, 5)
    assert pd.Series(folds).groupby(scenes).nunique().max() == 1
    assert np.ptp(np.bincount(folds)) <= 2
