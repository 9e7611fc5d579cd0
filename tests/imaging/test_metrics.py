import jax
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.color import deltaE_ciede2000, rgb2lab, rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from cardie_jax.imaging.measures import metrics
from cardie_jax.imaging.measures.ciede2000 import delta_e, delta_e_map
from cardie_jax.imaging.measures.tiles import TILED_METRICS, score_any_size
from tests.support import flat

GAUSSIAN = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
FUNCTIONS = {
    name: getattr(metrics, name, delta_e) for name in TILED_METRICS if "matched" not in name
}


def ssim_3d(x, y):
    def blur(values):
        return gaussian_filter(values, 1.5, mode="nearest", radius=5)

    a, b = blur(x), blur(y)
    structure = (2 * (blur(x * y) - a * b) + 9e-4) / (blur(x * x + y * y) - a * a - b * b + 9e-4)
    return np.mean((2 * a * b + 1e-4) / (a * a + b * b + 1e-4) * structure)


def references(output, target):
    x, y = output / 255, target / 255
    lumas = [rgb2ycbcr(image)[..., 0] / 255 for image in (y, x)]
    gain = np.mean(y @ [0.299, 0.587, 0.114]) / np.mean(x @ [0.299, 0.587, 0.114])
    return {
        "psnr": peak_signal_noise_ratio(y, x),
        "psnr_matched": peak_signal_noise_ratio(y, (gain * x).clip(0, 1)),
        "psnr_y": peak_signal_noise_ratio(*lumas),
        "ssim": structural_similarity(y, x, channel_axis=-1, **GAUSSIAN),
        "ssim_y": structural_similarity(*lumas, **GAUSSIAN),
        "ssim_3d": ssim_3d(x, y),
        "delta_e": deltaE_ciede2000(rgb2lab(y), rgb2lab(x)).mean(),
    }


def degraded(target, rng):
    return (0.8 * target + rng.normal(0, 12, target.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("size", [(200, 300), (128, 131), (133, 139), (11, 11)])
def test_scores_in_tiles_match_their_references(photo, rng, size):
    output = degraded(target := photo[: size[0], : size[1]], rng)
    found = dict(zip(TILED_METRICS, score_any_size(output, target, TILED_METRICS), strict=True))
    assert found == pytest.approx(references(output, target), abs=1e-4)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_matches_its_reference_and_has_a_gradient(photo, rng, name):
    output = degraded(target := photo[90:104, 120:136], rng)
    outputs = np.stack([output, target, 0 * target]).astype(np.float32) / 255

    def total(images):
        scores = FUNCTIONS[name](images, np.stack([target] * 3))
        return scores.sum(), scores

    gradient, scores = jax.jit(jax.grad(total, has_aux=True))(outputs)
    assert scores[0] == pytest.approx(references(output, target)[name], abs=1e-4)
    assert np.isfinite(gradient).all()
    assert np.abs(gradient[0]).max() > 0


def test_delta_e_is_right_for_any_two_colours(rng):
    first, second = rng.integers(0, 256, (2, 100, 100, 3), np.uint8)
    first[0], second[1] = first[0, :, :1], 0
    expected = deltaE_ciede2000(rgb2lab(first), rgb2lab(second))
    np.testing.assert_allclose(jax.jit(delta_e_map)(first, second), expected, atol=0.01)


@pytest.mark.parametrize("offsets", [(0, 0), (16, 48), (63, 1)])
def test_psnr_of_large_arrays_wherever_they_start_in_memory(rng, offsets):
    shape = 2, 3, 241, 251, 3
    memory = rng.integers(0, 256, np.prod(shape) * 2 + 64, np.uint8)
    x, y = (memory[start:][: np.prod(shape)].reshape(shape) for start in np.add(offsets, (0, 640)))
    errors = np.square(x / 255 - y / 255).mean(axis=(2, 3, 4))
    np.testing.assert_allclose(metrics.psnr(x, y), -10 * np.log10(errors), atol=1e-5)


def test_identical_and_tiny_images():
    found = score_any_size(flat(9, (3, 3)), flat(9, (3, 3)), TILED_METRICS)
    np.testing.assert_allclose(found, [100, 100, 100, 0, np.nan, np.nan, 1], atol=1e-4)
