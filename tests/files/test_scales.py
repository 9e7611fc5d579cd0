import re

import numpy as np
import pytest
import tifffile

from cardie_jax import UserError, read_image
from cardie_jax.data.source import PairSettings, Source
from cardie_jax.files.decoders import UnreadableImage
from cardie_jax.files.reading import read_photo
from tests.support import flat, save, scene


def source(root, **settings):
    return Source(PairSettings(inputs=str(root / "in"), targets=str(root / "gt"), **settings))


def write_set(root, rng, input_white, target_white, dtype, suffix="tif", size=7):
    scenes = [scene(rng, size=(16, 24)) / 255 for _ in range(size)]
    for number, values in enumerate(scenes):
        save(root / f"in/{number}.{suffix}", (values * input_white).astype(dtype))
        save(root / f"gt/{number}.{suffix}", (values * target_white).astype(dtype))
    return scenes


@pytest.mark.parametrize(
    ("white", "dtype", "suffix"),
    [
        (255, np.float32, "tif"),
        (65535, np.float64, "tif"),
        (255, np.uint16, "png"),
        (1023, np.uint16, "ppm"),
        (4095, np.uint16, "tif"),
        (16383, np.uint16, "png"),
    ],
)
def test_a_set_on_another_scale_stops_and_its_advice_works(tmp_path, rng, white, dtype, suffix):
    scenes = write_set(tmp_path, rng, white, white, dtype, suffix)
    with pytest.raises(UserError, match=f"set white={white} ") as error:
        source(tmp_path)
    for advised in re.findall(r"white=(\d+)", str(error.value))[::-1]:
        pixels = source(tmp_path, white=int(advised)).read_pair("0." + suffix)[1].pixels
    np.testing.assert_allclose(pixels / (65535 if dtype == np.uint16 else 1), scenes[0], atol=0.005)


def test_dark_inputs_with_full_range_targets_are_fine(tmp_path, rng):
    write_set(tmp_path, rng, 2000, 65535, np.uint16)
    assert source(tmp_path).read("0.tif").pixels.max() <= 2000


def test_one_file_that_uses_the_top_bits_clears_the_set(tmp_path, rng):
    write_set(tmp_path, rng, 4095, 4095, np.uint16)
    save(tmp_path / "in/1.tif", flat(50000, (16, 24), np.uint16))
    assert len(source(tmp_path).names) == 7


def test_a_stray_eight_bit_file_does_not_clear_the_set(tmp_path, rng):
    write_set(tmp_path, rng, 4095, 4095, np.uint16)
    save(tmp_path / "in/0.tif", flat(200, (16, 24)))
    with pytest.raises(UserError, match="white=4095"):
        source(tmp_path)


def test_dark_eight_bit_levels_in_sixteen_bits_are_full_range(tmp_path, photo):
    for side in "in", "gt":
        save(tmp_path / side / "a.png", photo // 8 * np.uint16(257))
    assert source(tmp_path).names == ["a.png"]


def test_floats_that_the_probes_miss_still_stop_the_run(tmp_path, rng):
    write_set(tmp_path, rng, 1, 1, np.float32)
    save(tmp_path / "in/1.tif", flat(90, (16, 24), np.float32))
    with pytest.raises(UserError, match="white=255") as error:
        source(tmp_path).read("1.tif")
    assert not isinstance(error.value, UnreadableImage)


def test_white_leaves_alone_the_files_that_cannot_be_on_its_scale(tmp_path):
    assert read_image(save(tmp_path / "a.png", flat(99)), white=4095).max() == 99
    assert read_image(save(tmp_path / "a.tif", flat(0.5, dtype=np.float32)), white=255).max() == 0.5
    with pytest.raises(UnreadableImage, match="far above white"):
        read_image(save(tmp_path / "a.tif", flat(60000, dtype=np.uint16)), white=4095)


def test_floats_centred_on_zero_are_refused(tmp_path, photo):
    with pytest.raises(UnreadableImage, match="black at 0"):
        read_image(save(tmp_path / "a.tif", (photo / 127.5 - 1).astype(np.float32)))


@pytest.mark.parametrize("white", [-1, np.inf, np.nan])
def test_white_is_a_level(tmp_path, white):
    with pytest.raises(UserError, match="out of range"):
        read_image(save(tmp_path / "a.png", flat(9)), white=white)


@pytest.mark.parametrize(
    ("white", "opaque", "dtype"),
    [(4095, 4095, np.uint16), (4095, 65535, np.uint16), (255, 255, "f4"), (255, 1, "f4")],
)
def test_opacity_is_read_on_the_scale_of_the_colours_or_the_format(tmp_path, white, opaque, dtype):
    pixels = np.dstack([np.full((1, 3, 3), white / 2), opaque * np.array([[0, 0.2, 1]])])
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, pixels.astype(dtype), photometric="rgb", extrasamples=["unassalpha"])
    alpha = read_photo(path, white=white).alpha
    np.testing.assert_allclose(alpha / (65535 if dtype == np.uint16 else 1), [[0, 0.2, 1]])
