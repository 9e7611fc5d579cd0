import functools
import json

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cardie_jax import add_noise, noise_key, psnr, read_image, reinhard, reinhard_devlin
from cardie_jax.enhancing.operators import from_function
from cardie_jax.imaging.operators.conditions import fog
from cardie_jax.imaging.operators.enhancers import clahe, equalize, retinex
from tests.support import ROUTER_V1, cardie, flat, save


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


def test_a_renamed_output_replaces_no_other(tmp_path):
    save(tmp_path / "in/a.png", flat(9, (4, 4)))
    save(tmp_path / "in/a.gif", flat(9, (5, 5)))
    assert cardie("enhance", tmp_path / "out", inputs=tmp_path / "in", operator="reinhard") == 0
    sizes = {path.name: len(read_image(path)) for path in (tmp_path / "out/images").iterdir()}
    assert sizes == {"a.png": 4, "a.gif.png": 5}


def test_similar_sizes_share_compiled_code(photo, caplog):
    operator = from_function(reinhard)
    operator("", photo)
    with jax.log_compiles():
        operator("", photo[:190, :290])
    assert "Compiling" not in caplog.text


def test_noise_is_harder_on_the_two_rarest_clusters(lit_set, tmp_path):
    assert (
        cardie("enhance", tmp_path, inputs=lit_set / "inputs", operator="noise_harder", seed=5) == 0
    )
    for name, harder in {"sun3.png": False, "ember3.png": True, "moon3.png": True}.items():
        expected = add_noise(
            noise_key(5, name), read_image(lit_set / "inputs" / name), harder=harder
        )
        assert psnr(read_image(tmp_path / "images" / name), expected) > 70


def test_psnr_is_the_mean_over_images(tmp_path):
    for name, error in {"a.tif": 0.1, "b.tif": 0.01}.items():
        save(tmp_path / "gt" / name, flat(0.5, dtype=np.float32))
        save(tmp_path / "mine" / name, flat(0.5 + error, dtype=np.float32))
    folders = {"inputs": tmp_path / "gt", "targets": tmp_path / "gt", "outputs": tmp_path / "mine"}
    assert cardie("evaluate", tmp_path / "out", **folders) == 0
    assert json.loads((tmp_path / "out/summary.json").read_text())["psnr"] == pytest.approx(
        30, abs=1e-3
    )


def test_the_minority_and_the_worst_cluster(lit_set, tmp_path):
    for path in (lit_set / "inputs").iterdir():
        if path.name != "sun0.png":
            error = {"m": 25, "e": 5, "s": 0}[path.name[0]]
            save(tmp_path / "mine" / path.name, read_image(path) + np.uint8(error))
    folders = {
        "inputs": lit_set / "inputs",
        "targets": lit_set / "same",
        "outputs": tmp_path / "mine",
    }
    assert cardie("evaluate", tmp_path / "out", **folders) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["worst_cluster"], summary["minority_images"]) == ("DaB", 6)
    assert summary["minority_psnr"] == pytest.approx(20 * np.log10(255 / 25), abs=1e-3)
    assert pd.read_csv(tmp_path / "out/skipped.csv").to_numpy().tolist() == [
        ["sun0.png", "no output has this name"]
    ]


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


def test_outputs_can_be_named_like_the_targets_in_another_format(tmp_path):
    for name in "abc":
        save(tmp_path / f"in/{name}_real.bmp", flat(0))
        save(tmp_path / f"gt/{name}_mean.bmp", flat(51))
    for name in "ab":
        save(tmp_path / f"mine/{name}_mean.png", flat(102))
    folders = {"inputs": tmp_path / "in", "targets": tmp_path / "gt", "outputs": tmp_path / "mine"}
    assert cardie("evaluate", tmp_path / "out", pair="_real:_mean", **folders) == 0
    images = pd.read_csv(tmp_path / "out/images.csv")
    assert images["output"].tolist() == ["a_mean.png", "b_mean.png"]
    assert images["psnr"].tolist() == pytest.approx([20 * np.log10(5)] * 2, abs=1e-3)
    assert pd.read_csv(tmp_path / "out/skipped.csv")["image"].tolist() == ["c_mean.bmp"]


def test_outputs_can_be_the_workdir_of_enhance(tmp_path):
    save(tmp_path / "in/a.png", flat(80))
    save(tmp_path / "gt/a.png", flat(10))
    assert cardie("enhance", tmp_path / "run", inputs=tmp_path / "in", operator="dark") == 0
    folders = {"inputs": tmp_path / "in", "targets": tmp_path / "gt", "outputs": tmp_path / "run"}
    assert cardie("evaluate", tmp_path / "out", **folders) == 0
    assert json.loads((tmp_path / "out/summary.json").read_text())["psnr"] == 100
