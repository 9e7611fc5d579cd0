import jax
import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from cardie_jax.errors import UserError
from cardie_jax.training.losses import WeightedLoss


def test_a_weighted_sum_of_every_kind_matches_its_definition(rng, tmp_path):
    (tmp_path / "mine.py").write_text("def top(x, y):\n    return (x - y).max((1, 2, 3))\n")
    x, y = rng.random((2, 16, 16, 3), np.float32)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
    expected = (
        -0.01 * peak_signal_noise_ratio(y, x)
        + np.abs(x - y).mean()
        + 2 * np.hypot(x - y, 1e-3).mean()
        + 0.2 * (1 - structural_similarity(x, y, data_range=1, **options))
        + 3 * (x - y).max()
    )
    loss = WeightedLoss.parse(f"psnr:1e-2, l1,charbonnier:2,ssim:.2,{tmp_path}/mine.py:top:3")
    assert jax.jit(loss)(x[None], y[None]).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("l2", "'l2' is unknown"),
        ("l1:-1", "is unknown"),
        ("", "must be a function or text"),
        ("absent.py:f", "no file absent.py"),
        ("absent_module:f", "no module absent_module"),
        ("math:absent", "math defines no absent"),
        ("math:pi", "not a function"),
        (lambda x, y: np.abs(x - y).mean(), "one value for each image"),
    ],
)
def test_mistakes_are_named(loss, message):
    with pytest.raises(UserError, match=message):
        WeightedLoss.parse(loss)(*np.zeros((2, 1, 1, 1, 3)))
