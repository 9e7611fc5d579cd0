"""Enhancers that remap levels by their histogram: equalisation, CLAHE and auto-levels."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from cardie_jax.errors import require
from cardie_jax.imaging.color import Images, Mask, from_float, to_float, to_uint16, white
from cardie_jax.imaging.devices import map_batch, on_cpu
from cardie_jax.imaging.per_image import extent, per_batch, per_image

_BANDS = 64


def equalize(images: Images, *, mask: Mask | None = None) -> Images:
    """Flattens the histogram of V = max(R, G, B), and keeps hue and saturation.

    For uint8, V is exactly that of OpenCV's `equalizeHist`. Other dtypes are counted in 65,536
    levels. An image whose V is constant is left as it is.
    """
    return per_batch(_equalize, images, mask)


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


def auto_levels(images: Images, clip: float = 0.005, *, mask: Mask | None = None) -> Images:
    """Stretches levels linearly, so that the share `clip` of values falls off each end.

    The channels share one stretch, which keeps greys grey. A flat image is left as it is.
    """
    require(0 <= clip < 0.5, f"clip={clip} is out of range: use a share from 0 to below 0.5.")
    return per_image(_auto_levels, images, mask, clip)


def hsv_value(image: Shaped[Array, "*shape 3"]) -> Shaped[Array, "*shape"]:
    """V = max(R, G, B), which is several times faster written out than as a reduction."""
    return jnp.maximum(jnp.maximum(image[..., 0], image[..., 1]), image[..., 2])


def _levels(values: Array) -> Array:
    return values if values.dtype == jnp.uint8 else to_uint16(values)


def _count(indices: Array, bins: int, where: Array | None) -> Int[Array, " bins"]:
    if indices.dtype == jnp.uint8 and not on_cpu():
        # A GPU's threads queue for a counter that they share, so neighbouring rows get their own.
        band = (jnp.arange(len(indices)) % _BANDS).reshape(-1, *[1] * (indices.ndim - 1))
        return _count(band * bins + indices, _BANDS * bins, where).reshape(_BANDS, bins).sum(0)
    if indices.dtype == jnp.uint8 and where is None and indices.size % 2 == 0:
        # Counting neighbours in pairs halves the increments, which cannot be vectorised.
        pairs = jax.lax.bitcast_convert_type(indices.reshape(-1, 2), jnp.uint16)
        counts = _count(pairs, bins * bins, None).reshape(bins, bins)
        return counts.sum(0) + counts.sum(1)
    ones = 1 if where is None else jnp.broadcast_to(where, indices.shape).ravel().astype(jnp.int32)
    return jnp.zeros(bins, jnp.int32).at[indices.ravel()].add(ones, mode="promise_in_bounds")


def _look_up(table: Array, indices: Array) -> Array:
    return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _equalize(images: Array, masks: Array | None) -> Array:
    """Only the counting goes image by image: XLA spreads the rest over a CPU's cores."""
    pixels = _levels(images)
    values = hsv_value(pixels)
    gains = map_batch(_equalizing_gains, values, masks)
    if images.dtype == jnp.uint8:  # Looking up the result by V and channel value is faster still.
        tables = map_batch(_gain_table, gains)
        return jax.vmap(_look_up)(tables, values.astype(jnp.int32)[..., None] * 256 + pixels)
    return from_float(to_float(pixels) * jax.vmap(_look_up)(gains, values)[..., None], images.dtype)


def _equalizing_gains(value: Array, mask: Array | None) -> Float[Array, " levels"]:
    top = white(value.dtype)
    counts = _count(value, top + 1, mask)
    above = jnp.cumsum(counts) - counts[jnp.argmax(counts > 0)]
    target = jnp.round(above * (jnp.float32(top) / jnp.maximum(above[-1], 1)))
    return jnp.where(above[-1] > 0, target / jnp.maximum(jnp.arange(top + 1), 1), 1)


def _gain_table(gains: Float[Array, " 256"]) -> Shaped[Array, " 256*256"]:
    return from_float(jnp.outer(gains, jnp.arange(256) / 255), jnp.uint8).ravel()


def _auto_levels(image: Array, mask: Array | None, clip: Array) -> Array:
    pixels = _levels(image)
    top = white(pixels.dtype)
    below = jnp.cumsum(_count(pixels, top + 1, None if mask is None else mask[..., None]))
    cut = (clip * below[-1]).astype(jnp.int32)
    low, high = (below <= cut).sum(), (below < below[-1] - cut).sum()
    stretched = (pixels.astype(jnp.float32) - low) / jnp.maximum(high - low, 1)
    return jnp.where(high > low, from_float(stretched, image.dtype), image)


def _clahe(image: Array, mask: Array | None, clip_limit: Array, tiles: int) -> Array:
    pixels = jnp.clip(to_float(image), 0, 1)
    value = hsv_value(pixels)
    extents = [extent(image, mask, axis) for axis in (0, 1)]
    uneven = (extents[0][1] % tiles > 0) | (extents[1][1] % tiles > 0)
    axes = [(start, length, length // tiles + uneven) for start, length in extents]
    counts = _tile_histograms(jnp.round(value * 255).astype(jnp.int32), axes, tiles)
    curves = _limited_curves(counts, clip_limit)
    target = _blend_tiles(curves, value * 255, axes, image.dtype != jnp.uint8)[..., None] / 255
    value = value[..., None]
    return from_float(jnp.where(value > 0, pixels / value, 1) * target, image.dtype)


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
    counts = _count(bins, (tiles + 1) ** 2 * 256, None)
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
    steps = _neighbours(levels, 256) if between_levels else [(jnp.round(levels).astype(int), 1)]
    terms = [
        _look_up(curves.ravel(), (y * tiles + x) * 256 + level) * y_weight * x_weight * weight
        for y, y_weight in _neighbours(row[:, None], tiles)
        for x, x_weight in _neighbours(column, tiles)
        for level, weight in steps
    ]
    return sum(terms[1:], terms[0])


def _neighbours(position: Array, size: int) -> list[tuple[Array, Any]]:
    """The indices on either side of `position`, with their weights in linear interpolation."""
    position = jnp.clip(position, 0, size - 1)
    low = position.astype(jnp.int32)
    return [(low, 1 - (position - low)), (jnp.minimum(low + 1, size - 1), position - low)]
