import functools

import jax
import numpy as np
import pytest
from flax import nnx
from skimage.metrics import peak_signal_noise_ratio

from cardie_jax.errors import UserError
from cardie_jax.models.restoration import hdrnet, pooled_tiles
from cardie_jax.models.restoration.hdrnet import CurveGuide
from cardie_jax.models.restoration.restorers import build_restorer
from cardie_jax.models.restoration.tiling import restore
from tests.models.weights import perturbed

network = functools.cache(perturbed)


def whole(model, photo):
    return np.asarray(jax.jit(lambda model, x: model(x))(model, photo[None])[0]).clip(0, 1)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("hdrnet", 482_080),
        ("hdrnet_pointwise", 482_049),
        ("nafnet32", 29_159_715),
        ("nafnet64", 115_982_915),
    ],
)
def test_parameter_counts_are_the_originals(name, count):
    model = jax.eval_shape(lambda: build_restorer(name))
    assert sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param))) == count


def test_curve_guide_starts_as_the_mean_of_the_channels(rng):
    pixels = rng.random((3, 50), np.float32)
    guide = jax.jit(lambda: CurveGuide(rngs=nnx.Rngs(0))(pixels))()
    np.testing.assert_allclose(guide, pixels.mean(0), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "height", "width"),
    [("hdrnet_small", 1, 1), ("hdrnet_small", 200, 299), ("nafnet_small", 37, 53)],
)
def test_padding_and_hdrnet_tiles_are_exact(photo, name, height, width):
    crop = photo[:height, :width] / np.float32(255)
    np.testing.assert_allclose(restore(network(name), crop), whole(network(name), crop), atol=1e-5)


def test_nafnet_tiles_agree_with_the_whole_photo(photo):
    uneven = (photo[:127, :250] / 255 * np.linspace(0.05, 1, 250)[:, None]).astype(np.float32)
    tiled = restore(network("nafnet_small"), uneven, tile=64, margin=16)
    expected = whole(network("nafnet_small"), uneven)
    assert peak_signal_noise_ratio(uneven, expected) < 35
    assert peak_signal_noise_ratio(expected, tiled) > 60


def test_sixteen_bits_and_batch_axes_survive():
    ramp = np.arange(1024, dtype=np.uint16).reshape(32, 32, 1).repeat(3, -1) + 30000
    model = nnx.clone(network("nafnet_small"))
    model.ending = jax.tree.map(lambda leaf: 0 * leaf, model.ending)
    batch = np.stack([ramp, ramp[::-1]])
    np.testing.assert_array_equal(restore(model, batch), batch, strict=True)


@pytest.mark.parametrize(
    ("name", "kernel"),
    [("hdrnet_small", hdrnet._render_blocks), ("nafnet_small", pooled_tiles._restore_tile)],
)
def test_mixed_sizes_share_one_compilation(photo, name, kernel):
    crops = [photo[:h, :w] / np.float32(255) for h, w in [(37, 53), (64, 20), (1, 1), (50, 61)]]
    restore(network(name), crops[0])
    compiled = kernel._cache_size()
    assert [restore(network(name), crop).shape for crop in crops] == [c.shape for c in crops]
    assert kernel._cache_size() == compiled


def test_bfloat16_stays_near_float32(photo):
    crop = photo[:37, :53] / np.float32(255)
    half = whole(network("nafnet_small", "bfloat16"), crop)
    assert 55 < peak_signal_noise_ratio(whole(network("nafnet_small"), crop), half) < 120


def test_nafnet_loads_tensors_by_the_makers_names_and_names_a_missing_one(rng):
    shapes = {"intro": (16, 3, 3, 3), "ending": (3, 16, 3, 3)}
    block = {"conv1": (32, 16), "conv3": (16, 16), "conv4": (32, 16), "conv5": (16, 16)}
    block = {name: (*shape, 1, 1) for name, shape in (block | {"sca.1": (16, 16)}).items()}
    block |= {"conv2": (32, 1, 3, 3), "norm1": (16,), "norm2": (16,)}
    shapes |= {f"middle_blks.0.{name}": shape for name, shape in block.items()}
    tensors = {f"{name}.weight": rng.random(shape, "f") for name, shape in shapes.items()}
    tensors |= {f"{name}.bias": rng.random(shape[0], "f") for name, shape in shapes.items()}
    tensors |= {f"middle_blks.0.{s}": rng.random((1, 16, 1, 1), "f") for s in ("beta", "gamma")}

    (model := build_restorer("nafnet_tiny")).load_makers_tensors(tensors, "file")
    kernel = tensors["middle_blks.0.conv4.weight"][..., 0, 0].T
    np.testing.assert_array_equal(model.stages[0].blocks.conv4.kernel[...], kernel[None])
    np.testing.assert_array_equal(model.intro.bias[...], tensors["intro.bias"])
    del tensors["ending.bias"]
    with pytest.raises(UserError, match=r"missing tensors 'ending\.bias'"):
        model.load_makers_tensors(tensors, "file")


def test_mistakes_are_named(photo):
    with pytest.raises(UserError, match=r"network='unet'.*hdrnet"):
        build_restorer("unet")
    with pytest.raises(UserError, match="twice the margin"):
        restore(network("nafnet_small"), photo, tile=64, margin=32)
