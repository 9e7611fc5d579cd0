"""The first convolution of a network, which halves a photo of three channels."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cardie_jax.imaging.devices import on_cpu


def halving_conv(
    x: Float[Array, "batch h w c"],
    kernel: Float[Array, "side side c outputs"],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    **options: Any,
) -> Float[Array, "batch h/2 w/2 outputs"]:
    """`lax.conv_general_dilated` for a stride of 2, as a stride of 1 over blocks of 2×2 pixels.

    With few channels on both sides, a CPU computes that and its gradient up to ten times faster.
    """
    if not on_cpu() or x.shape[1] % 2 or x.shape[2] % 2:
        return jax.lax.conv_general_dilated(x, kernel, strides, padding, **options)
    x = jnp.pad(x, ((0, 0), *padding, (0, 0)))
    kernel = jnp.pad(kernel, [(0, len(kernel) % 2)] * 2 + [(0, 0)] * 2)
    (batch, height, width, channels), side = x.shape, len(kernel) // 2
    blocks = x.reshape(batch, height // 2, 2, width // 2, 2 * channels).swapaxes(2, 3)
    kernel = kernel.reshape(side, 2, side, 2 * channels, -1).swapaxes(1, 2)
    return jax.lax.conv_general_dilated(
        jax.lax.collapse(blocks, 3, 5), jax.lax.collapse(kernel, 2, 4), (1, 1), "VALID", **options
    )
