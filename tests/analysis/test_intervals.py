import numpy as np
import pandas as pd
import pytest

from cardie_jax.analysis.intervals import mean_interval
from cardie_jax.evaluation.tables import Comparison

SCENE_SIZES = {
    "distinct": [1] * 15,
    "repeated": [6] * 8,
    "uneven": [12, 8, 5, 3, 2, 2, 1, 1, 1, 1, 1, 1],
    "one large": [30, *[1] * 15],
}


def noise(rng, scenes, shared, *shape):
    """Values of variance 1, of which the part `shared` is common to a scene."""
    common = rng.normal(size=(*shape, scenes.max() + 1))[..., scenes]
    return shared**0.5 * common + (1 - shared) ** 0.5 * rng.normal(size=common.shape)


@pytest.mark.parametrize("shared", [0, 0.5, 1])
@pytest.mark.parametrize("design", SCENE_SIZES)
def test_an_interval_covers_zero_when_nothing_differs(rng, design, shared):
    scenes = np.repeat(np.arange(len(SCENE_SIZES[design])), SCENE_SIZES[design])
    trials = noise(rng, scenes, shared, 1500)
    coverage = 1 - np.mean([mean_interval(values, scenes).excludes_zero for values in trials])
    assert 0.935 < coverage < (0.999 if design == "one large" else 0.975)


def test_the_intervals_of_several_methods_hold_together(rng):
    scenes, methods, trials = np.repeat(np.arange(10), 3), ["inputs", "a", "b", "c"], 400
    photos = pd.DataFrame(
        {"scene": scenes, "cluster": "Av", "minority": False, "trained_on": False}
    )
    tables = noise(rng, scenes, 0.8, trials, len(methods))
    scores = {trial: pd.DataFrame(table.T, columns=methods) for trial, table in enumerate(tables)}
    changes = Comparison(photos, scores).changes.query("subset == 'all'")
    false = (changes["low"] > 0) | (changes["high"] < 0)
    assert 0.01 < false.groupby(changes["metric"]).any().mean() < 0.07
