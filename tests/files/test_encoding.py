import cv2
import jax.numpy as jnp
import numpy as np
import pytest
import pyvips
import tifffile
from PIL import Image

from cardie_jax import UserError
from cardie_jax.files.encoding import writable_suffix, write_image


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_other_libraries_read_back_what_was_written(tmp_path, rng, channels, dtype):
    white = 1 if dtype == np.float32 else np.iinfo(dtype).max
    page = (rng.random((5, 7, channels)) * white).astype(dtype)
    write_image(tmp_path / "a.tif", page)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), page.squeeze())
    write_image(tmp_path / "a.png", page)
    rounded = np.rint(page * 255) if white == 1 else page
    for name, expected in ("a.tif", page), ("a.png", rounded):
        image = pyvips.Image.new_from_buffer((tmp_path / name).read_bytes(), "", fail_on="warning")
        np.testing.assert_array_equal(image.numpy(), expected.squeeze())


@pytest.mark.parametrize("name", ["a.JPG", "a.webp", "a.bmp", "a.ppm"])
def test_a_float_jax_array_is_written_in_eight_bits(tmp_path, photo, name):
    write_image(str(tmp_path / "new" / name), jnp.asarray(photo / 255))
    error = cv2.imread(str(tmp_path / "new" / name))[..., ::-1] - photo.astype(int)
    assert np.abs(error).mean() <= (1.5 if name == "a.JPG" else 0)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_files_are_tagged_srgb(tmp_path, photo, name):
    write_image(tmp_path / name, photo)
    with Image.open(tmp_path / name) as image:
        assert "sRGB".encode("utf-16-be") in image.info["icc_profile"]


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "reason"),
    [
        ("a.exr", (4, 4, 3), "u1", "cannot be written"),
        ("a.png", (2, 4, 4, 3), "u1", "shape"),
        ("a.png", (3, 8, 8), "u1", "shape"),
        ("a.jpg", (4, 4, 4), "u1", "use PNG"),
        ("a.png", (4, 4, 3), "i8", "int64"),
    ],
)
def test_what_cannot_be_written_has_a_reason(tmp_path, name, shape, dtype, reason):
    with pytest.raises(UserError, match=reason):
        write_image(tmp_path / name, np.zeros(shape, dtype))


@pytest.mark.parametrize(
    ("suffix", "shape", "dtype", "expected"),
    [
        (".JPG", (1, 4, 4, 3), "u1", ".JPG"),
        (".jpg", (1, 4, 4, 4), "u1", ".png"),
        (".webp", (1, 1, 20000, 3), "u1", ".png"),
        (".dng", (1, 4, 4, 3), "u2", ".png"),
        (".png", (1, 4, 4, 3), "f4", ".tif"),
        (".heic", (2, 4, 4, 3), "u1", ".tif"),
    ],
)
def test_a_format_that_cannot_hold_the_pixels_is_replaced(suffix, shape, dtype, expected):
    assert writable_suffix(suffix, list(np.zeros(shape, dtype))) == expected
