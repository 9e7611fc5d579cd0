"""3×3 convolutions in a quarter or a half of the multiplications, for inference on a CPU.

This is Winograd's F(4, 3) (Lavin and Gray, 2016). Tiles of the input and the kernel are taken to a
basis in which convolution is a product. Small, deep maps are transformed along both axes, by matrix
products that also do the padding, tiling and cropping. On large maps that costs more than it saves,
so only their columns are transformed.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.models.recognition.layers import Features

_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)

_MIN_CHANNELS = 64
_CHANNELS_PER_SIDE = 3
"""A map with this many channels for each pixel of its side is transformed along both axes."""


class WinogradConv(nnx.Module):
    """Stands in for a trained 3×3 convolution, whose kernel it transforms once."""

    def __init__(self, direct: nnx.Conv) -> None:
        basis = _KERNEL.astype(np.float32)
        half = np.tensordot(basis, np.asarray(direct.kernel[...]), 1)
        # The coefficients run by column and then by row, as `_both_axes` leaves them.
        whole = np.tensordot(basis, half, (1, 1)).reshape(36, *half.shape[2:])
        self.half, self.whole = (nnx.Variable(jax.device_put(k)) for k in (half, whole))

    def __call__(self, x: Features) -> Features:
        if max(x.shape[1:3]) * _CHANNELS_PER_SIDE > x.shape[3]:
            return _one_axis(x, self.half[...])
        return _both_axes(x, self.whole[...])


def use_winograd(model: nnx.Module) -> None:
    """Replaces the convolutions of `model` that stand to gain. It can then no longer be trained."""
    for _, parent in list(nnx.iter_modules(model)):
        for name, child in list(nnx.iter_children(parent)):
            if type(child) is nnx.Conv and child.mask is None and _gains(child):
                setattr(parent, str(name), WinogradConv(child))


def _gains(conv: nnx.Conv) -> bool:
    plain = conv.strides == conv.padding == conv.kernel_dilation == conv.feature_group_count == 1
    deep = min(conv.in_features, conv.out_features) >= _MIN_CHANNELS
    return plain and deep and conv.kernel_size == (3, 3) and not conv.use_bias


def _one_axis(x: Features, kernel: Float[Array, "6 3 inputs outputs"]) -> Features:
    batch, height, width, _ = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1 + -height % 4), (0, 0), (0, 0)))
    tiles = _combine(_INPUT, [padded[:, row : row + height : 4] for row in range(6)])
    layout = "NHWC", "HWIO", "NHWC"
    products = [
        jax.lax.conv_general_dilated(tile, taps[None], (1, 1), "SAME", dimension_numbers=layout)
        for tile, taps in zip(tiles, kernel, strict=True)
    ]
    rows = jnp.stack(_combine(_OUTPUT, products), axis=2)
    return rows.reshape(batch, -1, width, kernel.shape[-1])[:, :height]


def _combine(matrix: np.ndarray, parts: Sequence[Array]) -> list[Array]:
    """`matrix @ parts`, without its zeros."""
    rows = ([w * part for w, part in zip(row, parts, strict=True) if w] for row in matrix.tolist())
    return [sum(terms[1:], terms[0]) for terms in rows]


def _both_axes(x: Features, kernel: Float[Array, "36 inputs outputs"]) -> Features:
    batch, height, width, inputs = x.shape
    (rows_in, rows_out), (columns_in, columns_out) = _transforms(height), _transforms(width)
    tiles = len(columns_in) // 6
    x = _times(columns_in, x.reshape(-1, width, inputs)).reshape(batch, height, 6, -1)
    x = _times(rows_in, x.swapaxes(0, 2).reshape(6, height, -1))
    y = x.reshape(36, -1, inputs) @ kernel
    y = _times(rows_out, y.reshape(6, len(rows_in), -1)).reshape(6, height, batch, -1)
    y = _times(columns_out, y.swapaxes(0, 2).reshape(batch * height, 6 * tiles, -1))
    return y.reshape(batch, height, width, -1)


def _times(matrix: np.ndarray, stack: Float[Array, "n k m"]) -> Float[Array, "n rows m"]:
    """`matrix @ stack`, in the form that XLA computes without transposing `stack`."""
    matrices = jnp.broadcast_to(matrix, (len(stack), *matrix.shape))
    return jax.lax.batch_matmul(matrices, stack)


def _transforms(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Matrices from an axis of `size` pixels to 6 coefficients × tiles, and back."""
    tiles = -(-size // 4)
    forward = np.zeros((6, tiles, 4 * tiles + 2), np.float32)
    back = np.zeros((4 * tiles, 6, tiles), np.float32)
    for tile in range(tiles):
        forward[:, tile, 4 * tile : 4 * tile + 6] = _INPUT
        back[4 * tile : 4 * tile + 4, :, tile] = _OUTPUT
    return forward[..., 1 : size + 1].reshape(-1, size), back[:size].reshape(size, -1)
