"""Contrast-limited adaptive histogram equalisation."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from cardie_jax.errors import require
from cardie_jax.imaging.color import AnyArray, Images, Mask, from_float, look_up, to_float
from cardie_jax.imaging.devices import unfused
from cardie_jax.imaging.operators.histograms import histogram, hsv_value
from cardie_jax.imaging.operators.patches import Enhancer, Patch, Patches


def clahe(
    images: Images, clip_limit: float = 2.0, tiles: int = 8, *, mask: Mask | None = None
) -> Images:
    """Contrast-limited adaptive equalisation of V (Zuiderveld, 1994), by OpenCV's conventions.

    Each tile's histogram of V = max(R, G, B) is capped, and its cumulative sum is the tile's
    curve T. A pixel is scaled so that its V becomes Σ w·T(V) over the four nearest tiles, with
    bilinear weights w. Deeper pixels than uint8 interpolate between the 256 levels counted.

    Args:
        images: sRGB, of shape (..., height, width, 3): uint8, uint16, or float in [0, 1].
        clip_limit: The cap on a tile's histogram, as a multiple of a flat histogram's height.
        tiles: How many tiles lie along each side of the picture.
        mask: Of shape (..., height, width). Pixels where it is False are neither counted nor
            changed.

    Returns:
        Images of the same shape and dtype.

    Example:
        >>> greys = jnp.uint8([[10, 11, 12, 90]])[..., None].repeat(3, -1)
        >>> clahe(greys, tiles=1)[..., 0].tolist()
        [[64, 128, 191, 255]]
    """
    require(clip_limit > 0, f"clip_limit={clip_limit} is out of range: use a number above 0.")
    require(tiles in range(1, 65), f"tiles={tiles} is out of range: use a whole number, 1 to 64.")
    return Clahe(min(clip_limit, 256), int(tiles))(images, mask)


class _Axis(NamedTuple):
    """Where the picture lies along one axis of the photo, and the side of a tile."""

    start: Any
    length: Any
    tile_size: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Clahe(Enhancer):
    """`clahe`. Its decision is the curve of each tile."""

    clip_limit: float = 2.0
    tiles: int = dataclasses.field(default=8, metadata={"static": True})
    pointwise = False

    def decide(self, photo: Patches) -> Float[Array, "tiles tiles 256"]:
        counts = photo.total(_tile_histograms, self, self._axes(photo))
        return _limited_curves(counts, self.clip_limit)

    def render(self, decision: Array, photo: Patches) -> Shaped[AnyArray, "h w 3"]:
        return photo.map(_equalize_locally, _pack_curves(decision), self._axes(photo))

    def _axes(self, photo: Patches) -> list[_Axis]:
        extents = [photo.extent(axis) for axis in (0, 1)]
        uneven = (extents[0][1] % self.tiles > 0) | (extents[1][1] % self.tiles > 0)
        return [_Axis(start, length, length // self.tiles + uneven) for start, length in extents]


def _tile_histograms(
    patch: Patch, clahe: Clahe, axes: list[_Axis]
) -> Int[Array, "tiles tiles 256"]:
    """Counts V in each tile. The picture is mirrored past its far edges to fill whole tiles."""
    tiles, height, width = clahe.tiles, *patch.pixels.shape[:2]
    levels, (ys, rows), (xs, columns) = unfused(
        lambda: (
            from_float(to_float(hsv_value(patch.pixels)), jnp.uint8),
            _mirror(axes[0], patch.origin[0], height, tiles),
            _mirror(axes[1], patch.origin[1], width, tiles),
        )
    )

    def extend(plane: Array) -> Array:
        return plane.take(ys, 0, mode="clip").take(xs, 1, mode="clip")

    bins = (rows[:, None] * (tiles + 1) + columns) * 256 + extend(levels)
    counted = None if patch.counted is None else extend(patch.counted)
    counts = histogram(bins, (tiles + 1) ** 2 * 256, counted)
    return counts.reshape(tiles + 1, tiles + 1, 256)[:-1, :-1]


def _mirror(axis: _Axis, origin: Any, size: int, tiles: int) -> tuple[Array, Array]:
    """For the positions in a patch and just after it: the pixel shown there, and the tile.

    A position whose pixel belongs to another patch gets the tile `tiles`, which is discarded.
    """
    offset, last = origin - axis.start, axis.length - 1
    position = offset + jnp.arange(size + 2 * tiles)
    source = last - abs(position % jnp.maximum(2 * last, 1) - last) - offset
    here = (position >= 0) & (source >= 0) & (source < size)
    return source, jnp.where(here, jnp.minimum(position // axis.tile_size, tiles), tiles)


@jax.jit
def _limited_curves(
    counts: Int[Array, "tiles tiles 256"], limit: float
) -> Float[Array, "tiles tiles 256"]:
    """Caps each histogram, spreads the excess evenly over it, and accumulates.

    A tile that holds none of the picture takes the histogram of the whole picture.
    """
    counts = jnp.where(counts.any(-1, keepdims=True), counts, counts.sum((0, 1)))
    area = jnp.maximum(counts.sum(-1, keepdims=True), 1)
    capped = jnp.minimum(counts, jnp.maximum((limit * (area / 256)).astype(jnp.int32), 1))
    share, rest = jnp.divmod(area - capped.sum(-1, keepdims=True), 256)
    turn, offset = jnp.divmod(jnp.arange(256), 256 // jnp.maximum(rest, 1))
    spread = capped + share + ((offset == 0) & (turn < rest))
    return jnp.round(jnp.cumsum(spread, -1) * (255 / area))


@jax.jit
def _pack_curves(curves: Float[Array, "tiles tiles 256"]) -> Int[Array, "tiles tiles 256"]:
    """The four curves around each cell share a word, so that a pixel looks up once."""
    padded = jnp.pad(jnp.round(curves).astype(jnp.int32), ((0, 1), (0, 1), (0, 0)))
    return padded[:-1, :-1] | padded[:-1, 1:] << 8 | padded[1:, :-1] << 16 | padded[1:, 1:] << 24


def _equalize_locally(
    patch: Patch, words: Int[Array, "tiles tiles 256"], axes: list[_Axis]
) -> Shaped[Array, "h w 3"]:
    image, tiles = patch.pixels, len(words)
    row, column = (
        (jnp.arange(size) + origin - axis.start) / axis.tile_size - 0.5
        for size, origin, axis in zip(image.shape[:2], patch.origin, axes, strict=True)
    )
    (top, down), (left, right) = unfused(
        lambda: (_locate(row[:, None], tiles), _locate(column, tiles))
    )

    def blend(level: Array) -> Array:
        word = look_up(words.ravel(), unfused(lambda: (top * tiles + left) * 256 + level))
        a, b, c, d = (word >> shift & 255 for shift in (0, 8, 16, 24))
        upper, lower = a + (b - a) * right, c + (d - c) * right
        return (upper + (lower - upper) * down) / 255

    levels = hsv_value(image)
    value = to_float(levels).clip(0, 1)
    if image.dtype == jnp.uint8:
        target = blend(levels.astype(jnp.int32))
    else:
        low, fraction = _locate(value * 255, 256)
        target = blend(low) * (1 - fraction) + blend(jnp.minimum(low + 1, 255)) * fraction
    # A black pixel has no hue to keep, and becomes grey. It is marked by a negative gain, so
    # that one plane holds all that the loop over channels needs.
    gain = (target / jnp.where(value > 0, value, -1))[..., None]
    return from_float(jnp.maximum(to_float(image).clip(0, 1) * gain, -gain), image.dtype)


def _locate(position: Array, size: int) -> tuple[Array, Array]:
    """The index at or before `position`, and how far past it that lies."""
    position = jnp.clip(position, 0, size - 1)
    low = position.astype(jnp.int32)
    return low, position - low
