"""Enhancers give one result whole or in patches, and their statistics see only the picture."""

import jax
import numpy as np
import pytest

from cardie_jax.imaging.operators import patches
from cardie_jax.imaging.operators.enhancers import STAGED
from cardie_jax.imaging.operators.patches import HostPatches
from cardie_jax.imaging.operators.retinex import Retinex, retinex

ENHANCERS = STAGED | {"retinex": Retinex(3.0)}


@pytest.fixture(autouse=True)
def small_patches(monkeypatch):
    """Photos of 200×300 then take several patches along each axis."""
    monkeypatch.setattr(patches, "_PIXELS", 2**13)
    monkeypatch.setattr(patches, "_WIDTH", 128)


@pytest.fixture(scope="module")
def picture():
    """A disc with a hole, which leaves the corners and one side out."""
    y, x = np.ogrid[-100:100, -170:130]
    return (np.hypot(y, x) < 110) & (np.hypot(y - 20, x) > 15)


def in_patches(enhancer, image, mask):
    photo = HostPatches(image, mask, enhancer.reach)
    return enhancer.render(enhancer.decide(photo), photo).astype(int)


@pytest.mark.parametrize("name", ENHANCERS)
def test_patches_equal_the_whole_and_ignore_hidden_pixels(name, photo, picture, rng):
    enhancer, dim = ENHANCERS[name], photo // 3 + 20
    hidden = np.where(picture[..., None], dim, rng.integers(0, 256, dim.shape, np.uint8))
    result = in_patches(enhancer, hidden, picture)
    whole = np.asarray(enhancer(jax.device_put(dim), picture))
    np.testing.assert_allclose(result[picture], whole[picture], atol=1)
    assert np.mean(result[picture] != whole[picture]) < 0.01
    np.testing.assert_array_equal(result[~picture], hidden[~picture])
    assert abs(result - dim)[picture].mean() > 5


@pytest.mark.parametrize(
    ("name", "size"), [("clahe", (129, 257)), ("auto_gamma", (129, 257)), ("auto_levels", (45, 57))]
)
def test_numpy_batches_on_the_host_equal_those_on_the_device(name, size, photo):
    """The first size leaves one row and column to the last patches; the second fits in one."""
    height, width = size
    images = np.stack([photo[n : n + height, :width] // (n + 1) for n in range(7)])
    enhancer = ENHANCERS[name]
    expected = np.asarray(enhancer(jax.device_put(images)), int)
    result = enhancer(images)
    assert isinstance(result, jax.Array)
    np.testing.assert_allclose(np.asarray(result, int), expected, atol=1)
    assert np.mean(result != expected) < 0.01


def test_a_large_numpy_constant_can_be_traced(photo):
    enhancer = ENHANCERS["auto_levels"]
    assert jax.eval_shape(lambda: enhancer(photo)).shape == photo.shape


def test_retinex_sees_no_edge_at_the_rim_of_a_cut_out(picture):
    grey = np.where(picture[..., None], 90, 0).astype(np.uint8).repeat(3, -1)
    np.testing.assert_array_equal(retinex(jax.device_put(grey), 3.0, mask=picture), grey)


def test_a_stray_speck_does_not_upset_retinex(photo):
    mask = np.zeros((200, 300), bool)
    mask[:, :100], mask[[0, -1], -1] = True, True
    image = jax.device_put(np.where(np.arange(300)[:, None] < 100, photo, 0))
    specked = mask.copy()
    specked[::40, 170::20] = True
    results = (np.asarray(retinex(image, 20.0, mask=m), int)[:, :100] for m in (mask, specked))
    np.testing.assert_allclose(*results, atol=1)


@pytest.mark.parametrize("name", STAGED)
@pytest.mark.parametrize("size", [(17_000, 17_000), (1, 289_000_000)])
def test_no_patch_grows_with_the_photo(name, size, monkeypatch):
    monkeypatch.undo()
    shape = patches._patch_shape(*size, STAGED[name].reach)
    assert np.prod(shape) <= 2048**2
