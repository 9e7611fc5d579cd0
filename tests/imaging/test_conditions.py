import io

import jax
import numpy as np
import pytest
from PIL import Image

from cardie_jax.errors import UserError
from cardie_jax.imaging.operators.conditions import (
    CONDITIONS,
    REALISTIC,
    dark,
    fog,
    haze,
    night,
    truncate,
)
from cardie_jax.imaging.operators.jpeg import compress


def printed_rain(x):
    negative = (255 - x) + 255 * 2
    veiled = 255 - negative * 255 / negative.max()
    return np.where((x > 255 * 0.75).any(-1, keepdims=True), x, veiled)


PRINTED = {
    "dark": lambda x: x / 8,
    "overexposed": lambda x: np.minimum(255, x * 2),
    "fog": lambda x: (x + 2550) * 255 / (x + 2550).max(),
    "dark_rainy": printed_rain,
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_each_image_follows_the_printed_formula(name, photo):
    batch = np.stack([photo, photo // 2 + 40, photo * 0, photo * 0 + 255])
    expected = np.stack([PRINTED[name](image.astype(float)) for image in batch])
    np.testing.assert_allclose(CONDITIONS[name](batch / 255) * 255, expected, atol=1e-3)
    np.testing.assert_allclose(CONDITIONS[name](batch), expected, atol=0.501)


@pytest.mark.parametrize("name", CONDITIONS)
def test_harm_grows_from_nothing_with_strength(name, photo):
    image = photo // 2 + 40
    results = jax.vmap(CONDITIONS[name], (None, 0))(image, np.array([0, 0.1, 0.5, 1, 2]))
    harm = np.abs(np.asarray(results, float) - image).mean((1, 2, 3))
    assert harm[0] == 0
    assert (np.diff(harm) > 0).all()


def test_truncation_is_integer_division():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, -1)
    np.testing.assert_array_equal(truncate(levels), levels)
    np.testing.assert_array_equal(truncate(dark(levels / 255)), levels // 8)


def test_strength_counts_stops(photo):
    np.testing.assert_allclose(dark(photo / 255, 2), photo / 255 / 64, rtol=1e-6)


@pytest.mark.parametrize("strength", [-1, np.nan, np.inf, np.ones(2)])
def test_bad_strength_is_refused(strength, photo):
    with pytest.raises(UserError, match="strength"):
        fog(photo, strength)


def test_compression_loses_what_libjpeg_loses(photo):
    image = photo[40:107, 100:190]
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=75, subsampling="4:2:0")
    theirs = np.asarray(Image.open(file), float)
    ours = jax.jit(compress, static_argnums=1)(image.transpose(2, 0, 1) * 1.0, 75)
    assert np.abs(ours.transpose(1, 2, 0) - theirs).mean() < 0.3 * np.abs(image - theirs).mean()


KEYS = np.array([[0, 1], [0, 2], [0, 1]], np.uint32)


@pytest.mark.parametrize("name", REALISTIC)
def test_a_realistic_condition_depends_on_its_key_and_grows_with_strength(name, photo):
    batch = np.stack([photo[::5, ::6]] * 3)
    first, other, again = np.asarray(REALISTIC[name](KEYS, batch))
    np.testing.assert_array_equal(first, again)
    assert (first != other).mean() > 0.5
    results = [REALISTIC[name](KEYS, batch, strength) for strength in (0, 0.3, 1, 2)]
    harm = np.abs(np.array(results, float) - batch).mean((1, 2, 3, 4))
    assert harm[0] == 0
    assert (np.diff(harm) > 0).all()


def test_night_deepens_shadows_and_haze_thickens_upwards():
    image = np.full((3, 40, 50, 3), 60, np.uint8)
    image[:, :, 32:] = 240
    dim, veiled = (np.asarray(f(KEYS, image), float) for f in (night, haze))
    assert dim[:, :, :16].mean() / 60 < 0.5 * dim[:, :, 32:].mean() / 240 < 0.35
    assert dim[0, :, 32:].std() > 0.2
    assert veiled[:, :8, :16].mean() > veiled[:, -8:, :16].mean() + 10 > 80


def test_each_image_needs_a_key(photo):
    with pytest.raises(UserError, match="each image a key"):
        night(KEYS, photo[:16, :16])
