"""Layers with PyTorch's conventions, shared by the classifiers and detectors. All are NHWC."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.models.stem import halving_conv
from cardie_jax.models.windows import window_slices

type Features = Float[Array, "batch h w c"]


def conv(inputs: int, outputs: int, size: int, stride: int = 1, *, rngs: nnx.Rngs) -> nnx.Conv:
    """A bias-free convolution, padded alike on both sides, which SAME is not at stride 2."""
    is_narrow_stem = (inputs, stride) == (3, 2) and outputs < 64
    return nnx.Conv(
        inputs,
        outputs,
        (size, size),
        stride,
        padding=(size - 1) // 2,
        use_bias=False,
        kernel_init=nnx.initializers.variance_scaling(2, "fan_out", "normal"),
        conv_general_dilated=halving_conv if is_narrow_stem else jax.lax.conv_general_dilated,
        rngs=rngs,
    )


def batch_norm(width: int, epsilon: float = 1e-5, *, rngs: nnx.Rngs) -> nnx.BatchNorm:
    """Uses the batch's statistics after `model.train()`, and stored ones after `model.eval()`."""
    # The one-pass variance cancels badly on fog, whose mean dwarfs its contrast.
    return nnx.BatchNorm(width, momentum=0.9, epsilon=epsilon, use_fast_variance=False, rngs=rngs)


def max_pool(x: Features, size: int, stride: int, padding: tuple[int, int]) -> Features:
    """Max-pooling, with `padding` of −∞ before and after both axes."""
    # Slices fuse with the layer before them, which a CPU runs and differentiates far faster.
    down = window_slices(x, (size, 1), (stride, 1), (padding, (0, 0)), fill=-jnp.inf)
    x = functools.reduce(jnp.maximum, down)
    across = window_slices(x, (1, size), (1, stride), ((0, 0), padding), fill=-jnp.inf)
    return functools.reduce(jnp.maximum, across)


def concat(*features: Features) -> Features:
    """Joins feature maps along their channels."""
    return jnp.concatenate(features, axis=-1)


class ConvUnit(nnx.Module):
    """Convolution, batch normalisation and an activation, as in GoogLeNet and YOLO."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int = 1,
        stride: int = 1,
        *,
        activation: Callable[[jax.Array], jax.Array],
        rngs: nnx.Rngs,
    ) -> None:
        self.conv = conv(inputs, outputs, size, stride, rngs=rngs)
        self.bn = batch_norm(outputs, 1e-3, rngs=rngs)
        self.activation = activation

    def __call__(self, x: Features) -> Features:
        return self.activation(self.bn(self.conv(x)))
