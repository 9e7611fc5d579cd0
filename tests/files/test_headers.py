import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from cardie_jax.files.headers import Directory, JpegHeader


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("profile_bytes", [0, 500, 150_000])
def test_a_jpegs_header_is_read_as_pillow_wrote_it(rng, mode, progressive, profile_bytes):
    exif, icc = Image.Exif(), rng.bytes(profile_bytes)
    exif[ExifTags.Base.Orientation] = 6
    image = Image.fromarray(rng.integers(256, size=(21, 300, 3), dtype=np.uint8)).convert(mode)
    image.save(file := io.BytesIO(), "JPEG", progressive=progressive, exif=exif, icc_profile=icc)
    header = JpegHeader.of(file.getvalue())
    assert (header.shape, header.icc) == ((21, 300, len(mode)), icc or None)
    assert Directory(header.exif).integer(ExifTags.Base.Orientation) == 6
