import itertools

import jax
import numpy as np
import pytest

from cardie_jax.models.restoration.bilateral import (
    cut_axis,
    from_blocks,
    slice_and_apply,
    to_blocks,
)


def transform(grid, guide, images, length=4):
    rows, columns = (cut_axis(guide.shape[i], grid.shape[i], length) for i in (1, 2))
    guide, images = to_blocks(guide[..., None], rows, columns), to_blocks(images, rows, columns)
    blocks = slice_and_apply(grid, guide[..., 0, :], images, rows, columns)
    return from_blocks(blocks, rows, columns)


def plain_loop(grid, guide, images):
    result = np.zeros(images.shape)
    cells = np.array(grid.shape[1:4])
    for b, y, x in np.ndindex(guide.shape):
        at = cells * [(y + 0.5) / guide.shape[1], (x + 0.5) / guide.shape[2], guide[b, y, x]] - 0.5
        for step in itertools.product((0, 1), repeat=3):
            corner = np.floor(at).astype(int) + step
            dy, dx, dz = at - corner
            weight = (1 - abs(dy)) * (1 - abs(dx)) * max(1 - np.sqrt(dz**2 + 1e-8), 0)
            affine = grid[b, *np.clip(corner, 0, cells - 1)]
            result[b, y, x] += weight * (affine @ [*images[b, y, x], 1])
    return result


def arguments(rng, height, width):
    grid = rng.normal(size=(2, 3, 4, 8, 3, 4))
    return grid, rng.random((2, height, width)), rng.random((2, height, width, 3))


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (24, 32), (29, 13)])
def test_slice_matches_a_plain_loop(rng, size):
    grid, guide, images = arguments(rng, *size)
    guide[0, 0, 0], guide[1, 0, 0] = 0, 1
    result = jax.jit(transform)(grid, guide, images)
    np.testing.assert_allclose(result, plain_loop(grid, guide, images), atol=1e-5)


def test_gradients_match_differences_of_the_plain_loop(rng):
    args = arguments(rng, 7, 10)
    cotangent = rng.normal(size=args[2].shape)
    gradients = jax.jit(jax.grad(lambda args: (transform(*args) * cotangent).sum()))(args)
    for i, gradient in enumerate(gradients):
        step = 1e-7 * rng.normal(size=gradient.shape)
        up, down = (plain_loop(*args[:i], args[i] + s, *args[i + 1 :]) for s in (step, -step))
        expected = ((up - down) * cotangent).sum() / 2
        np.testing.assert_allclose((np.asarray(gradient) * step).sum(), expected, rtol=1e-3)
