import cv2
import jax
import numpy as np
import pytest

from cardie_jax import add_noise, noise_key, reinhard, reinhard_devlin
from cardie_jax.imaging.operators.noise import noise_parameters
from tests.support import flat


@pytest.mark.parametrize("settings", [(1.0, 0.0, 1.0, 0.0), (2.2, 1.0, 0.6, 0.3)])
def test_reinhard_devlin_matches_opencv(photo, settings):
    image = photo.astype(np.float32) / 255
    expected = cv2.createTonemapReinhard(*settings).process(image)
    names = ("gamma", "intensity", "light_adaptation", "color_adaptation")
    found = np.asarray(reinhard_devlin(image, **dict(zip(names, settings, strict=True))))
    answered = np.isfinite(expected)
    assert answered.mean() > 0.99
    np.testing.assert_allclose(found[answered], expected[answered], atol=1e-3)


def test_reinhard_matches_the_formula(photo):
    x = photo / 255
    light = np.where(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4)
    world = light @ [0.27, 0.67, 0.06] + 1e-30
    scaled = 0.18 * world / np.exp(np.log(1e-6 + world).mean())
    shown = scaled * (1 + scaled / scaled.max() ** 2) / (1 + scaled)
    y = (light * (shown / world)[..., None]).clip(0, 1)
    expected = np.where(y <= 0.0031308, 12.92 * y, 1.055 * y ** (1 / 2.4) - 0.055)
    np.testing.assert_allclose(reinhard(photo), 255 * expected, atol=0.51)


@pytest.mark.parametrize("operator", [reinhard, reinhard_devlin])
def test_tone_mappers_treat_each_image_alone_and_stay_finite(photo, operator):
    images = np.stack([photo[:24, :32], flat(0), flat(128), flat(255)]) / np.float32(255)
    mapped = jax.jit(operator)(images)
    assert np.isfinite(mapped).all()
    assert not mapped[1].any()
    np.testing.assert_allclose(mapped, jax.vmap(operator)(images), atol=1e-5)


@pytest.mark.parametrize("harder", [False, True])
@pytest.mark.parametrize("level", [30, 128, 200])
def test_noise_has_the_stated_variance(level, harder):
    key = noise_key(0, "a.png")
    a, b = noise_parameters(jax.random.split(key)[0], harder).tolist()
    noisy = 255 * add_noise(key, flat(level / 255, (200, 200), np.float32), harder=harder)
    assert noisy.var() == pytest.approx(a * level + b, rel=0.02)
    assert noisy.mean() == pytest.approx(level, abs=0.15)


@pytest.mark.parametrize(
    ("harder", "low", "high"), [(False, (0.3, 0.1), (0.5, 0.2)), (True, (0.6, 0.2), (1, 0.4))]
)
def test_noise_parameters_fill_the_papers_ranges(harder, low, high):
    drawn = jax.vmap(lambda key: noise_parameters(key, harder))(
        jax.random.split(jax.random.key(0), 2000)
    )
    np.testing.assert_allclose([drawn.min(axis=0), drawn.max(axis=0)], [low, high], atol=2e-3)


def test_noise_depends_on_seed_and_name_alone():
    keys = np.stack([noise_key(0, "a"), noise_key(0, "b"), noise_key(1, "a")])
    images = np.stack([flat(128)] * 3)
    noisy = np.asarray(add_noise(keys, images))
    np.testing.assert_array_equal(add_noise(keys[::-1], images)[::-1], noisy)
    np.testing.assert_array_equal(add_noise(keys[1], images[1]), noisy[1])
    assert len({image.tobytes() for image in noisy}) == 3
