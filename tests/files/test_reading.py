import io
import struct
import sys
import zlib

import jax.numpy as jnp
import numpy as np
import pillow_heif
import pytest
import pyvips
import rawpy
import tifffile
from PIL import Image, ImageCms, ImageOps

from cardie_jax import describe, read_image
from cardie_jax.data.source import read_pair
from cardie_jax.files.decoders import UnreadableImage
from cardie_jax.files.encoding import write_image
from cardie_jax.files.parallel import thread_map
from cardie_jax.files.reading import read_photo
from cardie_jax.imaging.sampling import pick_sample
from tests.support import flat, save


def deep(pixels):
    return pixels.astype(np.uint16) * 257


@pytest.mark.parametrize(
    ("name", "convert", "options"),
    [
        ("a.png", deep, {}),
        ("a.tif", deep, {}),
        ("a.tif", deep, {"compression": "zlib", "byteorder": ">"}),
        ("a.tif", lambda p: np.moveaxis(deep(p), -1, 0), {"planarconfig": "separate"}),
        ("a.tif", lambda p: (p / 255).astype(np.float32), {}),
        ("a.tif", lambda p: np.moveaxis(p, -1, 0), {"planarconfig": "separate", "tile": (32, 32)}),
        ("a.tif", deep, {"compression": "zstd"}),
        ("a.webp", np.asarray, {"lossless": True}),
        ("a.bmp", np.asarray, {}),
        ("a.ppm", np.asarray, {}),
        ("a.ppm", deep, {}),
    ],
)
def test_a_picture_has_the_same_descriptors_in_every_format(
    tmp_path, photo, name, convert, options
):
    read = read_image(save(tmp_path / name, convert(photo), **options))
    for got, expected in zip(describe(read), describe(photo), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_sixteen_bits_survive_reading_and_writing(tmp_path, name):
    ramp = np.arange(1024, dtype=np.uint16)[None, :, None] + np.zeros((2, 1, 3), np.uint16)
    np.testing.assert_array_equal(read_image(save(tmp_path / name, ramp)), ramp)
    write_image(tmp_path / "out" / name, ramp)
    np.testing.assert_array_equal(read_image(tmp_path / "out" / name), ramp)


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_packed_bits_span_the_whole_scale(tmp_path, bits):
    values = np.linspace(0, 2**bits - 1, 64).astype(int).reshape(8, 8)
    data = np.packbits(values[..., None] >> np.arange(bits)[::-1] & 1).tobytes()
    tags = {256: 8, 257: 8, 258: bits, 259: 1, 262: 1, 273: 8, 277: 1, 278: 8, 279: len(data)}
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    (tmp_path / "a.tif").write_bytes(b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory)
    for white in 0, 4095:
        read = read_image(tmp_path / "a.tif", white=white)[..., 0]
        np.testing.assert_allclose(read / 65535, values / (2**bits - 1), atol=1e-5)


@pytest.mark.parametrize("kind", ["8 bits", "16 bits", "icclab"])
def test_lab_agrees_with_littlecms(tmp_path, photo, kind):
    srgb, lab = ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB")
    image = ImageCms.profileToProfile(Image.fromarray(photo), srgb, lab, outputMode="LAB")
    image.save(path := tmp_path / "a.tif")
    values = tifffile.imread(path)
    if kind == "16 bits":
        tifffile.imwrite(path, values * np.uint16([257, 256, 256]), photometric="cielab")
    elif kind == "icclab":
        tifffile.imwrite(path, values ^ np.uint8([0, 128, 128]), photometric="icclab")
    exact = ImageCms.Flags.NOOPTIMIZE
    expected = ImageCms.profileToProfile(image, lab, srgb, outputMode="RGB", flags=exact)
    assert np.abs(read_image(path) / 257 - expected).max() < 1


def test_tiffs_above_libtiffs_memory_cap_are_read(tmp_path, photo):
    large = np.zeros((3000, 3000, 3), np.uint16)
    large[-1] = 999
    options = {"compression": "zlib", "compressionargs": {"level": 1}, "rowsperstrip": 3000}
    assert read_image(save(tmp_path / "a.tif", large, **options))[-1, -1, 0] == 999
    layers = (37724, 7, 30_000_000, bytes(30_000_000))
    np.testing.assert_array_equal(
        read_image(save(tmp_path / "a.tif", photo, extratags=[layers])), photo
    )


@pytest.mark.parametrize("compression", ["lzw", "zlib", "zstd", "packbits"])
def test_a_compressed_tiff_cut_short_is_refused(tmp_path, photo, compression):
    whole = save(tmp_path / "a.tif", photo, compression=compression).read_bytes()
    (tmp_path / "a.tif").write_bytes(whole[: len(whole) * 9 // 10])
    with pytest.raises(UnreadableImage, match="cut short"):
        read_image(tmp_path / "a.tif")


def test_a_tiff_whose_strip_ends_early_is_refused(tmp_path, photo):
    path = save(tmp_path / "a.tif", photo, compression="lzw")
    with tifffile.TiffFile(path, mode="r+") as file:
        counts = file.pages[0].tags["StripByteCounts"]
        counts.overwrite([count // 2 for count in counts.value])
    with pytest.raises(UnreadableImage, match="damaged"):
        read_image(path)


def test_mid_grey_is_a_half_and_has_no_colour(tmp_path):
    found = describe(read_image(save(tmp_path / "a.png", np.full((9, 9), 32768, np.uint16))))
    assert found.median_luminance == pytest.approx(0.5, abs=1e-4)
    assert not found.color_shares.any()


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("L", "JPEG", {}),
        ("LA", "PNG", {}),
        ("1", "PNG", {}),
        ("1", "PPM", {}),
        ("P", "PNG", {}),
        ("P", "GIF", {}),
        ("RGBA", "PNG", {}),
        ("CMYK", "JPEG", {}),
        ("CMYK", "TIFF", {}),
        ("RGB", "JPEG", {"progressive": True}),
    ],
)
def test_every_mode_becomes_rgb_whatever_the_name_says(tmp_path, photo, mode, kind, options):
    image = Image.fromarray(photo).convert(mode)
    if "A" in mode:
        image.putalpha(100)
    image.save(tmp_path / "a.jpg", kind, **options)
    with Image.open(tmp_path / "a.jpg") as saved:
        np.testing.assert_allclose(read_image(tmp_path / "a.jpg"), saved.convert("RGB"), atol=1)


@pytest.mark.parametrize(("name", "depth"), [("a.png", 8), ("a.jpg", 8), ("a.tif", 16)])
def test_an_embedded_profile_is_converted(tmp_path, photo, name, depth):
    image = pyvips.Image.new_from_array(photo, interpretation="srgb")
    wide = image.icc_transform("p3", input_profile="srgb", depth=depth)
    wide.write_to_file(tmp_path / name, **({"Q": 100} if name == "a.jpg" else {}))
    scale = 257 if depth == 16 else 1
    assert np.abs(wide.numpy() / scale - photo).mean() > 3
    assert np.abs(read_image(tmp_path / name) / scale - photo).mean() < 1
    sample = read_photo(tmp_path / name, sample=True).pixels
    np.testing.assert_array_equal(sample, pick_sample(read_image(tmp_path / name)))


def test_an_srgb_profile_changes_nothing(tmp_path, photo):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    np.testing.assert_array_equal(
        read_image(save(tmp_path / "a.png", photo, icc_profile=profile)), photo
    )


def test_prophoto_agrees_with_pillow(data):
    path = next((data / "formats/prophoto").glob("*.jpg"))
    with Image.open(path) as image:
        own = io.BytesIO(image.info["icc_profile"])
        expected = ImageCms.profileToProfile(image, own, ImageCms.createProfile("sRGB"))
    assert np.abs(read_image(path).astype(int) - expected).mean() < 0.5


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, photo, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    with Image.open(save(tmp_path / name, photo, exif=exif, lossless=True)) as image:
        np.testing.assert_allclose(
            read_image(tmp_path / name), ImageOps.exif_transpose(image), atol=1
        )


def test_a_pair_with_one_rotated_side_is_aligned(tmp_path, photo):
    rotated = save(tmp_path / "a.tif", np.rot90(deep(photo)), extratags=[(274, "H", 1, 6)])
    before, after = read_pair(rotated, save(tmp_path / "b.png", photo))
    np.testing.assert_array_equal(before.pixels, deep(after.pixels))


@pytest.mark.parametrize("name", ["a.dng", "a.tif"])
@pytest.mark.parametrize(("thumbnail", "byteorder"), [(False, "<"), (True, "<"), (True, ">")])
def test_raw_is_developed_without_brightening(tmp_path, name, thumbnail, byteorder):
    identity = [value for i in range(9) for value in (int(i % 4 == 0), 1)]
    tags = [
        (33421, "H", 2, (2, 2)),  # The Bayer pattern, RGGB.
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),  # DNG 1.4.
        (50717, "I", 1, 65535),  # The white level.
        (50721, "2i", 9, identity),
        (50728, "2I", 3, (1, 2, 1, 1, 1, 1)),  # Neutral has half as much red.
    ]
    mosaic = np.full((64, 96), 3277, np.uint16)  # 5% grey, which is 0.248 in sRGB.
    mosaic[::2, ::2] //= 2
    with tifffile.TiffWriter(tmp_path / name, byteorder=byteorder) as file:
        if thumbnail:
            file.write(flat(200), subfiletype=1, subifds=1, extratags=tags[2:])
        file.write(mosaic, photometric="cfa", extratags=tags, subfiletype=0)
    developed = read_image(tmp_path / name, linear=True)
    assert (developed.dtype, developed.shape) == (np.uint16, (64, 96, 3))
    np.testing.assert_allclose(developed[32, 48] / 65535, 0.248, atol=0.003)


def test_raw_is_never_its_thumbnail(data, tmp_path):
    path = data / "formats/raw_rawpy/RAW_KODAK_DC50.KDC"
    with rawpy.imread(str(path)) as raw:
        assert read_image(path).shape == raw.postprocess().shape
    (tmp_path / "a.tif").symlink_to(path)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), read_image(path))


@pytest.mark.parametrize("bigtiff", [False, True])
@pytest.mark.parametrize("subifds", [0, 1])
def test_a_tiff_is_never_its_preview(tmp_path, photo, bigtiff, subifds):
    def read(*pages):
        with tifffile.TiffWriter(tmp_path / "a.tif", bigtiff=bigtiff) as file:
            for pixels, options in pages:
                file.write(pixels, **options)
        return read_image(tmp_path / "a.tif")

    preview, reduced, first = photo[::8, ::8], {"subfiletype": 1}, {"subifds": subifds}
    np.testing.assert_array_equal(read((photo, first), (preview, reduced)), photo)
    np.testing.assert_array_equal(read((preview, reduced)), preview)
    with pytest.raises(UnreadableImage, match="preview-first TIFF"):
        read((preview, reduced | first), (photo, {}))


def test_untagged_deep_files_are_srgb_unless_said_to_be_linear(tmp_path):
    path = save(tmp_path / "a.tif", flat(0.214, dtype=np.float32))
    np.testing.assert_allclose(read_image(path), 0.214)
    np.testing.assert_allclose(read_image(path, linear=True), 0.5, atol=1e-3)
    assert not read_photo(path).out_of_range


@pytest.mark.parametrize(("value", "clipped"), [(1.5, 1), (-0.1, 0), (np.nan, 0), (np.inf, 1)])
def test_floats_out_of_range_are_clipped_and_reported(tmp_path, value, clipped):
    photo = read_photo(save(tmp_path / "a.tif", flat(value, dtype=np.float32)))
    assert photo.out_of_range
    np.testing.assert_array_equal(photo.pixels, clipped)


def test_heic_is_read_or_says_what_to_install(tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(flat((200, 40, 40), (64, 64)))).save(
        tmp_path / "a.heic"
    )
    np.testing.assert_allclose(read_image(tmp_path / "a.heic")[9, 9], (200, 40, 40), atol=4)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadableImage, match="pip install pillow-heif"):
        read_image(tmp_path / "a.heic")


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.exr", b"v/1\x01" + bytes(99), "EXR files are not read: convert"),
        ("a.png", b"", "empty"),
        ("a.jpg", b"<html>Not found</html>", "not an image"),
        ("a.nef", b"II*\x00" + bytes(99), "camera raw"),
        ("a.tif", b"II*\x00\x10\x00\x00\x00CR\x02" + bytes(99), "camera raw"),
        ("a.tif", b"II+\x00" + b"\xff" * 99, "the TIFF file is cut short"),
    ],
)
def test_what_is_not_read_has_a_reason(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnreadableImage, match=reason):
        read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "a.bmp", "a.ppm", "a.gif"])
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_file_cut_short_is_refused(tmp_path, photo, name, ending):
    whole = save(tmp_path / name, photo).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2] + ending)
    with pytest.raises(UnreadableImage, match="cut short"):
        read_image(tmp_path / name)


def test_stray_bytes_and_damaged_exif_do_a_jpeg_no_harm(tmp_path, photo):
    whole = save(tmp_path / "a.jpg", photo).read_bytes()
    scan = whole.index(b"\xff\xda")
    (tmp_path / "b.jpg").write_bytes(whole[:scan] + b"\0\0\0" + whole[scan:] + b"trailer")
    save(tmp_path / "c.jpg", photo, exif=b"Exif\0\0II*\0")
    for name in ("b.jpg", "c.jpg"):
        np.testing.assert_array_equal(read_image(tmp_path / name), read_image(tmp_path / "a.jpg"))


def test_stray_bytes_do_not_hide_that_a_jpeg_is_cut_short(tmp_path, photo):
    whole = save(tmp_path / "a.jpg", photo).read_bytes()
    scan = whole.index(b"\xff\xda")
    (tmp_path / "a.jpg").write_bytes(whole[:scan] + b"\0\0\0" + whole[scan:-3000] + b"\xff\xd9")
    with pytest.raises(UnreadableImage, match="cut short"):
        read_image(tmp_path / "a.jpg")


def test_a_header_above_the_limit_is_refused(tmp_path):
    png = bytearray(save(tmp_path / "a.png", flat(0)).read_bytes())
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = bytearray(save(tmp_path / "a.jpg", flat(0)).read_bytes())
    frame = jpeg.index(b"\xff\xc0")
    jpeg[frame + 5 : frame + 9] = struct.pack(">HH", 60_000, 60_000)
    for content in (png, jpeg, b"P6 60000 60000 255\n" + bytes(99)):
        (tmp_path / "a.png").write_bytes(content)
        with pytest.raises(UnreadableImage, match=r"60000×60000.*limit"):
            read_image(tmp_path / "a.png")


def test_a_pair_of_different_sizes_names_both(tmp_path, photo):
    paths = save(tmp_path / "a.png", photo), save(tmp_path / "b.png", photo[:190, :280])
    with pytest.raises(UnreadableImage, match=r"300×200 and 280×190.*register"):
        read_pair(*paths)


@pytest.mark.parametrize("crop", [np.s_[3:190, 11:290], np.s_[:180, :], np.s_[:, :]])
def test_registration_removes_a_border_despite_a_tone_curve(tmp_path, photo, crop):
    curve = np.rint(255 * np.linspace(0, 1, 256) ** 0.5).astype(np.uint8)
    paths = save(tmp_path / "a.png", photo[2:, 5:]), save(tmp_path / "b.png", curve[photo[crop]])
    before, after = read_pair(*paths, register=True)
    assert before.pixels.size > 0.8 * photo.size
    np.testing.assert_array_equal(curve[before.pixels], after.pixels)


@pytest.mark.parametrize("size", [(150, 100), (270, 180)])
def test_registration_never_stretches(tmp_path, photo, size):
    small = np.asarray(Image.fromarray(photo).resize(size))
    with pytest.raises(UnreadableImage, match="300×200"):
        read_pair(save(tmp_path / "a.png", photo), save(tmp_path / "b.png", small), register=True)


def test_reading_after_jax_has_started_does_not_fork(tmp_path, photo, monkeypatch):
    jnp.ones(2).block_until_ready()
    monkeypatch.delattr("os.fork")
    paths = [save(tmp_path / "a.png", photo)] * 20
    assert all((image == photo).all() for image in thread_map(read_image, paths, threads=4))
