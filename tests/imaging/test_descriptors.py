import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardie_jax import COLORS, FEATURES, UserError, describe, features
from cardie_jax.harness.presets import load_config
from cardie_jax.imaging.measures.descriptors import order_statistics
from cardie_jax.imaging.sampling import pick_grid
from tests.support import flat

PRESETS = ("audit", "audit_paper", "audit_released")


def reference_shares(image, preset):
    """The three formulas with arctan2 in float64."""
    r, g, b = np.moveaxis(pick_grid(image).astype(float), -1, 0)
    angle, width = {
        "audit": (np.arctan2(3**0.5 * (g - b), 2 * r - g - b), 60),
        "audit_paper": (np.arctan2(r - g, (r + g + b - 382.5) / 1.5), 30),
        "audit_released": (np.arctan2((b + g - 2 * r) / 2, b - g), 30),
    }[preset]
    top, chroma = np.max([r, g, b], 0), np.ptp([r, g, b], 0)
    counted = (chroma > 1.5) & (10 * chroma > top) if preset == "audit" else True
    degrees = np.round(np.degrees(angle), 8)
    return [np.mean(counted & ((degrees - 60 * k + width / 2) % 360 < width)) for k in range(6)]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("divisor", [1, 24])
def test_descriptors_match_numpy(photo, rng, preset, divisor):
    for image in (photo // divisor, rng.integers(0, 256, (128, 128, 3), np.uint8) // divisor):
        found = describe(image, load_config(preset).hue)
        median = np.median(pick_grid(image) @ [0.299, 0.587, 0.114]) / 255
        assert found.median_luminance == pytest.approx(median, abs=2e-5)
        np.testing.assert_allclose(found.color_shares, reference_shares(image, preset), atol=2e-4)


@pytest.mark.parametrize(
    ("color", "called"),
    [
        ((255, 0, 0), ["red", "green", None]),
        ((80, 150, 230), ["blue", "magenta", "yellow"]),
        ((240, 130, 40), ["red", None, "blue"]),
        ((200, 200, 200), [None, "red", "red"]),
    ],
)
def test_what_each_preset_calls_a_colour(color, called):
    for preset, name in zip(PRESETS, called, strict=True):
        rule = load_config(preset).hue
        flags = rule.flags(describe(flat(color)[None], rule).color_shares)[0]
        assert np.array(rule.names)[flags].tolist() == ([name] if name else [])


def test_each_primary_and_secondary_has_its_window():
    colors = [(9, 0, 0), (9, 9, 0), (0, 9, 0), (0, 9, 9), (0, 0, 9), (9, 0, 9)]
    shares = describe(np.stack([flat(color) for color in colors])).color_shares
    np.testing.assert_array_equal(shares, np.eye(len(COLORS)))


@given(st.integers(0, 2**31), st.integers(1, 65536))
def test_counting_finds_what_sorting_does(seed, top):
    levels = np.random.default_rng(seed).integers(0, top, 256).astype(np.uint16)
    found = jax.jit(order_statistics, static_argnums=1)(levels, (0, 100, 255))
    np.testing.assert_array_equal(found, np.sort(levels)[[0, 100, 255]])


@pytest.mark.parametrize("function", [describe, features])
def test_batches_jit_and_vmap_agree(rng, function):
    images = rng.integers(0, 256, (2, 2, 9, 1, 3), np.uint8)
    alone = jax.tree.leaves(function(images[1, 0]))
    for batched in (function(images), jax.jit(jax.vmap(function))(images / np.float32(255))):
        for got, expected in zip(jax.tree.leaves(batched), alone, strict=True):
            np.testing.assert_allclose(got[1, 0], expected, atol=1e-6)


@pytest.mark.parametrize("images", [np.zeros((3, 8, 8)), np.zeros((8, 8, 3), np.int32)])
def test_other_layouts_and_dtypes_are_refused(images):
    with pytest.raises(UserError):
        describe(images)


def test_features_match_numpy(photo):
    found = dict(zip(FEATURES, features(photo).tolist(), strict=True))
    pixels = pick_grid(photo)[1::2, 1::2].reshape(-1, 3) / 255
    light, means = pixels @ [0.299, 0.587, 0.114], pixels.mean(axis=0)
    expected = {
        "luminance_p10": np.percentile(light, 10),
        "luminance_p99": np.percentile(light, 99),
        "mean_luminance": light.mean(),
        "contrast": light.std(),
        "black_share": np.mean(pixels.max(axis=1) <= 1 / 255),
        "white_share": np.mean(pixels.max(axis=1) >= 254 / 255),
        "red_cast": np.log2(means[0] / means[1]),
        "blue_cast": np.log2(means[2] / means[1]),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("deviation", [0, 0.01, 0.05])
def test_noise_is_estimated_beside_structure(rng, deviation):
    ramp = np.linspace(0.3, 0.7, 400)[:, None, None] + np.zeros((300, 3))
    noisy = (ramp + rng.normal(0, deviation, ramp.shape)).astype(np.float32)
    assert features(noisy)[-1] == pytest.approx(deviation, rel=0.07, abs=1e-4)
