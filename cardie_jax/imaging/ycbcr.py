"""Between RGB and the planes of video, by the equations of ITU-T H.273.

Y′ = k_r R + (1 − k_r − k_b) G + k_b B, C_b = (B − Y′) / (2 − 2k_b), C_r = (R − Y′) / (2 − 2k_r).
Colour samples are repeated on the way to RGB and averaged on the way back, so unchanged pixels
give the same planes again. FFmpeg's own conversion is a level too dark in its fast form, and
takes about twice as long as this one in its exact form.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped

from cardie_jax.imaging.color import AnyArray, white

LUMA_WEIGHTS = {
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    6: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
"""k_r and k_b by H.273's code point: 1 is BT.709, 5 and 6 are BT.601, and 9 is BT.2020."""


class Coding(NamedTuple):
    """How a video stores its colours."""

    matrix: int
    """A key of `LUMA_WEIGHTS`."""
    full_range: bool
    depth: int
    block: tuple[int, int]
    """The rows and columns of pixels that share one colour sample."""

    @property
    def dtype(self) -> type:
        """The type of the planes, and of the RGB pixels."""
        return np.uint8 if self.depth <= 8 else np.uint16

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the offsets that take RGB levels to stored values."""
        red, blue = LUMA_WEIGHTS[self.matrix]
        luma, step = np.array([red, 1 - red - blue, blue]), 2 ** (self.depth - 8)
        rows = [luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)]
        spans = [2**self.depth - 1] * 3 if self.full_range else [219 * step, *[224 * step] * 2]
        offsets = np.array([0 if self.full_range else 16, 128, 128]) * step
        return np.diag(spans) @ rows / white(self.dtype), offsets


@functools.partial(jax.jit, static_argnums=(1, 2))
def planes_to_rgb(
    planes: list[Shaped[AnyArray, "rows columns"]], coding: Coding, size: tuple[int, int]
) -> Shaped[Array, "h w 3"]:
    """RGB of the height and width `size` from Y′, C_b and C_r, whose rows may be padded.

    >>> planes = [np.full((1, 1), value, np.uint8) for value in (235, 128, 128)]
    >>> planes_to_rgb(planes, Coding(1, False, 8, (1, 1)), (1, 1)).tolist()
    [[[255, 255, 255]]]
    """
    (height, width), (down, across) = size, coding.block
    rows, columns = -(-height // down), -(-width // across)
    matrix, offsets = coding.affine()
    inverse = np.linalg.inv(matrix).astype(np.float32)
    luma = _whole_blocks(planes[0][:height, :width], coding.block)
    values = [luma, *(plane[:rows, None, :columns, None] for plane in planes[1:])]
    rgb = sum(
        (value.astype(jnp.float32) - offset)[..., None] * column
        for value, offset, column in zip(values, offsets.tolist(), inverse.T, strict=True)
    )
    levels = jnp.clip(rgb + 0.5, 0, white(coding.dtype)).astype(coding.dtype)
    return levels.reshape(rows * down, columns * across, 3)[:height, :width]


@functools.partial(jax.jit, static_argnums=1)
def rgb_to_planes(
    rgb: Shaped[AnyArray, "h w 3"], coding: Coding
) -> list[Shaped[Array, "rows columns"]]:
    """Y′, C_b and C_r from RGB of `coding.dtype`.

    >>> planes = rgb_to_planes(np.zeros((2, 2, 3), np.uint8), Coding(1, False, 8, (2, 2)))
    >>> [plane.tolist() for plane in planes]
    [[[16, 16], [16, 16]], [[128]], [[128]]]
    """
    channels = [rgb[..., channel].astype(jnp.float32) for channel in range(3)]
    means = [_block_means(channel, coding.block) for channel in channels]

    def plane(values: list, weights: np.ndarray, offset: float) -> Array:
        total = sum(w * value for w, value in zip(weights.tolist(), values, strict=True))
        return jnp.clip(total + (offset + 0.5), 0, 2**coding.depth - 1).astype(coding.dtype)

    matrix, offsets = coding.affine()
    return [plane(means if row else channels, matrix[row], offsets[row]) for row in range(3)]


def _whole_blocks(
    values: Shaped[AnyArray, "h w"], block: tuple[int, int]
) -> Shaped[Array, "rows down columns across"]:
    padding = [(0, -length % side) for length, side in zip(values.shape, block, strict=True)]
    padded = jnp.pad(values, padding, mode="edge")
    return padded.reshape(len(padded) // block[0], block[0], -1, block[1])


def _block_means(values: Shaped[AnyArray, "h w"], block: tuple[int, int]) -> Array:
    """Written as a sum of slices, which is several times faster than a reduction."""
    blocks = _whole_blocks(values, block)
    return jnp.asarray(sum(blocks[:, y, :, x] for y, x in np.ndindex(block))) / np.prod(block)
