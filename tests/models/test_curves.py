import functools

import jax
import numpy as np
import pytest
import scipy.stats
from flax import nnx

from cardie_jax.errors import UserError
from cardie_jax.models.restoration.curves import moments
from cardie_jax.models.restoration.restorers import build_restorer
from cardie_jax.models.restoration.tiling import decide_photo, restore
from tests.models.weights import perturbed

network = functools.cache(perturbed)


def whole(model, photo):
    return np.asarray(jax.jit(lambda model, x: model(x))(model, photo[None])[0]).clip(0, 1)


@pytest.mark.parametrize("name", ["curves", "curves_denoise", "hdrnet_tiny"])
def test_tone_models_start_as_the_identity(photo, name):
    np.testing.assert_array_equal(restore(build_restorer(name), photo), photo)


def test_moments_are_those_of_the_pixels_within_the_mask(rng):
    images, mask = rng.random((1, 9, 7, 3), np.float32) ** 2, rng.random((1, 9, 7)) < 0.6
    x = images[mask].astype(float)
    logs, found = np.log(x + 2 / 255), jax.jit(moments)(images, mask)
    features = np.reshape(found.features, (9, 3))
    np.testing.assert_allclose(found.deviation[0], x.std(0), atol=1e-4)
    np.testing.assert_allclose(features[0] - 1.5, logs.mean(0), atol=1e-5)
    np.testing.assert_allclose(features[2], 2 * np.tanh(scipy.stats.skew(logs) / 2), atol=1e-3)
    np.testing.assert_allclose(
        features[8] / 4 + 0.8, np.corrcoef(x.T)[[0, 1, 2], [2, 0, 1]], 0, 1e-3
    )


def test_a_lamp_in_a_night_photo_hardly_moves_the_result(photo):
    night = photo / np.float32(255 * 40)
    lit = night.copy()
    lit[0, 0] = 1
    plain, with_lamp = (restore(network("curves"), image)[1:] for image in (night, lit))
    assert np.abs(plain - with_lamp).max() < 0.5 / 255


@pytest.mark.parametrize("name", ["curves", "curves_denoise"])
def test_tiles_equal_the_whole_photo_at_an_odd_size(photo, name):
    odd = photo[:199, :297] / np.float32(255)
    expected = whole(network(name), odd)
    assert np.abs(expected - odd).mean() > 0.01
    np.testing.assert_allclose(restore(network(name), odd), expected, atol=2e-5)


@pytest.mark.parametrize("level", [0, 255])
def test_flat_photos_give_finite_mappings(level):
    decision = decide_photo(network("curves"), np.full((1, 1, 3), level, np.uint8))
    assert all(np.isfinite(part).all() for part in decision)


@pytest.mark.parametrize("name", ["curves", "hdrnet_tiny"])
def test_bars_are_neither_looked_at_nor_changed(photo, name):
    padding = (30, 30), (0, 0)
    padded, mask = np.pad(photo, (*padding, (0, 0))), np.pad(np.ones((200, 300), bool), padding)
    expected = np.pad(restore(network(name), photo), (*padding, (0, 0)))
    np.testing.assert_array_equal(restore(network(name), padded, mask=mask), expected)


def test_hdrnets_averaged_thumbnail_keeps_a_slow_pan_steady(photo):
    def jitter(model):
        frames = [restore(model, photo[:, x : x + 280], dtype=np.float32) for x in range(6)]
        same = np.stack([frame[:, 10 - x : 270 - x] for x, frame in enumerate(frames)])
        return 255 * np.abs(np.diff(same, axis=0)).mean()

    picking = nnx.clone(network("hdrnet_tiny"))
    picking.original = True
    assert jitter(network("hdrnet_tiny")) < min(0.3, jitter(picking) / 2)


class Strided(nnx.Module):
    """Like a U-Net, it pads with zeros and fails on odd sides."""

    multiple = 2

    def __init__(self, reach, rngs):
        self.reach, self.conv = reach, nnx.Conv(3, 3, (4, 4), 2, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, images):
        return images + self.dropout(self.conv(images)).repeat(2, 1).repeat(2, 2) / 9


def test_a_users_network_runs_whole_or_in_exact_tiles_and_in_inference_mode(photo):
    untiled, tiled = (Strided(reach, nnx.Rngs(0)) for reach in (None, 3))
    odd = photo[:199, :297] / np.float32(255)
    result = restore(untiled, odd)
    np.testing.assert_allclose(restore(tiled, odd), result, atol=1e-6)
    untiled.eval()
    padded = np.pad(odd, ((0, 1), (0, 1), (0, 0)), "edge")
    np.testing.assert_allclose(result, whole(untiled, padded)[:-1, :-1], atol=1e-6)


def test_a_network_that_changes_the_shape_is_refused(photo):
    with pytest.raises(UserError, match=r"into \(1, 200, 300, 1\): it must keep the shape"):
        restore(nnx.Sequential(lambda images: images[..., :1]), photo)
