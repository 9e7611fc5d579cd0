import itertools

import jax
import numpy as np
import pytest
from scipy.optimize import curve_fit

from cardie_jax import fit_naka_rushton, local_variance, read_image
from cardie_jax.imaging.measures import variance
from cardie_jax.imaging.sampling import pick_grid

LUMA = np.array([0.299, 0.587, 0.114])


def curve(light, gamma, mu):
    return light**gamma / (light**gamma + mu**gamma)


def share_as_good_as_scipy(before, after):
    fit, good = fit_naka_rushton(before, after), []
    for x, y, gamma, mu in zip(before, after, fit.gamma.tolist(), fit.mu.tolist(), strict=True):
        best, _ = curve_fit(curve, x, y, p0=(1, x.mean()), bounds=(1e-9, np.inf))
        good.append(
            np.mean((curve(x, gamma, mu) - y) ** 2) <= 1.01 * np.mean((curve(x, *best) - y) ** 2)
        )
    return np.mean(good)


@pytest.mark.parametrize("pixels", [100, 4096])
def test_known_parameters_are_recovered(pixels):
    gamma, mu = np.array(list(itertools.product([0.3, 1, 2.2, 6], [0.01, 0.1, 0.5, 0.9]))).T
    before = np.tile(np.linspace(0, 1, pixels) ** 2, (len(mu), 1))
    fit = fit_naka_rushton(before, curve(before, gamma[:, None], mu[:, None]))
    np.testing.assert_allclose(fit.gamma, gamma, rtol=2e-3)
    np.testing.assert_allclose(fit.mu, mu, rtol=2e-3)
    assert fit.error.max() < 1e-9


def test_noisy_fits_are_as_good_as_scipy(rng):
    before = rng.beta(1, 3, (60, 1000))
    after = curve(before, rng.uniform(0.4, 4, (60, 1)), rng.uniform(0.03, 0.7, (60, 1)))
    assert share_as_good_as_scipy(before, (after + rng.normal(0, 0.1, after.shape)).clip(0, 1)) == 1


@pytest.mark.parametrize(
    ("inputs", "targets"), [("lol/low", "lol/high"), ("fivek/input", "fivek/expertC")]
)
def test_real_fits_are_as_good_as_scipy(data, inputs, targets):
    before, after = (
        np.array(
            [
                pick_grid(read_image(p), 64).reshape(-1, 3) @ LUMA / 255
                for p in sorted((data / side).glob("*.jpg"))
            ]
        )
        for side in (inputs, targets)
    )
    assert share_as_good_as_scipy(before, after) >= 0.99


def test_a_pair_that_determines_no_curve_is_empty_with_a_reason():
    ramp, ones = np.linspace(0, 1, 100), np.ones(100)
    cases = [
        (0 * ones, ramp, "input is flat"),
        (ones / 2, ramp, "input is flat"),
        (ramp.round(), ramp, "input is flat"),
        (ramp, 0 * ones, "target is flat"),
        (ramp, ones / 3, "target is flat"),
        (ramp, 1 - ramp, "does not rise"),
        (ramp, 1e-3 * ramp**0.1, "do not determine"),
    ]
    before, after, reasons = zip(*cases, strict=True)
    fit = jax.jit(fit_naka_rushton)(np.array(before), np.array(after))
    assert np.isnan([fit.gamma, fit.mu, fit.error]).all()
    for reason, expected in zip(fit.reason, reasons, strict=True):
        assert expected in reason


def test_any_batch_axes_and_dtype():
    before = np.broadcast_to(np.arange(256, dtype=np.uint8), (2, 3, 256))
    fit = jax.vmap(fit_naka_rushton)(before, curve(before / 255, 2, 0.3))
    np.testing.assert_allclose(fit.gamma, np.full((2, 3), 2), rtol=1e-4)


@pytest.mark.parametrize("size", [(200, 300), (37, 53), (5, 40), (1, 1)])
def test_local_variance_matches_a_plain_loop(photo, size, monkeypatch):
    monkeypatch.setattr(variance, "_STRIP", 2**14)
    image = photo[: size[0], : size[1]]
    light, (tall, wide) = image @ LUMA / 255, np.minimum(size, 16)
    corners = itertools.product(
        range(0, size[0] - tall + 1, tall), range(0, size[1] - wide + 1, wide)
    )
    expected = np.mean([light[y : y + tall, x : x + wide].var() for y, x in corners])
    assert jax.jit(local_variance)(image[None])[0] == pytest.approx(expected, rel=1e-4, abs=1e-12)
    assert variance.host_variance(image) == pytest.approx(expected, rel=1e-4, abs=1e-12)


def test_mixed_sizes_do_not_compile_again(rng, caplog):
    with jax.log_compiles():
        for height, width in rng.integers(16, 700, (8, 2)):
            variance.host_variance(np.zeros((height, width, 3), np.uint8))
    assert "Compiling" not in caplog.text
