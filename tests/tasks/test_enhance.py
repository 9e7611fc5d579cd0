import functools
import json

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageSequence, PngImagePlugin
from PIL.ExifTags import IFD, Base

from cardie_jax import UserError, add_noise, noise_key, psnr, read_image, reinhard, reinhard_devlin
from cardie_jax.enhancing.adapters import Unchanged
from cardie_jax.files.reading import read_photo
from cardie_jax.files.writing import write_json
from cardie_jax.imaging.operators.conditions import fog
from cardie_jax.imaging.operators.enhancers import clahe, equalize, retinex
from cardie_jax.tasks.enhance import enhance
from cardie_jax.training.known_light import KnownLight, light_of
from tests.enhancing.looks import random_look
from tests.support import ROUTER_V1, adobe_exif, cardie, flat, save


@pytest.mark.parametrize("operator", [reinhard, reinhard_devlin])
def test_names_depth_and_size_are_kept(tmp_path, photo, operator):
    images = {
        "a.png": photo,
        "sub/b.TIF": photo[:37, :53].astype(np.uint16) * 257,
        "c.tiff": (photo[:90] / 255).astype(np.float32),
        "d.bmp": photo[:1, :1],
    }
    for name, pixels in images.items():
        save(tmp_path / "in" / name, pixels)
    assert (
        cardie("enhance", tmp_path / "out", inputs=tmp_path / "in", operator=operator.__name__) == 0
    )
    for name, pixels in images.items():
        written = read_image(tmp_path / "out/images" / name)
        assert written.dtype == pixels.dtype
        np.testing.assert_allclose(written, operator(pixels), atol=1e-4 if name == "c.tiff" else 1)


def test_noise_is_harder_on_the_two_rarest_clusters(lit_set, tmp_path):
    assert (
        cardie("enhance", tmp_path, inputs=lit_set / "inputs", operator="noise_harder", seed=5) == 0
    )
    for name, harder in {"sun3.png": False, "ember3.png": True, "moon3.png": True}.items():
        expected = add_noise(
            noise_key(5, name), read_image(lit_set / "inputs" / name), harder=harder
        )
        assert psnr(read_image(tmp_path / "images" / name), expected) > 70


@pytest.mark.parametrize(
    ("operator", "function"),
    [("fog:0.5", functools.partial(fog, strength=0.5)), ("retinex", retinex), ("clahe", clahe)],
)
def test_padding_leaves_no_trace_in_a_condition_or_enhancer(tmp_path, photo, operator, function):
    save(tmp_path / "in/a.png", pixels := photo[:37, :53] // 2)
    assert cardie("enhance", tmp_path / "out", inputs=tmp_path / "in", operator=operator) == 0
    written = np.asarray(Image.open(tmp_path / "out/images/a.png"), int)
    assert abs(written - function(pixels)).max() <= 1


def test_a_router_enhances_only_what_needs_it(tmp_path, photo):
    save(tmp_path / "in/day.png", photo)
    save(tmp_path / "in/night.png", photo // 8)
    assert cardie("enhance", tmp_path / "out", inputs=tmp_path / "in", operator=ROUTER_V1) == 0
    choices = (tmp_path / "out/choices.csv").read_text().split()
    assert choices == ["image,enhancer", "day.png,none", "night.png,equalize"]
    for name, expected in {"day": photo, "night": equalize(photo // 8)}.items():
        np.testing.assert_array_equal(Image.open(tmp_path / f"out/images/{name}.png"), expected)


def invert(images):
    return 1 - images / (1 if images.dtype.kind == "f" else np.iinfo(images.dtype).max)


def enhanced(path, operator=invert, **settings):
    """Enhances one file, and returns the path of the result."""
    result = enhance(
        path, operator=operator, workdir=path.parent / "out", overwrite=True, **settings
    )
    return result.folder / result.images["output"].item()


def test_each_file_has_an_output_of_its_own(tmp_path):
    names = ["a.gif", "a.png", "a.gif.png", "A.GIF.gif", "a.gif_.png", "b.gif"]
    for side, name in enumerate(names, 1):
        save(tmp_path / "in" / name, flat(9, (side, side)))
    result = enhance(tmp_path / "in", operator=invert, workdir=tmp_path / "out")
    outputs = result.images.set_index("image")["output"]
    assert [len(read_image(result.folder / outputs[name])) for name in names] == [1, 2, 3, 4, 5, 6]
    assert (outputs.str.casefold().nunique(), outputs["b.gif"]) == (6, "b.png")


def test_a_later_run_leaves_no_result_for_an_input_that_is_gone(tmp_path):
    for name in "abc":
        save(tmp_path / f"in/{name}.png", flat(9))
    settings = {"inputs": tmp_path / "in", "operator": "none"}
    assert cardie("enhance", tmp_path / "out", **settings) == 0
    (tmp_path / "in/a.png").unlink()
    (tmp_path / "in/b.png").write_bytes(b"damaged")
    assert cardie("enhance", tmp_path / "out", **settings) == 0
    assert [path.name for path in (tmp_path / "out/images").iterdir()] == ["c.png"]


def test_light_unlike_the_trainings_is_listed(lit_set, tmp_path, capsys, monkeypatch):
    photos = [read_image(path) for path in sorted((lit_set / "inputs").glob("sun*"))]
    light = KnownLight.fit(np.array([*map(light_of, photos[1:])]), np.arange(len(photos) - 1))
    write_json(tmp_path / "run/light.json", light.to_json())
    monkeypatch.setattr("cardie_jax.tasks.enhance.load_operator", lambda *_, **__: Unchanged())
    save(tmp_path / "in/usual.png", photos[0])
    save(tmp_path / "in/blue.png", photos[0][..., ::-1])
    assert (
        cardie("enhance", tmp_path / "out", inputs=tmp_path / "in", operator=tmp_path / "run") == 0
    )
    assert "The light of blue.png is unlike" in capsys.readouterr().out
    assert (tmp_path / "out/unfamiliar.csv").read_text().split()[1:] == ["blue.png,blue.png"]


def test_photos_far_larger_than_a_looks_filter_was_fitted_on_are_counted(tmp_path, photo):
    save(tmp_path / "small.png", photo[:64, :64])
    save(tmp_path / "large.png", photo[:64, :120])
    assert "1 larger file" in enhance(tmp_path, operator=random_look(local=True)).findings[0]


XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><a tiff:Orientation="6" xmp:Rating="5"/></x:xmpmeta>'


def described(path, photo):
    exif = adobe_exif()
    exif.update({Base.Make: "Maker", Base.Copyright: "Someone", Base.Orientation: 6})
    exif[IFD.Exif] |= {Base.DateTimeOriginal: "2020:01:02 03:04:05", Base.MakerNote: b"secrets"}
    exif[IFD.GPSInfo] = {1: "N", 2: (51.0, 30.0, 0.0)}
    if path.suffix == ".tif":
        exif[Base.XMLPacket] = XMP
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "Someone")
    text.add_itxt("XML:com.adobe.xmp", XMP.decode(), zip=True)
    options = {"dpi": (300, 300), "xmp": XMP, "pnginfo": text, "comment": b"A note"}
    Image.fromarray(photo[:32, :48]).save(path, exif=exif, tiffinfo=dict(exif), **options)
    return path


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "a.avif", "a.heic"])
def test_metadata_is_kept_and_brought_up_to_date(tmp_path, photo, name):
    pillow_heif.register_heif_opener()
    output = enhanced(source := described(tmp_path / name, photo))
    with Image.open(output) as image:
        exif, camera = image.getexif(), image.getexif().get_ifd(IFD.Exif)
        assert (image.size, exif.get(Base.Orientation, 1)) == ((32, 48), 1)
        assert (exif[Base.Make], exif[Base.Copyright]) == ("Maker", "Someone")
        assert camera[Base.DateTimeOriginal] == "2020:01:02 03:04:05"
        assert (camera[Base.MakerNote], camera[Base.ColorSpace]) == (b"secrets", 1)
        assert (exif.get_ifd(IFD.GPSInfo)[2][0], exif.get_ifd(IFD.Interop)[1]) == (51, "R98")
        assert b'Rating="5"' in image.info["xmp"]
        assert b'Orientation="6"' not in image.info["xmp"]
        if name in ("a.jpg", "a.png", "a.tif"):
            assert float(image.info["dpi"][0]) == pytest.approx(300, abs=0.01)
        assert image.info.get("comment") == (b"A note" if name == "a.jpg" else None)
        assert image.info.get("Author") == ("Someone" if name == "a.png" else None)
    assert np.abs(255 - read_image(output).astype(int) - read_image(source)).mean() < 1.5
    stripped = enhanced(source, metadata="none").read_bytes()
    assert not any(word in stripped for word in (b"Maker", b"Someone", b"Rating", b"A note"))


@pytest.mark.parametrize("operator", ["auto_levels", "retinex", "clahe", ROUTER_V1])
def test_a_cut_out_keeps_its_alpha_and_ignores_what_it_hides(tmp_path, photo, operator):
    alpha = (np.hypot(*np.mgrid[-20:17, -26:27]) < 18) * np.uint8(200)
    results = []
    for hidden in 0, 255:
        colors = np.where(alpha[..., None], photo[:37, :53] // 8, hidden).astype(np.uint8)
        path = save(tmp_path / "a.png", np.dstack([colors, alpha]))
        results.append(np.asarray(Image.open(enhanced(path, operator))))
        np.testing.assert_array_equal(results[-1][..., 3], alpha)
        assert results[-1][alpha > 0, :3].mean() > 1.2 * colors[alpha > 0].mean()
    np.testing.assert_array_equal(results[0][alpha > 0], results[1][alpha > 0])


def test_bars_stay_black_and_change_nothing_between_them(tmp_path, photo):
    picture, bars = photo[:37, :53] // 4 + 20, ((0, 0), (30, 30), (0, 0))
    plain = read_image(enhanced(save(tmp_path / "a.png", picture), "auto_levels"))
    barred = read_image(enhanced(save(tmp_path / "a.png", np.pad(picture, bars)), "auto_levels"))
    np.testing.assert_array_equal(barred, np.pad(plain, bars))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.bmp", "a.pgm"])
def test_grey_stays_grey(tmp_path, name):
    path = save(tmp_path / name, np.full((37, 53), 100, np.uint8))
    with Image.open(enhanced(path, lambda images: invert(images) * np.array([1, 1, 0]))) as image:
        assert (image.mode, image.getpixel((0, 0))) == ("L", round(155 * 0.886))


def test_noise_on_grey_has_its_full_variance(tmp_path):
    path = save(tmp_path / "a.png", np.full((37, 53), 100, np.uint8))
    assert 28 < np.asarray(Image.open(enhanced(path, "noise"))).var() < 55


def test_every_page_of_a_tiff_is_enhanced(tmp_path, photo):
    pages = [photo[:9, :9], photo[:20, :7, 0], photo[:5, :5] * np.uint16(257)]
    with tifffile.TiffWriter(tmp_path / "a.tif", byteorder=">") as file:
        for page in pages:
            file.write(page, resolution=(600, 600), metadata=None)
            file.write(page[::2, ::2], subfiletype=1, metadata=None)
    with tifffile.TiffFile(enhanced(tmp_path / "a.tif")) as file:
        for written, page in zip(file.pages, pages, strict=True):
            np.testing.assert_array_equal(written.asarray(), ~page)
            assert written.resolution == (600, 600)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_every_frame_of_an_animation_is_enhanced(tmp_path, name):
    first, *rest = (Image.fromarray(flat(level)) for level in (10, 20, 30))
    options = {"append_images": rest, "duration": [100, 200, 50], "lossless": True}
    first.save(tmp_path / name, save_all=True, **options)
    with Image.open(enhanced(tmp_path / name)) as image:
        frames = [
            (f.convert("L").getpixel((0, 0)), f.info["duration"])
            for f in ImageSequence.Iterator(image)
        ]
    assert frames == [(245, 100), (235, 200), (225, 50)]


def test_quality_trades_size_for_error(tmp_path, photo):
    path = save(tmp_path / "a.jpg", photo)
    assert enhanced(path, quality=50).stat().st_size < enhanced(path).stat().st_size / 3
    for setting in {"quality": 0}, {"metadata": "some"}:
        with pytest.raises(UserError, match=next(iter(setting))):
            enhanced(path, **setting)


@pytest.mark.parametrize(
    ("name", "scale", "dtype", "settings"),
    [
        ("a.tif", 1, np.float32, {"linear": True}),
        ("a.ppm", 65535, np.uint16, {"linear": True}),
        ("a.png", 4095, np.uint16, {"linear": True, "white": 4095}),
        ("a.tif", 255, np.float32, {"white": 255}),
    ],
)
def test_reading_settings_apply_only_once(tmp_path, photo, name, scale, dtype, settings):
    save(tmp_path / "in" / name, (photo[:37, :53] / 255 * scale).astype(dtype))
    folders = {"inputs": tmp_path / "in", **settings}
    assert cardie("enhance", tmp_path / "run", operator="none", **folders) == 0
    (output,) = (tmp_path / "run/images").iterdir()
    expected = read_image(tmp_path / "in" / name, **settings)
    np.testing.assert_array_equal(read_image(output, **settings), expected)
    np.testing.assert_array_equal(read_image(output), expected)


def test_the_identity_on_linear_files_scores_as_the_identity(tmp_path, photo):
    save(tmp_path / "in/a.png", photo[:37, :53] * np.uint16(200))
    folders = {"inputs": tmp_path / "in", "linear": True}
    assert cardie("enhance", tmp_path / "run", operator="none", **folders) == 0
    folders |= {"targets": tmp_path / "in", "outputs": tmp_path / "run"}
    assert cardie("evaluate", tmp_path / "out", **folders) == 0
    assert json.loads((tmp_path / "out/summary.json").read_text())["psnr"] == 100


def test_without_a_workdir_the_results_are_returned_and_shown(tmp_path, photo, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "a.png", photo)
    (tmp_path / "b.png").touch()
    result = enhance(".", operator=invert)
    np.testing.assert_array_equal(result.pixels["a.png"], ~photo)
    assert result.skipped["image"].tolist() == ["b.png"]
    assert result._repr_html_().count("data:image/jpeg") == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "b.png"]


def test_every_real_format_comes_back_as_it_was_read(data, tmp_path):
    result = enhance(data / "formats", operator="none", workdir=tmp_path, strict=True, quality=100)
    for name, output in result.images[["image", "output"]].to_numpy():
        before, after = read_photo(data / "formats" / name), read_photo(result.folder / output)
        assert after.grey == before.grey, name
        np.testing.assert_array_equal(after.alpha, before.alpha, name)
        np.testing.assert_allclose(
            after.pixels, before.pixels, atol=4 * name.endswith(".jpg"), err_msg=name
        )
