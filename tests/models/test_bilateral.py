import itertools

import jax
import numpy as np
import pytest

from tests.models.bilateral_grids import arguments, transform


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
