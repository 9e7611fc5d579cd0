import jax
import numpy as np
import scipy.ndimage

from cardie_jax.models.restoration import depthwise


def test_both_forms_match_scipy_and_each_others_gradients(rng):
    x, cotangent = rng.standard_normal((2, 2, 5, 7, 4), np.float32)
    kernel = rng.standard_normal((3, 3, 1, 4), np.float32)
    channels = [
        scipy.ndimage.correlate(x[..., c], kernel[None, :, :, 0, c], mode="constant")
        for c in range(4)
    ]
    by_x, by_kernel = jax.vjp(depthwise._grouped, x, kernel)[1](cotangent)
    gradients = jax.jit(lambda *args: jax.vjp(depthwise.depthwise, *args)[1](cotangent))(x, kernel)

    for form in depthwise.depthwise, depthwise._grouped:
        np.testing.assert_allclose(jax.jit(form)(x, kernel), np.stack(channels, -1), atol=1e-5)
    np.testing.assert_allclose(gradients[0], by_x, atol=1e-5)
    for found in gradients[1], depthwise._grouped_by_kernel(x, kernel, cotangent):
        np.testing.assert_allclose(found, by_kernel, atol=1e-5)
