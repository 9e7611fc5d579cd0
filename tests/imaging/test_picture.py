import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import skimage.data

from cardie_jax import audit, read_image
from cardie_jax.data.source import read_pair
from cardie_jax.files.reading import read_photo
from cardie_jax.imaging.picture import bounding_box, picture_mask
from cardie_jax.imaging.sampling import pick_sample
from tests.support import save, scene

thickness = st.sampled_from([0, 5, 16, 37])


@hypothesis.given(thickness, thickness, st.sampled_from([1, 8]), st.booleans())
def test_bars_change_no_sample(photo, rows, columns, dimming, centred):
    picture = photo // dimming
    padded = np.pad(picture, ((rows * centred, rows), (columns * centred, columns), (0, 0)))
    np.testing.assert_array_equal(pick_sample(padded, picture_mask(padded)), pick_sample(picture))


@pytest.mark.parametrize("quality", [60, 90])
def test_bars_are_found_through_jpegs_ringing(tmp_path, photo, quality):
    path = save(tmp_path / "a.jpg", np.pad(photo, ((27, 27), (0, 0), (0, 0))), quality=quality)
    assert bounding_box(read_photo(path).mask) == np.s_[27:227, 0:300]


def test_night_skies_are_not_bars(photo):
    skyline = photo * (np.arange(200)[:, None] > 60 + 40 * np.sin(np.arange(300) / 9))[..., None]
    horizon = photo * (np.arange(200) > 90)[:, None, None]
    moon = photo * (np.hypot(*np.mgrid[-80:120, -150:150]) < 50)[..., None]
    stars = skimage.data.hubble_deep_field().clip(min=40) - 40
    for image in skyline, horizon, moon, stars, 0 * photo, 0 * photo[:1, :1]:
        assert picture_mask(image) is None


def test_real_dark_photos_have_no_bars(data):
    assert all(read_photo(path).mask is None for path in (data / "lol/low").iterdir())


@hypothesis.given(st.integers(0, 99), st.sampled_from([0.001, 0.3, 0.95]))
def test_a_sample_has_only_visible_pixels_in_their_proportions(seed, share):
    mask = np.random.default_rng(seed).random((300, 200)) < share
    image = np.where(mask, 1 + (np.arange(200) >= 100), 0)[..., None]
    sample = pick_sample(image, mask)
    assert sample.shape == (160, 160, 1)
    assert sample.min() > 0
    assert share < 0.1 or sample[:128, :128].mean() == pytest.approx(1.5, abs=0.05)


def test_both_sides_of_a_pair_share_the_bars_that_one_shows(tmp_path, photo):
    padded = np.pad(photo, ((0, 0), (20, 20), (0, 0)))
    before, after = read_pair(
        save(tmp_path / "a.png", 0 * padded), save(tmp_path / "b.png", padded)
    )
    assert bounding_box(before.mask) == bounding_box(after.mask) == np.s_[0:200, 20:320]


def test_bars_and_hidden_pixels_change_no_descriptor(tmp_path, rng):
    for number in range(12):
        picture = scene(rng, size=(48, 32)) // (8 if number < 3 else 1)
        padded = np.pad(picture, ((0, 0), (27, 27), (0, 0)))
        alpha = np.pad(np.full((48, 32), 255, np.uint8), ((0, 0), (27, 27)))
        save(tmp_path / f"plain/{number}.png", picture)
        save(tmp_path / f"bars/{number}.png", padded)
        save(tmp_path / f"alpha/{number}.png", np.dstack([padded | ~alpha[..., None], alpha]))
    plain = audit(tmp_path / "plain").images[["median_luminance", "cluster"]]
    for kind in "bars", "alpha":
        assert audit(tmp_path / kind).images[plain.columns].equals(plain)
    assert read_image(tmp_path / "bars/0.png").shape == (48, 86, 3)
