"""Contrast-limited adaptive histogram equalisation."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cardie_jax.errors import require
from cardie_jax.imaging.color import Images, Mask, from_float, look_up, to_float
from cardie_jax.imaging.devices import extent, per_image
from cardie_jax.imaging.operators.histograms import histogram, hsv_value


def clahe(
    images: Images, clip_limit: float = 2.0, tiles: int = 8, *, mask: Mask | None = None
) -> Images:
    """Contrast-limited adaptive equalisation of V (Zuiderveld, 1994), by OpenCV's conventions.

    Args:
        images: sRGB images. Deeper pixels than uint8 interpolate between the 256 levels counted.
        clip_limit: The cap on a tile's histogram, as a multiple of a flat one's height.
        tiles: How many tiles lie along each side.
        mask: True on each image's rectangle of real pixels.
    """
    require(clip_limit > 0, f"clip_limit={clip_limit} is out of range: use a number above 0.")
    require(tiles in range(1, 65), f"tiles={tiles} is out of range: use a whole number, 1 to 64.")
    return per_image(_clahe, images, mask, min(clip_limit, 256), tiles=int(tiles))


def _clahe(image: Array, mask: Array | None, clip_limit: Array, tiles: int) -> Array:
    value = to_float(hsv_value(image)).clip(0, 1)
    extents = [extent(image, mask, axis) for axis in (0, 1)]
    uneven = (extents[0][1] % tiles > 0) | (extents[1][1] % tiles > 0)
    axes = [(start, length, length // tiles + uneven) for start, length in extents]
    curves = _limited_curves(
        _tile_histograms(from_float(value, jnp.uint8), axes, tiles), clip_limit
    )
    target = _blend_tiles(curves, value * 255, axes, image.dtype != jnp.uint8) / 255
    value, target = value[..., None], target[..., None]
    return from_float(
        jnp.where(value > 0, to_float(image).clip(0, 1) / value, 1) * target, image.dtype
    )


def _tile_histograms(
    levels: Int[Array, "h w"], axes: list[tuple[Any, Any, Any]], tiles: int
) -> Int[Array, "tiles tiles 256"]:
    """Counts the picture, mirrored past its far edges to fill whole tiles."""
    tile_of = []
    for axis, (start, length, tile_size) in enumerate(axes):
        position = jnp.arange(levels.shape[axis] + tiles)
        mirrored = length - 1 - abs(position % jnp.maximum(2 * length - 2, 1) - (length - 1))
        levels = jnp.take(levels, start + mirrored, axis, mode="clip")
        tile_of.append(jnp.minimum(position // tile_size, tiles))
    bins = (tile_of[0][:, None] * (tiles + 1) + tile_of[1]) * 256 + levels
    counts = histogram(bins, (tiles + 1) ** 2 * 256, None)
    return counts.reshape(tiles + 1, tiles + 1, 256)[:-1, :-1]


def _limited_curves(counts: Int[Array, "*tile 256"], limit: Array) -> Float[Array, "*tile 256"]:
    """Caps each histogram, spreads the excess evenly over it, and accumulates."""
    area = counts.sum(-1, keepdims=True)
    capped = jnp.minimum(counts, jnp.maximum((limit * (area / 256)).astype(jnp.int32), 1))
    share, rest = jnp.divmod(area - capped.sum(-1, keepdims=True), 256)
    turn, offset = jnp.divmod(jnp.arange(256), 256 // jnp.maximum(rest, 1))
    spread = capped + share + ((offset == 0) & (turn < rest))
    return jnp.round(jnp.cumsum(spread, -1) * (255 / area))


def _blend_tiles(
    curves: Float[Array, "tiles tiles 256"],
    levels: Float[Array, "h w"],
    axes: list[tuple[Any, Any, Any]],
    between_levels: bool,
) -> Float[Array, "h w"]:
    """Each pixel's level through the curves of the four nearest tiles."""
    tiles = len(curves)
    row, column = (
        (jnp.arange(size) - start) / tile_size - 0.5
        for size, (start, _, tile_size) in zip(levels.shape, axes, strict=True)
    )
    (top, down), (left, right) = _locate(row[:, None], tiles), _locate(column, tiles)
    # The four curves around each cell share a word, so that a pixel looks up once.
    padded = jnp.pad(curves.astype(jnp.uint32), ((0, 1), (0, 1), (0, 0)))
    words = padded[:-1, :-1] | padded[:-1, 1:] << 8 | padded[1:, :-1] << 16 | padded[1:, 1:] << 24

    def blend(level: Array) -> Array:
        word = look_up(words.ravel(), (top * tiles + left) * 256 + level)
        a, b, c, d = ((word >> shift & 255).astype(jnp.int32) for shift in (0, 8, 16, 24))
        upper, lower = a + (b - a) * right, c + (d - c) * right
        return upper + (lower - upper) * down

    if not between_levels:
        return blend(jnp.round(levels).astype(jnp.int32))
    low, fraction = _locate(levels, 256)
    return blend(low) * (1 - fraction) + blend(jnp.minimum(low + 1, 255)) * fraction


def _locate(position: Array, size: int) -> tuple[Array, Array]:
    """The index at or before `position`, and how far past it that lies."""
    position = jnp.clip(position, 0, size - 1)
    low = position.astype(jnp.int32)
    return low, position - low
