"""The losses of JPEG compression (ITU-T T.81), without its file: 4:2:0 colour and rounded DCTs."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cardie_jax.imaging.color import LUMA
from cardie_jax.imaging.devices import full_precision

_LUMA_STEPS = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_CHROMA_STEPS = np.pad(
    [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]],
    (0, 4),
    constant_values=99,
)
"""The standard's Tables K.1 and K.2, which libjpeg uses at quality 50."""
_DCT = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8).astype(np.float32)
_DCT /= np.linalg.norm(_DCT, axis=1, keepdims=True)


def compress(planes: Float[Array, "3 h w"], quality: int) -> Float[Array, "3 h w"]:
    """RGB planes on 0–255 as they return from a JPEG file of a `quality` from 50 to 100."""
    _, height, width = planes.shape
    red, green, blue = jnp.pad(planes, ((0, 0), (0, -height % 16), (0, -width % 16)), "edge")
    luma = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
    blue, red = (
        span * _double(_round_blocks(_halve((plane - luma) / span), _CHROMA_STEPS, quality))
        for plane, span in ((blue, 2 - 2 * LUMA[2]), (red, 2 - 2 * LUMA[0]))
    )
    luma = _round_blocks(luma - 128, _LUMA_STEPS, quality) + 128
    green = -(LUMA[0] * red + LUMA[2] * blue) / LUMA[1]
    return jnp.round(luma + jnp.stack([red, green, blue]))[:, :height, :width].clip(0, 255)


@full_precision
def _round_blocks(plane: Float[Array, "h w"], table: np.ndarray, quality: int) -> Array:
    """Rounds the DCT of each 8×8 block to the steps that libjpeg derives from `table`."""
    steps = np.maximum((table * (200 - 2 * quality) + 50) // 100, 1).ravel().astype(np.float32)
    basis, (height, width) = np.kron(_DCT, _DCT), plane.shape
    blocks = plane.reshape(height // 8, 8, width // 8, 8).swapaxes(1, 2)
    rounded = (jnp.round(blocks.reshape(-1, 64) @ basis.T / steps) * steps) @ basis
    return jnp.round(rounded).reshape(blocks.shape).swapaxes(1, 2).reshape(height, width)


def _halve(plane: Float[Array, "h w"]) -> Array:
    rows = plane[::2] + plane[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) / 4


def _double(plane: Float[Array, "h w"]) -> Array:
    """Bilinear enlargement, as libjpeg's decoder does it."""
    for _ in range(2):
        padded = jnp.pad(plane, ((1, 1), (0, 0)), "edge")
        rows = [0.75 * plane + 0.25 * beside for beside in (padded[:-2], padded[2:])]
        plane = jnp.stack(rows, axis=1).reshape(-1, plane.shape[1]).T
    return plane
