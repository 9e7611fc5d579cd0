"""NAFNet (Chen et al., 2022): a U-Net of gated blocks, with no activation functions."""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Shaped

from cardie_jax.models.restoration.depthwise import depthwise
from cardie_jax.models.restoration.pooled_tiles import Window, restore_in_two_passes
from cardie_jax.models.weights.porting import load_tensors

type Features = Float[Array, "b h w c"]
type Means = Float[Array, "blocks b c"]
"""The spatial means that the channel attention of each block in a stage pools."""

_RENAMES = (r"\.sca\.", ".sca.1."), (r"^(ups\.\d+)\.", r"\1.0.")
"""From a variable's path to its name in the makers' files."""


class GatedBlock(nnx.Module):
    """Gated depthwise convolution with channel attention, then a gated pointwise layer."""

    def __init__(self, width: int, dtype: DTypeLike, *, rngs: nnx.Rngs) -> None:
        self.norm1 = nnx.LayerNorm(width, rngs=rngs)
        self.conv1 = _linear(width, 2 * width, dtype, rngs)
        self.conv2 = Depthwise(2 * width, rngs=rngs)
        self.sca = _linear(width, width, jnp.float32, rngs)
        self.conv3 = _linear(width, width, dtype, rngs)
        self.beta = nnx.Param(jnp.zeros(width))
        self.norm2 = nnx.LayerNorm(width, rngs=rngs)
        self.conv4 = _linear(width, 2 * width, dtype, rngs)
        self.conv5 = _linear(width, width, dtype, rngs)
        self.gamma = nnx.Param(jnp.zeros(width))

    def __call__(
        self, x: Features, window: Window | None, given: Float[Array, "b c"] | None
    ) -> tuple[Features, Float[Array, "b c"]]:
        halves = _after_norm(self.norm1, self.conv1, x)
        gated = jnp.multiply(*self.conv2([h * window.inside if window else h for h in halves]))
        mean = gated.mean((1, 2), jnp.float32, where=window.pooled if window else None)
        attention = self.sca(mean if given is None else given)[:, None, None]
        x += _scaled(self.conv3, self.beta[...], gated * attention)
        gated = jnp.multiply(*_after_norm(self.norm2, self.conv4, x))
        return x + _scaled(self.conv5, self.gamma[...], gated), mean


# Scales and shifts of channels go into the next or last weights. Their gradients are then sums over
# weights, where they would be sums over every pixel of the batch. Likewise the weights are split
# into a gate's two halves, and not the features, whose gradients would have to be joined again.


def _after_norm(norm: Any, layer: Any, x: Features) -> list[Features]:
    """The two halves of `layer(norm(x))`, for an `nnx.LayerNorm` and an `nnx.Linear`."""
    centred = x - x.mean(-1, keepdims=True)
    unit = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + norm.epsilon)
    kernel, shift = layer.kernel[...], norm.bias[...][:, None]
    bias = layer.bias[...] + (shift * kernel).sum(0)
    halves = _halves(norm.scale[...][:, None] * kernel, bias)
    return [_affine(unit, *half, layer.dtype) for half in halves]


def _halves(kernel: Array, bias: Array) -> Iterator[tuple[Array, Array]]:
    return zip(jnp.split(kernel, 2, axis=-1), jnp.split(bias, 2), strict=True)


def _scaled(layer: Any, scale: Float[Array, " c"], x: Features) -> Features:
    """`scale * layer(x)`."""
    return _affine(x, scale * layer.kernel[...], scale * layer.bias[...], layer.dtype)


def _affine(x: Features, kernel: Array, bias: Array, dtype: DTypeLike) -> Features:
    return x.astype(dtype) @ kernel.astype(dtype) + bias.astype(dtype)


class Depthwise(nnx.Module):
    """A 3×3 convolution of each channel of two halves by itself, in the dtype of its input."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.kernel = nnx.Param(_uniform(9)(rngs.params(), (3, 3, 1, width)))
        self.bias = nnx.Param(_uniform(9)(rngs.params(), (width,)))

    def __call__(self, halves: Sequence[Features]) -> list[Features]:
        weights = _halves(*(w[...].astype(halves[0].dtype) for w in (self.kernel, self.bias)))
        return [depthwise(x, k) + bias for x, (k, bias) in zip(halves, weights, strict=True)]


class Stage(nnx.Module):
    """Blocks of one width, stacked and scanned so that only one of them is compiled."""

    def __init__(self, count: int, width: int, dtype: DTypeLike, *, rngs: nnx.Rngs) -> None:
        keys = jax.random.split(rngs.params(), count)
        self.blocks = nnx.vmap(lambda key: GatedBlock(width, dtype, rngs=nnx.Rngs(key)))(keys)

    def __call__(
        self, x: Features, window: Window | None, given: Means | None
    ) -> tuple[Features, Means]:
        graph, weights = nnx.split(self.blocks)

        def block(x: Features, each: tuple) -> tuple[Features, Array]:
            return nnx.merge(graph, each[0])(x, window, each[1])

        # The gradient runs each block again, which is faster than storing what is inside it.
        return jax.lax.scan(jax.checkpoint(block, prevent_cse=False), x, (weights, given))

    def unstack(self) -> nnx.List:
        """A copy of each block by itself, on the host."""
        stacked = jax.device_get(self.blocks)
        indices = range(stacked.beta.shape[0])
        return nnx.List([jax.tree.map(itemgetter(index), stacked) for index in indices])


class NAFNet(nnx.Module):
    """Maps images in [0, 1], of any size, to unclipped images. The defaults are for SIDD.

    Args:
        width: The number of features at full resolution, doubled at each level.
        encoders: The number of blocks at each level on the way down.
        middle: The number of blocks at the lowest level.
        decoders: The number of blocks at each level on the way up.
        dtype: What the inner layers compute in. Weights, residual sums, normalisation, pooling
            and the first and last layers are always float32.
    """

    def __init__(
        self,
        width: int = 32,
        encoders: Sequence[int] = (2, 2, 4, 8),
        middle: int = 12,
        decoders: Sequence[int] = (2, 2, 2, 2),
        *,
        dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        widths = [width << level for level in range(len(encoders))]
        self.levels = (*range(len(encoders)), *range(len(encoders), -1, -1))
        self.multiple = 2 ** len(encoders)
        counts = zip((*encoders, middle, *decoders), self.levels, strict=True)
        self.intro = _conv(3, width, 3, 1, jnp.float32, rngs)
        self.stages = nnx.List([Stage(n, width << level, dtype, rngs=rngs) for n, level in counts])
        self.downs = nnx.List([_conv(c, 2 * c, 2, 2, dtype, rngs) for c in widths])
        self.ups = nnx.List([_linear(2 * c, 4 * c, dtype, rngs, bias=False) for c in widths[::-1]])
        self.ending = _conv(width, 3, 3, 1, jnp.float32, rngs)

    def __call__(self, images: Float[Array, "b h w 3"]) -> Float[Array, "b h w 3"]:
        _, height, width, _ = images.shape
        # Written so that JAX can tell that a symbolic side becomes a multiple, as export needs.
        ends = [(0, -(-side // self.multiple) * self.multiple - side) for side in (height, width)]
        padding = (0, 0), *ends, (0, 0)
        return self.restore(jnp.pad(images, padding))[0][:, :height, :width]

    def restore(
        self,
        tiles: Float[Array, "b h w 3"],
        window: Window | None = None,
        given: Sequence[Means] | None = None,
    ) -> tuple[Float[Array, "b h w 3"], list[Means]]:
        """Restores tiles whose sides are multiples of `self.multiple` and are 0 outside the photo.

        Also returns the means that each stage pooled. Attention uses those, unless it is `given`
        the means of a larger photo.
        """
        x, depth, means = self.intro(tiles), len(self.downs), []
        skips: list[Features] = []
        for i, (stage, level) in enumerate(zip(self.stages, self.levels, strict=True)):
            if i > depth:
                x = pixel_shuffle(self.ups[i - depth - 1](x)) + skips.pop()
            x, pooled = stage(x, window and window.at(level), given[i] if given else None)
            means.append(pooled)
            if i < depth:
                skips.append(x)
                x = self.downs[i](x).astype(jnp.float32)
        return tiles + self.ending(x * window.inside if window else x), means

    def restore_tiles(
        self,
        photo: Shaped[np.ndarray, "h w 3"],
        result: Shaped[np.ndarray, "h w 3"],
        tile: int,
        margin: int,
        **_: None,
    ) -> None:
        """Writes the clipped output for `photo` into `result`, in bounded memory."""
        restore_in_two_passes(self, photo, result, tile, margin)

    def load_makers_tensors(self, tensors: Mapping[str, np.ndarray], context: str) -> None:
        """Takes the weights of a file that megvii-research/NAFNet wrote."""
        makers = nnx.Dict(intro=self.intro, ending=self.ending, downs=self.downs, ups=self.ups)
        blocks = [stage.unstack() for stage in self.stages]
        depth = len(self.downs)
        makers["encoders"], makers["middle_blks"] = nnx.List(blocks[:depth]), blocks[depth]
        makers["decoders"] = nnx.List(blocks[depth + 1 :])
        squeezed = {name: _without_unit_axes(tensor) for name, tensor in tensors.items()}
        load_tensors(makers, squeezed, _RENAMES, context)
        for stage, loaded in zip(self.stages, blocks, strict=True):
            stage.blocks = jax.tree.map(lambda *leaves: np.stack(leaves), *loaded)


def _without_unit_axes(tensor: np.ndarray) -> np.ndarray:
    """A 1×1 convolution as a matrix, and a scale of the shape (1, c, 1, 1) as a vector."""
    return tensor.squeeze() if tensor.shape[2:] == (1, 1) else tensor


def pixel_shuffle(x: Float[Array, "b h w 4*c"]) -> Float[Array, "b 2*h 2*w c"]:
    """Sends channel 4k + 2dy + dx of a pixel to channel k at the offset (dy, dx)."""
    b, h, w, _ = x.shape
    return x.reshape(b, h, w, -1, 2, 2).transpose(0, 1, 4, 2, 5, 3).reshape(b, 2 * h, 2 * w, -1)


def _uniform(fan_in: int) -> nnx.Initializer:
    """PyTorch's default for weights and biases."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(
        key, shape, dtype, -bound, bound
    )


def _linear(a: int, b: int, dtype: DTypeLike, rngs: nnx.Rngs, bias: bool = True) -> nnx.Linear:
    init = _uniform(a)
    return nnx.Linear(a, b, use_bias=bias, dtype=dtype, kernel_init=init, bias_init=init, rngs=rngs)


def _conv(a: int, b: int, side: int, stride: int, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.Conv:
    init = _uniform(a * side**2)
    return nnx.Conv(
        a, b, (side, side), stride, dtype=dtype, kernel_init=init, bias_init=init, rngs=rngs
    )
