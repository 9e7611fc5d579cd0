import jax
import numpy as np
import pytest

from cardie_jax.models.stem import halving_conv


@pytest.mark.parametrize(("side", "margin"), [(3, 1), (4, 0), (4, 1), (6, 2), (7, 3)])
@pytest.mark.parametrize("size", [(8, 12), (9, 12)])
def test_blocks_give_the_strided_convolution(rng, side, margin, size):
    x, kernel = (rng.random(shape, np.float32) for shape in ((2, *size, 3), (side, side, 3, 5)))
    arguments = x, kernel, (2, 2), [(margin, margin)] * 2
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
    expected = jax.lax.conv_general_dilated(*arguments, **layout)
    np.testing.assert_allclose(halving_conv(*arguments, **layout), expected, rtol=1e-5)
