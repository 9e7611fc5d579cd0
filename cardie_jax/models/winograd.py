"""3×3 convolutions in a quarter of the multiplications, for inference on a CPU.

This is Winograd's F(4×4, 3×3) (Lavin and Gray, 2016). Tiles of the input and the kernel are taken
to a 6×6 basis in which convolution is a product. Every step here is a matrix product, which XLA
runs near the processor's peak, and which also does the padding, tiling and cropping.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.models.layers import Features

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

_MIN_CHANNELS = 128
_CHANNELS_PER_SIDE = 3
"""The transforms grow with a map's side and the saving with its channels: small, deep maps gain."""


class WinogradConv(nnx.Module):
    """Stands in for a trained 3×3 convolution, whose kernel it transforms once."""

    def __init__(self, direct: nnx.Conv) -> None:
        self.direct = direct
        # The coefficients run by column and then by row, as `_convolve` leaves them.
        kernel = np.tensordot(
            np.float32(np.kron(_KERNEL, _KERNEL)).reshape(36, 3, 3),
            np.swapaxes(direct.kernel[...], 0, 1),
        )
        self.kernel = nnx.Variable(jax.device_put(kernel))

    def __call__(self, x: Features) -> Features:
        if max(x.shape[1:3]) * _CHANNELS_PER_SIDE > x.shape[3]:
            return self.direct(x)
        return _convolve(x, self.kernel[...])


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


def _convolve(x: Features, kernel: Float[Array, "36 inputs outputs"]) -> Features:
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
