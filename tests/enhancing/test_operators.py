"""Every kind of operator loads, and does the same to a photo however it is called."""

import json
import sys

import numpy as np
import pytest

import cardie_jax as cardie
from cardie_jax.enhancing.onnx_conversion import to_onnx
from cardie_jax.enhancing.operators import load_operator
from cardie_jax.enhancing.photo_files import enhance_photo
from cardie_jax.errors import UserError
from cardie_jax.files.reading import Photo
from cardie_jax.imaging.operators import noise, patches
from tests.enhancing.looks import random_look
from tests.support import ROUTER_V1


@pytest.fixture(scope="module")
def small(photo):
    return photo[::5, ::5][:37, :53] // 8


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A file of each kind that needs no training."""
    folder = tmp_path_factory.mktemp("operators")
    (folder / "nights.json").write_text(json.dumps(random_look(local=False).to_json()))
    (folder / "router.json").write_bytes(ROUTER_V1.read_bytes())
    (folder / "grade.cube").write_bytes(cardie.Cube.fit(np.sqrt, 5).to_bytes())
    (folder / "mine.onnx").write_bytes(to_onnx(lambda x: x / x.max(), (1, 3, "h", "w"), ["y"]))
    return folder


@pytest.mark.parametrize("file", ["nights.json", "router.json", "grade.cube", "mine.onnx"])
def test_a_file_treats_a_padded_batch_like_the_photo_alone(file, folder, small):
    operator = load_operator(str(folder / file))
    assert (operator.name, bool(operator.fingerprint)) == (file.partition(".")[0], True)
    padded, mask = np.full((1, 48, 64, 3), 200, np.uint8), np.zeros((1, 48, 64), bool)
    padded[0, 5:42, 3:56], mask[0, 5:42, 3:56] = small, True
    alone, together = operator(small), 255 * np.asarray(operator.batch(padded, mask))
    assert alone.dtype == np.uint8 and abs(alone - small.astype(int)).mean() > 0.5
    np.testing.assert_allclose(together[0, 5:42, 3:56], alone, atol=1.01)
    np.testing.assert_allclose(together[~mask], 200, atol=1e-3)


def test_a_built_in_name_wins_over_a_folder(tmp_path, monkeypatch, small):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dark").mkdir()
    np.testing.assert_array_equal(load_operator("dark")(small), cardie.dark(small))
    with pytest.raises(UserError, match="no checkpoint"):
        load_operator("./dark")


def test_a_fingerprint_follows_the_content(tmp_path):
    fingerprints = set()
    for mapping in np.sqrt, np.square, np.sqrt:
        (tmp_path / "a.cube").write_bytes(cardie.Cube.fit(mapping, 3).to_bytes())
        fingerprints.add(load_operator(tmp_path / "a.cube").fingerprint)
    assert len(fingerprints) == 2


def test_a_function_may_be_annotated_with_names_that_it_does_not_import(photo):
    def invert(images: ForTheTypeChecker):
        return 255 - images

    np.testing.assert_array_equal(load_operator(invert)(photo), 255 - photo)


def test_a_look_in_patches_equals_the_whole(photo, monkeypatch):
    monkeypatch.setattr(patches, "_patch_shape", lambda *_: (128, 192))
    look = random_look(local=True)
    expected = np.asarray(look(photo), int)
    np.testing.assert_allclose(load_operator(look)(photo), expected, atol=1)


def test_a_mean_of_router_decisions_is_a_cross_fade(small):
    router = load_operator(cardie.Router.load(ROUTER_V1))
    decision = router.decide(small)
    assert sorted(weight for weight, _ in decision.values())[-2:] == [0, 1]
    np.testing.assert_array_equal(router.render(decision, small), router(small))
    even = {name: (1 / len(decision), own) for name, (_, own) in decision.items()}
    each = [load_operator(name)(small) for name in decision]
    np.testing.assert_allclose(router.render(even, small), np.mean(each, 0), atol=0.51)


def test_noise_in_parts_keeps_its_variance_and_does_not_repeat(monkeypatch):
    grey, key = np.full((128, 256, 3), 100, np.uint8), cardie.noise_key(0, "a")
    whole = np.asarray(cardie.add_noise(key, grey))
    np.testing.assert_array_equal(load_operator("noise")(grey, name="a"), whole)
    monkeypatch.setattr(noise, "_PART", grey.size // 2)
    first, second = np.split(load_operator("noise")(grey, name="a"), 2)
    assert second.var() == pytest.approx(whole.var(), rel=0.05)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02


@pytest.mark.parametrize(("entry", "limit"), [("night", 32), (lambda images: images, 64)])
def test_an_operator_that_needs_the_whole_photo_refuses_a_huge_one(entry, limit):
    huge = np.broadcast_to(np.uint8(0), (17_000, 17_000, 3))
    with pytest.raises(UserError, match=f"{limit} megapixels"):
        load_operator(entry)(huge)


@pytest.mark.parametrize(
    ("function", "shape", "cause"),
    [
        (lambda x: x, (1, 8, 8, 3), "takes only float32 RGB"),
        (lambda x: x, (1, 3, 8, 8), "not 37×53"),
        (lambda x: x.mean((2, 3)), (1, 3, "h", "w"), "size of its input"),
        (lambda x: 0 * x / 0, (1, 3, "h", "w"), "NaN"),
        (lambda x: 255 * x, (1, 3, "h", "w"), r"not on \[0, 1\]"),
    ],
)
def test_an_onnx_model_that_is_no_operator_is_refused(function, shape, cause, tmp_path, small):
    (tmp_path / "m.onnx").write_bytes(to_onnx(function, shape, ["y"]))
    with pytest.raises(UserError, match=cause):
        load_operator(tmp_path / "m.onnx")(small)


@pytest.mark.parametrize(
    ("name", "cause"), [("a.onnx", "cannot open"), ("a.txt", "no operator"), ("a.json", "whole")]
)
def test_a_file_that_is_no_operator_is_refused(name, cause, tmp_path):
    (tmp_path / name).write_text("some notes")
    with pytest.raises(UserError, match=cause):
        load_operator(tmp_path / name)


def test_the_missing_extra_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match=r"\[onnx\]"):
        load_operator(folder / "mine.onnx")


def test_a_function_that_takes_bytes_for_floats_is_told_to_scale_them(small):
    with pytest.raises(UserError, match="divide its uint8 input by 255"):
        load_operator(lambda images: images**0.5)(small)
    result = load_operator(lambda images: (images / 255) ** 0.5)(small)
    np.testing.assert_allclose(result, 255 * np.sqrt(small / 255), atol=0.51)


def test_a_setting_may_name_code_but_a_router_file_may_not(tmp_path, small):
    (tmp_path / "mine.py").write_text("def invert(images):\n    return 255 - images\n")
    entry = f"{tmp_path}/mine.py:invert"
    np.testing.assert_array_equal(load_operator(entry)(small), 255 - small)
    router = json.loads(ROUTER_V1.read_text()) | {"operators": {"mine": entry}}
    router["rules"][0]["enhancer"] = "mine"
    (tmp_path / "router.json").write_text(json.dumps(router))
    with pytest.raises(UserError, match="is unknown"):
        load_operator(tmp_path)


def test_a_grey_photo_gets_the_luminance_of_a_users_operator_whatever_its_name():
    def noise(images):
        return images * np.uint8([1, 0, 1])

    photo = Photo(np.full((2, 2, 3), 100, np.uint8), (2, 2), False, grey=True)
    np.testing.assert_array_equal(enhance_photo(load_operator(noise), photo, "a.png"), 41)
