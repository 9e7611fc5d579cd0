import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.optimize import brentq
from scipy.special import gamma

from cardie_jax import UserError
from cardie_jax.models.quality import lpips as module
from cardie_jax.models.quality.lpips import load_lpips, lpips, lpips_any_size
from cardie_jax.models.quality.niqe import niqe
from tests.models.quality_weights import ALEXNET, random_quality_weights


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return random_quality_weights(tmp_path_factory.mktemp("w"))


def plain_features(image, tensors):
    x = (image / 127.5 - 1 - [-0.030, -0.088, -0.188]) / [0.458, 0.448, 0.450]
    for index, (_, _, side) in ALEXNET.items():
        if index in (3, 6):
            x = sliding_window_view(x, (3, 3), (0, 1))[::2, ::2].max(axis=(3, 4))
        pad, step = min(side // 2, 2), 4 if index == 0 else 1
        windows = sliding_window_view(np.pad(x, [(pad, pad)] * 2 + [(0, 0)]), (side, side), (0, 1))
        kernel, bias = (tensors[f"features.{index}.{part}"] for part in ("weight", "bias"))
        x = np.maximum(
            np.tensordot(windows[::step, ::step], kernel, [(2, 3, 4), (1, 2, 3)]) + bias, 0
        )
        yield x / np.linalg.norm(x, axis=-1, keepdims=True)


def plain_lpips(output, target, tensors):
    pairs = zip(plain_features(output, tensors), plain_features(target, tensors), strict=True)
    heads = (tensors[f"lin{head}.model.1.weight"].ravel() for head in range(5))
    return sum(np.mean((a - b) ** 2 @ head) for (a, b), head in zip(pairs, heads, strict=True))


def test_lpips_matches_its_definition_and_has_a_gradient(weights, photo):
    folder, tensors = weights
    output, target = photo[:35, :50] // 2, photo[:35, :50]
    loss = jax.jit(jax.value_and_grad(lambda image: lpips(image, target, weights=folder)))
    value, gradient = loss(output / np.float32(255))
    assert value == pytest.approx(plain_lpips(output, target, tensors), rel=1e-4)
    assert 0 < np.abs(gradient).max() < np.inf


def test_lpips_in_tiles_is_that_of_the_whole_image(weights, photo, monkeypatch):
    monkeypatch.setattr(module, "_LARGEST", 480)
    target = np.hstack([photo[:37], photo[100:137, :201]])
    found = lpips_any_size(load_lpips("alex", weights[0]), [target // 2, target], target)
    assert found == pytest.approx([plain_lpips(target // 2, target, weights[1]), 0], rel=1e-4)


def test_missing_weights_name_their_address(tmp_path):
    with pytest.raises(UserError, match=r"put https://\S+alexnet-owt"):
        load_lpips("alex", tmp_path)


def plain_fit(x):
    left, right = (np.sqrt(np.mean(side**2)) for side in (x[x < 0], x[x > 0]))
    skew = left / right
    ratio = np.mean(abs(x)) ** 2 / np.mean(x**2) * (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    shape = brentq(lambda a: gamma(2 / a) ** 2 / gamma(1 / a) / gamma(3 / a) - ratio, 0.2, 10)
    left, right = np.array([left, right]) * np.sqrt(gamma(1 / shape) / gamma(3 / shape))
    return shape, (right - left) * gamma(2 / shape) / gamma(1 / shape), left, right


def plain_block_features(grey):
    mean, squares = (gaussian_filter(x, 7 / 6, mode="nearest", radius=3) for x in (grey, grey**2))
    for block in np.hsplit((grey - mean) / (np.sqrt(abs(squares - mean**2)) + 1), 3):
        shape, _, left, right = plain_fit(block)
        shifts = (0, 1), (1, 0), (1, 1), (1, -1)
        fits = [plain_fit(block * np.roll(block, shift, (0, 1))) for shift in shifts]
        yield [shape, (left + right) / 2, *np.ravel(fits)]


def test_niqe_matches_its_definition(weights, photo):
    grey = np.rint(photo[:96, :288] @ [0.299, 0.587, 0.114])
    mirrored = Image.fromarray(np.pad(grey, 4, "symmetric").astype(np.float32))
    half = np.asarray(mirrored.resize((148, 52), Image.Resampling.BICUBIC), float)
    features = np.hstack([list(plain_block_features(x)) for x in (grey, half[2:-2, 2:-2])])
    gap, pooled = 1 - features.mean(axis=0), (np.eye(36) + np.cov(features.T)) / 2
    expected = np.sqrt(gap @ np.linalg.solve(pooled, gap))
    images = np.stack([photo[:100], 0 * photo[:100]])
    np.testing.assert_allclose(niqe(images, weights=weights[0]), [expected, np.nan], atol=0.005)
