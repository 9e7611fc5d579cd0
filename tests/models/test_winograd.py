import jax
import numpy as np
import pytest
from flax import nnx

from cardie_jax.models.recognition.layers import conv
from cardie_jax.models.recognition.winograd import WinogradConv, use_winograd


@pytest.mark.parametrize("size", [(1, 1), (7, 7), (13, 22), (4, 50), (45, 3), (1, 43)])
def test_equals_the_direct_convolution(rng, size):
    direct = conv(128, 160, 3, rngs=nnx.Rngs(0))
    x = rng.standard_normal((3, *size, 128), np.float32)
    np.testing.assert_allclose(jax.jit(WinogradConv(direct).__call__)(x), direct(x), atol=1e-4)


def test_only_plain_deep_convolutions_are_replaced():
    rngs = nnx.Rngs(0)
    shapes = [(128, 128, 3), (128, 128, 3, 2), (128, 128, 1), (32, 128, 3)]
    dilated = nnx.Conv(128, 128, (3, 3), padding=1, kernel_dilation=2, use_bias=False, rngs=rngs)
    model = nnx.Sequential(*(conv(*shape, rngs=rngs) for shape in shapes), dilated)

    use_winograd(model)
    assert [isinstance(layer, WinogradConv) for layer in model.layers] == [True] + [False] * 4
