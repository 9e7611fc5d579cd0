import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy import ndimage
from skimage import exposure

from cardie_jax.errors import UserError
from cardie_jax.imaging.operators.enhancers import auto_gamma, auto_levels, clahe, equalize, retinex


@pytest.fixture(scope="module")
def scenes(photo):
    """A photo by day, at night and in fog, and a lamp and a lit wall on black."""
    lamp, wall = np.zeros_like(photo), np.zeros_like(photo)
    lamp[20:26, 30:36], wall[:, :40] = 255, 255
    return np.stack([photo, photo // 8, photo // 11 + 232, lamp, wall])


def reference_retinex(image, sigma):
    image = image.astype(float)
    blurred = ndimage.gaussian_filter(
        image, sigma, mode="mirror", radius=int(3 * sigma), axes=(0, 1)
    )
    ratio = np.log1p(image) - np.log1p(blurred)
    return np.floor(255 * (ratio - ratio.min((0, 1))) / np.ptp(ratio, axis=(0, 1)))


def test_equalize_matches_opencv(scenes, photo):
    batch = np.stack([*scenes, photo * 0, photo * 0 + 77])
    for image, result in zip(batch, np.asarray(equalize(batch)), strict=True):
        hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
        hsv[..., 2] = cv2.equalizeHist(hsv[..., 2])
        np.testing.assert_array_equal(result.max(-1), hsv[..., 2])
        # OpenCV's own round trip through 8-bit HSV errs by up to 6 levels.
        np.testing.assert_allclose(result.astype(int), cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), atol=6)


def test_equalize_keeps_sixteen_bits():
    ramp = np.arange(1024, dtype=np.uint16).reshape(32, 32, 1).repeat(3, -1)
    np.testing.assert_allclose(equalize(ramp), ramp * (65535 / 1023), atol=0.51)


@pytest.mark.parametrize(
    ("height", "width", "sigma"),
    [(200, 300, 100), (200, 300, 30), (200, 300, 1.5), (27, 45, 400), (1, 50, 100), (2, 3, 100)],
)
def test_retinex_is_within_a_level_of_float64(scenes, height, width, sigma):
    batch = scenes[:, :height, :width] if height > 2 else scenes[:1, :height, :width]
    expected = np.stack([reference_retinex(image, sigma) for image in batch])
    np.testing.assert_allclose(np.asarray(retinex(batch, sigma), float), expected, atol=1)


def test_retinex_on_low_light_photos(data):
    paths = sorted((data / "lol/low").glob("*.jpg"))[::50]
    batch = np.stack([Image.open(path) for path in paths])
    expected = np.stack([reference_retinex(image, 100) for image in batch])
    np.testing.assert_allclose(np.asarray(retinex(batch), float), expected, atol=1)


def test_retinex_leaves_flat_channels(scenes):
    batch = scenes.copy()
    batch[..., 1] = np.array([0, 1, 77, 254, 255])[:, None, None]
    result = retinex(batch)
    np.testing.assert_array_equal(result[..., 1], batch[..., 1])
    assert (result[..., 0].max((1, 2)) == 255).all()


@pytest.mark.parametrize(
    ("height", "width", "limit", "tiles"),
    [(200, 296, 2.0, 8), (200, 300, 2.0, 8), (131, 77, 40.0, 3), (5, 3, 2.0, 8)],
)
def test_clahe_matches_opencv(scenes, height, width, limit, tiles):
    batch = scenes[:, :height, :width]
    reference = cv2.createCLAHE(limit, (tiles, tiles))
    expected = np.stack([reference.apply(image.max(-1)) for image in batch])
    result = np.asarray(clahe(batch, limit, tiles), int).max(-1)
    np.testing.assert_allclose(result, expected, atol=1)
    assert np.mean(result != expected) < 0.02


@pytest.mark.parametrize("clip", [0, 0.005, 0.1])
def test_auto_levels_matches_pillow(scenes, clip):
    for image, result in zip(scenes, np.asarray(auto_levels(scenes, clip), int), strict=True):
        grey = Image.fromarray(image.reshape(len(image), -1))
        expected = np.reshape(ImageOps.autocontrast(grey, 100 * clip), image.shape)
        np.testing.assert_allclose(result, expected, atol=1)  # Pillow rounds down.


def test_auto_gamma_matches_scikit_image(photo):
    image = np.float32(photo / 255 / 8)
    gamma = np.log(0.4) / np.log(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).mean())
    np.testing.assert_allclose(
        auto_gamma(image, 0.4), exposure.adjust_gamma(image, gamma), atol=1e-5
    )


@pytest.mark.parametrize(
    ("enhancer", "setting", "value"),
    [
        (retinex, "sigma", 0),
        (retinex, "sigma", np.nan),
        (clahe, "tiles", 2.5),
        (clahe, "clip_limit", 0),
        (auto_levels, "clip", 0.5),
        (auto_gamma, "target", 128),
    ],
)
def test_bad_settings_are_named(photo, enhancer, setting, value):
    with pytest.raises(UserError, match=f"{setting}="):
        enhancer(photo, **{setting: value})
