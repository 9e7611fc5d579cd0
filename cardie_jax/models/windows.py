"""Sliding windows as slices, on which a CPU is far quicker than on XLA's own windows."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def window_slices(
    x: Float[Array, "batch h w c"],
    size: Sequence[int],
    strides: Sequence[int],
    margins: Sequence[Any],
    *,
    fill: float,
) -> list[Float[Array, "batch y x c"]]:
    """For each place in a window, row by row, its values. The `margins` are padded with `fill`."""
    x = jnp.pad(x, ((0, 0), *margins, (0, 0)), constant_values=fill)
    rows, columns = (x.shape[1 + axis] - size[axis] + 1 for axis in (0, 1))
    return [
        x[:, i : i + rows : strides[0], j : j + columns : strides[1]] for i, j in np.ndindex(*size)
    ]
