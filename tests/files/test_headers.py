import io

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from PIL import ExifTags, Image

from cardie_jax.files.decoders import decode
from cardie_jax.files.encoding import encode_pages
from cardie_jax.files.metadata import read_metadata
from tests.support import adobe_exif, flat


def jpeg(pixels, mode="RGB", **options):
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("profile_bytes", [0, 500, 150_000])
def test_a_jpegs_segments_are_read_as_pillow_wrote_them(rng, mode, progressive, profile_bytes):
    exif, icc = Image.Exif(), rng.bytes(profile_bytes)
    exif[ExifTags.Base.Orientation] = 6
    data = jpeg(flat(9, (21, 300)), mode, progressive=progressive, exif=exif, icc_profile=icc)
    stored = decode(data, ".jpg")
    assert stored.pixels.shape == (21, 300, len(mode))
    assert (stored.icc, stored.orientation) == (icc or None, 6)


@hypothesis.settings(max_examples=400)
@hypothesis.given(st.dictionaries(st.integers(6, 150), st.integers(0, 255), max_size=4))
def test_damaged_exif_never_costs_the_picture(damage):
    exif = adobe_exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.WhitePoint: (0.3, 0.3)})
    damaged = bytearray(exif.tobytes())
    for position, value in damage.items():
        damaged[position % len(damaged)] = value
    data = jpeg(flat(9), exif=bytes(damaged))
    pixels, metadata = decode(data, ".jpg").pixels, read_metadata(data, (70000, 32))
    for suffix in ".jpg", ".tif":
        written = decode(encode_pages([pixels], suffix, metadata), suffix)
        np.testing.assert_array_equal(written.pixels, 9)
