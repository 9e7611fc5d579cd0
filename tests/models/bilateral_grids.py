"""The bilateral slice on whole images, and random arguments for it."""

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


def arguments(rng, height, width):
    grid = rng.normal(size=(2, 3, 4, 8, 3, 4))
    return grid, rng.random((2, height, width)), rng.random((2, height, width, 3))
