import numpy as np
import pytest

from cardie_jax.analysis.resampling import Oversampling, Strategy
from cardie_jax.errors import UserError
from cardie_jax.training.known_light import KnownLight, light_of
from cardie_jax.training.relighting import fit_light, relight
from tests.support import scene

FLOOR = 2 / 255


def lit(target, gamma, gains):
    return np.float32(gains * (target + FLOOR) ** gamma - FLOOR)


def test_a_scene_takes_another_pairs_curve_and_keeps_its_own_noise(rng):
    own, other = rng.uniform(0.3, 0.9, (2, 24, 24, 3)).astype(np.float32)
    noise = np.exp(rng.normal(0, 0.02, own.shape))
    first, second = (1.4, np.array([0.2, 0.3, 0.4])), (0.8, np.array([0.9, 0.5, 0.3]))
    noisy = np.float32((lit(own, *first) + FLOOR) * noise - FLOOR)
    relit = relight(noisy, own, fit_light(lit(other, *second), other))
    np.testing.assert_allclose(relit + FLOOR, (lit(own, *second) + FLOOR) * noise, rtol=0.02)
    np.testing.assert_allclose(relight(noisy, own, fit_light(noisy, own)), noisy, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "share", "rare"), [("relight", 0.5, 0.1), ("relight:1@g", 1, 0.5)]
)
def test_only_training_pairs_lend_their_light(text, share, rare):
    trained = np.arange(200) % 2 == 0
    plan = Strategy.parse(text).plan(trained, np.arange(100) < 10, Oversampling())
    donors, lent = plan.donors[trained], (plan.donors != np.arange(200)[:, None])[trained]
    assert trained[donors].all() and plan.repeats.tolist() == trained.tolist()
    assert lent.mean() == pytest.approx(share, abs=0.02)
    assert (donors[lent] < 20).mean() == pytest.approx(rare, abs=0.02)
    with pytest.raises(UserError, match="relight:1 at most"):
        Strategy.parse("relight:2")


def test_a_new_cast_or_level_is_unlike_the_training_and_more_of_the_same_is_not(rng):
    def cyan():
        return scene(rng, rng.uniform(0.7, 1, 3) * (0.3, 0.9, 0.9))

    light = KnownLight.fit(np.stack([light_of(cyan()) for _ in range(60)]), np.arange(60))
    assert np.mean([light.is_unlike(cyan()) for _ in range(100)]) <= 0.03
    assert light.is_unlike(scene(rng, (1, 0.9, 0.2))) and light.is_unlike(cyan() // 8)


def test_copies_of_a_scene_do_not_shrink_the_limit(rng):
    points = rng.normal(size=(12, 4))
    once, copied = (KnownLight.fit(points.repeat(n, 0), np.arange(12).repeat(n)) for n in (1, 5))
    assert copied.limit == pytest.approx(once.limit, rel=0.3) and once.limit > 2
    assert KnownLight.fit(points[:1], np.zeros(1, int)).novelty(points[0]) == 0
