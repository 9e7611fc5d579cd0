import dataclasses
import itertools
import json
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.ndimage

from cardie_jax.enhancing.look import COLOR_CONTROLS, Look
from cardie_jax.errors import UserError
from tests.support import ramp

LOOK_V1 = Path(__file__).with_name("look_v1.json")
IDENTITY = Look.identity(jax.random.key(0), (64, 64))


def with_control(index, value):
    bias = IDENTITY.weights["bias"].at[index].set(value)
    return dataclasses.replace(IDENTITY, weights=IDENTITY.weights | {"bias": bias})


@pytest.fixture(scope="module")
def small(photo):
    return photo[:96:6, :144:6]


def test_a_version_1_file_still_gives_its_pixels():
    look = Look.load(LOOK_V1)
    assert look.size == (384, 640)
    expected = np.load(LOOK_V1.with_suffix(".npy"))
    np.testing.assert_allclose(look(ramp(1)), expected, atol=1)
    assert np.abs(expected - ramp(1).astype(int)).mean() > 5


def test_a_new_look_changes_no_level():
    np.testing.assert_array_equal(IDENTITY(ramp(0)), ramp(0))


def test_a_band_is_the_difference_of_two_blurs(small):
    image = 0.3 + 0.4 * small / np.float32(255)
    fine = np.pad(image.mean(-1), 3, "edge")
    for axis in 0, 1:
        fine = scipy.ndimage.correlate1d(fine, [0.25, 0.5, 0.25], axis)
    coarse = fine
    for axis in 0, 1:
        coarse = scipy.ndimage.correlate1d(coarse, [0.25, 0, 0.5, 0, 0.25], axis)
    band = (fine - coarse)[3:-3, 3:-3, None]
    strong_second_band = with_control(COLOR_CONTROLS + 4, 1.0)
    np.testing.assert_allclose(
        strong_second_band(image), image + band / (1 + 5 * abs(band)), atol=1e-5
    )


def test_the_widest_band_evens_out_the_light_and_keeps_the_detail():
    stripes = 0.01 * (-1) ** np.arange(200)
    image = np.broadcast_to((np.linspace(0.4, 0.6, 200) + stripes)[:, None], (8, 200, 3))
    row = with_control(COLOR_CONTROLS + 16, -1.0)(image.astype(np.float32))[4, 40:-40, 0]
    assert np.ptp(row - stripes[40:-40]) < 0.3 * np.ptp(image[4, 40:-40, 0] - stripes[40:-40])


@pytest.mark.parametrize(("scale", "step"), [(0, 1), (1, 2), (2, 4)])
def test_each_block_is_retouched_from_the_pixels_around_it(small, rng, scale, step):
    image, retouch = 0.3 + 0.4 * small[:11, :19] / np.float32(255), np.zeros((3, 16, 12))
    retouch[scale] = rng.normal(0, 0.1, (16, 12))
    look = dataclasses.replace(IDENTITY, weights=IDENTITY.weights | {"retouch": retouch})
    kernel = np.reshape(look.weights["textures"][scale], (16, 3, 16))
    kernel = 20 * (kernel - 0.9 * kernel.mean(0)).reshape(48, 16)
    padded = np.pad(image, ((step, 12), (step, 12), (0, 0)), "edge")
    changes = np.zeros((16, 24, 3))
    for y, x in itertools.product(range(0, 11, 2 * step), range(0, 19, 2 * step)):
        around = padded[y : y + 4 * step, x : x + 4 * step].reshape(4, step, 4, step, 3)
        textures = np.tanh((np.sqrt(around.mean((1, 3)) + 0.01) - 0.33).ravel() @ kernel)
        block = 0.02 * (textures @ retouch[scale]).reshape(2, 2, 3)
        changes[y : y + 2 * step, x : x + 2 * step] = np.kron(block, np.ones((step, step, 1)))
    assert np.abs(changes).mean() > 1e-3
    np.testing.assert_allclose(look(image), image + changes[:11, :19], atol=1e-5)


def test_stretching_undoes_a_veil_of_any_thickness(small):
    stretch, image = with_control(0, 5.0), small / np.float32(255)
    thin, thick = stretch(0.3 + 0.5 * image), stretch(0.8 + 0.15 * image)
    np.testing.assert_allclose(thin, thick, atol=0.02)
    assert np.ptp(thick) > 0.8


def test_the_gain_for_dim_pixels_spares_highlights():
    pixels = np.float32([[[0.1, 0.05, 0.2], [0.95, 0.2, 0.1]]])
    result = with_control(COLOR_CONTROLS - 1, np.log(3))(pixels)
    np.testing.assert_allclose(result, pixels * [[[3], [1]]], atol=0.015)


def test_padding_neither_sways_the_decision_nor_changes(small):
    look, mask = Look.load(LOOK_V1), np.pad(np.ones((16, 24), bool), ((3, 5), (6, 0)))
    padded = np.where(mask[..., None], np.pad(small, ((3, 5), (6, 0), (0, 0))), np.uint8(114))
    decide = jax.jit(Look.decide)
    alone, framed = decide(look, small[None] / 255), decide(look, padded[None] / 255, mask[None])
    np.testing.assert_allclose(alone["controls"], framed["controls"], atol=1e-4)
    assert (look(padded, mask=mask)[~mask] == 114).all()


def test_a_batch_gives_each_photo_what_it_gets_alone(small):
    look, photos = Look.load(LOOK_V1), np.stack([small, small // 4])
    np.testing.assert_allclose(look(photos), [look(photo) for photo in photos], atol=1)


def test_a_letterboxed_photo_gets_the_pixels_that_it_gets_alone(small):
    look, bars = Look.load(LOOK_V1), ((24, 5), (24, 0))  # Blocks and samples stay in place.
    mask = np.pad(np.ones((16, 24), bool), bars)
    framed = look(np.pad(small, (*bars, (0, 0)), constant_values=255), mask=mask)
    np.testing.assert_allclose(framed[mask].reshape(small.shape), look(small), atol=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: saved.update(version=2), "version 2"),
        (lambda saved: saved["weights"]["bias"].pop(), "not a whole look"),
        (lambda saved: saved["weights"].update(scale=[0] * 13), "not a whole look"),
        (lambda saved: saved["weights"].update(centre=[float("nan")] * 13), "not a whole look"),
    ],
)
def test_a_file_that_cannot_be_followed_is_refused(tmp_path, change, message):
    change(saved := json.loads(LOOK_V1.read_text()))
    (tmp_path / "look.json").write_text(json.dumps(saved))
    with pytest.raises(UserError, match=message):
        Look.load(tmp_path)
