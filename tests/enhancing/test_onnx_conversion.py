"""Each family of primitives gives in ONNX Runtime what it gives in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from flax import nnx
from jax import lax

from cardie_jax.enhancing.onnx_conversion import INPUT, to_onnx
from cardie_jax.enhancing.onnx_runtime import open_session

KERNEL = np.random.default_rng(0).normal(size=(3, 2, 4, 4)).astype(np.float32)
LAYOUT = "NHWC", "HWIO", "NHWC"


def arithmetic(x):
    unary = [jnp.abs, jnp.ceil, jnp.floor, jnp.sign, jnp.sin, jnp.cos, jnp.tanh, jnp.expm1]
    unary += [jax.nn.sigmoid, jax.nn.softplus, jax.nn.elu, jax.nn.silu, jax.nn.softmax]
    positive = [jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, lambda y: y**-2 + y**0.3]
    results = [f(x) for f in unary] + [f(x * x + 1) for f in positive]
    return [*results, jax.nn.gelu(x, False), lax.clamp(0.0, x, 0.5), x % 0.7, jnp.round(4 * x)]


def integers(x):
    n, flag = (10 * x).astype(jnp.int32), x > 0
    logic = (flag & (n != 3)) | (~flag ^ (n <= -4))
    bits = (n << 2 | 1) & 29, n >> 1
    return [n // 3, n % 3, *bits, logic, jnp.where(flag, logic, n > 5), flag.any(1), logic.all(3)]


def reductions(x):
    moments = x.mean((1, 2)), x.var(-1), x.max(1), x.min((0, 2), initial=0), x.sum(where=x > 0)
    return [*moments, x.argmax(1), x.argmin(3), jnp.cumsum(x, 2), lax.cumsum(x, 1, reverse=True)]


def layout(x):
    joined = jnp.concatenate(jnp.split(x, [1], -1)[::-1], -1), jnp.stack(jnp.unstack(x, axis=3), 1)
    margins = (0, 0), (2, 1), (0, 3), (0, 0)
    padded = jnp.pad(x, margins, "edge"), jnp.pad(x, margins, constant_values=2)
    sliced = x[:, ::3, ::2], x[:, 1:, :, 2], x[..., ::-1], jnp.flip(x, 1)
    return [*joined, *padded, *sliced, x.repeat(2, 1), jnp.tile(x, 2), x.reshape(-1, 2).T]


def products(x):
    return [
        x @ KERNEL[0, 0],
        jnp.einsum("bhwc,bywd->dbhyc", x, x),
        jnp.einsum("bhwc,bhwc->b", x, x),
    ]


def convolutions(x):
    def convolve(kernel, strides, padding, **options):
        return lax.conv_general_dilated(
            x, kernel, strides, padding, dimension_numbers=LAYOUT, **options
        )

    return [
        convolve(KERNEL, (2, 1), "SAME"),
        convolve(KERNEL, (1, 1), ((2, 3), (1, 1)), rhs_dilation=(2, 1)),
        convolve(KERNEL[:, :, :1], (1, 1), "SAME", feature_group_count=4),
        lax.conv_transpose(x, KERNEL, (2, 3), "SAME", dimension_numbers=LAYOUT),
        nnx.max_pool(x, (3, 2), (2, 2), "SAME"),
        nnx.avg_pool(x, (3, 3), (1, 1), "SAME"),
    ]


def indexing(x):
    bins = (x.clip(-1, 0.99) * 2 + 2).astype(jnp.int32)
    counts = jax.vmap(lambda b: jnp.zeros(4).at[b.ravel()].add(1))(bins)
    looked_up = jax.vmap(lambda table, b: table[b])(counts, bins), jnp.asarray(KERNEL)[1, :, bins]
    return [counts, *looked_up, lax.dynamic_slice_in_dim(x, bins.max(), 2, 3)]


def control(x):
    carry, steps = lax.scan(lambda c, k: (c * k + 1, c.sum()), x, KERNEL[0, 0], reverse=True)
    switched = lax.switch(x[0, 0, 0].argmax(), [jnp.sin, jnp.cos, jnp.abs, jnp.exp], x)
    return [carry, steps, switched, jax.checkpoint(jax.nn.relu)(lax.stop_gradient(x))]


def resizing(x):
    shape = (len(x), 9, 4, 4)
    resized = [jax.image.resize(x, shape, method) for method in ("nearest", "linear")]
    return [*resized, jnp.pad(x, ((0, 0), (2, 2), (1, 1), (0, 0)), "reflect"), layout(x)[2]]


FREE = arithmetic, integers, reductions, layout, products, convolutions, indexing, control


@pytest.mark.parametrize("function", [*FREE, resizing])
def test_onnx_runtime_agrees_with_jax(function, rng):
    x = rng.normal(size=(2, 7, 6, 4)).astype(np.float32)
    expected = jax.jit(function)(x)
    names = [f"result{number}" for number in range(len(expected))]
    model = to_onnx(function, ("b", "h", "w", 4) if function in FREE else x.shape, names)
    onnx.checker.check_model(model)
    found = open_session(model).run(None, {INPUT: x})
    for name, ours, theirs in zip(names, found, expected, strict=True):
        assert ours.shape == theirs.shape, name
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=name)


def test_an_unknown_primitive_is_named():
    with pytest.raises(NotImplementedError, match="JAX's fft"):
        to_onnx(jnp.fft.rfft, (4,), ["spectrum"])
