"""Colour that files state without an ICC profile, against the standards' own matrices."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
import pyvips
from PIL import Image, ImageCms, PngImagePlugin

from cardie_jax import read_image
from cardie_jax.files.decoders import UnreadableImage
from cardie_jax.files.icc_profiles import output_profile
from tests.support import adobe_exif, flat, save

P3 = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
BT2020 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
ADOBE = np.array([[1.3983, -0.3983, 0], [0, 1, 0], [0, -0.0429, 1.0429]])
P3_CHRM = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
COLOR = np.array([170, 110, 70])


def in_srgb(matrix=None, gamma=None):
    light = (COLOR / 255) ** gamma if gamma else ((COLOR / 255 + 0.055) / 1.055) ** 2.4
    light = light if matrix is None else matrix @ light
    return 255 * (1.055 * light ** (1 / 2.4) - 0.055)


def png(path, pixels=None, **chunks):
    info = PngImagePlugin.PngInfo()
    for name, body in chunks.items():
        info.add(name.encode(), body)
    return save(path / "a.png", flat(COLOR) if pixels is None else pixels, pnginfo=info)


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ({"gAMA": struct.pack(">I", 100000)}, in_srgb(gamma=1)),
        ({"gAMA": struct.pack(">I", 55556), "cHRM": P3_CHRM}, in_srgb(P3, 1.8)),
        ({"gAMA": struct.pack(">I", 45455)}, COLOR),
        ({"gAMA": struct.pack(">I", 100000), "sRGB": b"\0"}, COLOR),
        ({"gAMA": bytes(4), "cHRM": bytes(32)}, COLOR),
        ({"cICP": bytes([12, 13, 0, 1])}, in_srgb(P3)),
        ({"cICP": bytes([9, 8, 0, 1]), "sRGB": b"\0"}, in_srgb(BT2020, 1)),
    ],
)
def test_a_pngs_colour_chunks_are_converted(tmp_path, chunks, expected):
    np.testing.assert_allclose(read_image(png(tmp_path, **chunks))[0, 0], expected, atol=1)


def test_a_grey_pngs_gamma_is_converted(tmp_path):
    path = png(tmp_path, np.full((4, 4), 55, np.uint8), gAMA=struct.pack(">I", 100000))
    np.testing.assert_allclose(read_image(path), 128, atol=1)


def heif(path, primaries, transfer):
    options = {"color_primaries": primaries, "transfer_characteristics": transfer}
    if path.suffix == ".heic":
        image = pillow_heif.from_pillow(Image.fromarray(flat(COLOR, (64, 64))))
        image.save(path, quality=-1, chroma=444, save_nclx_profile=True, **options)
        return path
    data = bytearray(save(path, flat(COLOR), quality=100, subsampling="4:4:4").read_bytes())
    struct.pack_into(">HH", data, data.index(b"nclx") + 4, primaries, transfer)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_heifs_code_points_are_converted(tmp_path, name):
    np.testing.assert_allclose(read_image(heif(tmp_path / name, 12, 13))[9, 9], in_srgb(P3), atol=2)


@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG")])
def test_hdr_is_refused_by_name(tmp_path, transfer, name):
    paths = [heif(tmp_path / file, 9, transfer) for file in ("a.heic", "a.avif")]
    for path in [*paths, png(tmp_path, cICP=bytes([9, transfer, 0, 1]))]:
        with pytest.raises(UnreadableImage, match=name):
            read_image(path)


@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "a.tif"])
def test_a_cameras_adobe_rgb_is_converted(tmp_path, name):
    options = {"a.jpg": {"quality": 100}, "a.webp": {"lossless": True}}.get(name)
    options = options or {"tiffinfo": dict(adobe_exif())}
    Image.fromarray(flat(COLOR)).save(tmp_path / name, exif=adobe_exif(), **options)
    np.testing.assert_allclose(read_image(tmp_path / name)[0, 0], in_srgb(ADOBE, 2.2), atol=1.5)


def test_a_bmps_profile_is_converted(tmp_path):
    icc = pyvips.Image.profile_load("p3")
    pixels = flat(COLOR[::-1], (4, 4)).tobytes()
    header = struct.pack("<IiiHHII", 124, 4, 4, 1, 24, 0, len(pixels)).ljust(56, b"\0") + b"DEBM"
    header = header.ljust(112, b"\0") + struct.pack("<III", 124 + len(pixels), len(icc), 0)
    (tmp_path / "a.bmp").write_bytes(b"BM" + struct.pack("<I4xI", 0, 138) + header + pixels + icc)
    np.testing.assert_allclose(read_image(tmp_path / "a.bmp")[0, 0], in_srgb(P3), atol=1)


def test_our_profile_is_srgb_to_another_reader(photo):
    ours, image = io.BytesIO(output_profile(grey=False)), Image.fromarray(photo)
    converted = ImageCms.profileToProfile(image, ours, ImageCms.createProfile("sRGB"))
    np.testing.assert_array_equal(converted, photo)
