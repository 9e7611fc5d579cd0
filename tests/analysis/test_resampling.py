import numpy as np
import pytest

from cardie_jax.analysis.resampling import STRENGTHS, Oversampling, Strategy
from cardie_jax.analysis.splits import hold_out_fold, with_validation
from cardie_jax.errors import UserError

GROUPS = np.array(["day"] * 36 + ["night"] * 4)
TRAINED = np.arange(45) >= 5


def plan(text, seed=0):
    return Strategy.parse(text).plan(TRAINED, GROUPS, Oversampling(), seed)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("none", ("none", "", 0)),
        ("cardie", ("repeat", "cardie", 0)),
        ("smooth.csv", ("repeat", "smooth.csv", 0)),
        ("dro", ("dro", "", STRENGTHS["dro"])),
        ("smooth:0@a@b.csv:kind", ("smooth", "a@b.csv:kind", 0)),
    ],
)
def test_spellings(text, expected):
    assert Strategy.parse(text) == expected


@pytest.mark.parametrize("text", ["", "dro:", "dro:-1", "smooth:nan", "smooth:1e9"])
def test_meaningless_strategies_are_refused(text):
    with pytest.raises(UserError):
        Strategy.parse(text)


def test_the_minority_is_repeated_and_held_out_images_are_not_used():
    assert plan("cardie").repeats.tolist() == [0] * 5 + [1] * 36 + [3] * 4
    assert plan("none").repeats.tolist() == plan("dro").weight.tolist() == [0] * 5 + [1] * 40


def test_random_adds_as_many_images_but_other_ones():
    first, second = (plan("random", seed).repeats for seed in (0, 1))
    assert sorted(first) == sorted(plan("cardie").repeats) and not first[:5].any()
    assert (first != second).any() and (first != plan("cardie").repeats).any()


@pytest.mark.parametrize(("text", "ratio"), [("smooth:0", 1), ("smooth:0.5", 3), ("smooth:1", 9)])
def test_smooth_weights_are_a_power_of_the_size(text, ratio):
    weights = plan(text).weight[TRAINED]
    assert (weights[-1] / weights[0], weights.mean()) == pytest.approx((ratio, 1))


def test_folds_test_each_image_once_and_no_scene_is_in_two_parts(rng):
    scenes = rng.integers(80, size=400)
    splits = [with_validation(hold_out_fold(scenes, 4, k), scenes, 0.1) for k in range(4)]
    assert (sum(parts == "test" for parts in splits) == 1).all()
    for parts in splits:
        assert len(set(zip(scenes, parts, strict=True))) == len(set(scenes))
        assert (parts == "test").sum() == pytest.approx(100, abs=3)
        assert (parts == "validation").sum() == pytest.approx(30, abs=3)


def test_three_scenes_are_enough():
    scenes = np.arange(3)
    parts = with_validation(hold_out_fold(scenes, 4, 0), scenes, 0.1)
    assert sorted(parts) == ["test", "train", "validation"]


def test_repeats_as_weights_give_each_image_the_same_share():
    trained = np.arange(12) < 10
    plan = Strategy.parse("cardie").plan(trained, np.arange(10) < 1, Oversampling())
    weighted = plan.as_weights()
    assert weighted.repeats.tolist() == trained.tolist()
    np.testing.assert_allclose(weighted.weight / 10, plan.repeats / 12, rtol=1e-6)
