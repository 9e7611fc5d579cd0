"""Layers with PyTorch's conventions, shared by the classifiers and detectors. All are NHWC."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

Features = Float[Array, "batch h w c"]


def conv(inputs: int, outputs: int, size: int, stride: int = 1, *, rngs: nnx.Rngs) -> nnx.Conv:
    """A bias-free convolution, padded alike on both sides, which SAME is not at stride 2."""
    return nnx.Conv(
        inputs,
        outputs,
        (size, size),
        stride,
        padding=(size - 1) // 2,
        use_bias=False,
        kernel_init=nnx.initializers.variance_scaling(2, "fan_out", "normal"),
        rngs=rngs,
    )


def batch_norm(width: int, epsilon: float = 1e-5, *, rngs: nnx.Rngs) -> nnx.BatchNorm:
    """Uses the batch's statistics after `model.train()`, and stored ones after `model.eval()`."""
    # The one-pass variance cancels badly on fog, whose mean dwarfs its contrast.
    return nnx.BatchNorm(width, momentum=0.9, epsilon=epsilon, use_fast_variance=False, rngs=rngs)


def max_pool(x: Features, size: int, stride: int, padding: tuple[int, int]) -> Features:
    """Max-pooling, with `padding` of −∞ before and after both axes."""
    return nnx.max_pool(x, (size, size), (stride, stride), (padding, padding))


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
