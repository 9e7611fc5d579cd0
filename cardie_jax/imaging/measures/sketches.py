"""Small grey views of photos, with landmarks by which another view of the scene can be found.

A landmark is a blob or saddle at one of four scales, described by the 6×6 patch around it. Each
patch is turned and mirrored into a standard pose, so a turned or mirrored photo has the same
patches. Straight edges, such as horizons and margins, make no landmarks.

This runs in NumPy, so that an audit on a CPU and a training on a GPU find the same scenes.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Int8, Shaped, UInt8, UInt16, UInt64

from cardie_jax.imaging.sampling import GRID, centres

VIEW = 64
SIDES = (64, 54, 45, 38)
"""The side of the view at each scale: a quarter of an octave apart."""
_COUNTS = (15, 13, 11, 9)
"""The number of landmarks at each scale."""
SCALES = np.repeat(np.arange(len(SIDES)), _COUNTS)
"""Each landmark's index in `SIDES`."""
POSES = np.array(
    [
        np.diag(signs)[:: 1 - 2 * swapped]
        for swapped in (0, 1)
        for signs in itertools.product((1, -1), repeat=2)
    ]
)
"""The eight turns and mirrorings, as matrices that act on (y, x)."""

_FINE, _COARSE = 1.1, 2.4
"""The deviations of the two Gaussians of `detail`, in pixels."""
_STEP = 1.8
"""The pixels between a patch's samples."""
_TAPS = np.arange(6, dtype=np.float32) - 2.5
_FAINT = 0.02
"""The least strength of a landmark."""
_EDGE = 4
"""No landmark lies within this many pixels of the view's edge."""
_ZONES = 3
"""Landmarks are spread over this many zones along each side, so that any half has some."""
_PLAIN, _BLACK = 3 * 257, 16 * 257
"""A margin varies by less than the first, and is brighter than the second, unlike a night sky."""


class Sketches(NamedTuple):
    """A row for each photo. Places are (y, x) from −0.5 to 0.5 of the height and width."""

    views: UInt8[np.ndarray, "n 64 64"]
    """The square root of luminance, stretched to a square and to the range of 8 bits."""
    stretches: Float[np.ndarray, " n"]
    """The square root of width over height."""
    digests: UInt64[np.ndarray, " n"]
    """Equal for equal pictures."""
    places: Float[np.ndarray, "n landmarks 2"]
    patches: Int8[np.ndarray, "n landmarks 36"]
    """Vectors of length 127; zero where a photo has too few landmarks."""
    poses: UInt8[np.ndarray, "n landmarks"]
    """The index in `POSES` that brought each patch into the standard pose."""

    def take(self, rows: np.ndarray | slice) -> Sketches:
        """The sketches of some of the photos."""
        return Sketches(*(field[rows] for field in self))

    @classmethod
    def concatenate(cls, parts: Sequence[Sketches]) -> Sketches:
        """The rows of all `parts`."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def sketch(levels: UInt16[np.ndarray, "n 128 128"], sizes: Int[np.ndarray, "n 2"]) -> Sketches:
    """Sketches photos, given the luminance of their grids and their heights and widths."""
    levels, sizes = levels.copy(), sizes.astype(float)
    ranges = np.ptp(np.stack([levels[:, 0], levels[:, :, 0]]), axis=2).min(axis=0)
    for row in np.flatnonzero((ranges < _PLAIN) & (levels[:, 0, 0] > _BLACK)):
        for axis in 0, 1:
            inner = _between_margins(levels[row].swapaxes(0, axis))
            levels[row] = levels[row].take(inner.start + centres(len(inner), GRID), axis)
            sizes[row, axis] *= len(inner) / GRID
    rows = levels[:, ::2].astype(np.float32) + levels[:, 1::2]
    light = np.sqrt(rows[..., ::2] + rows[..., 1::2])
    light -= light.min(axis=(1, 2), keepdims=True)
    views = (light * (255.5 / np.maximum(light.max(axis=(1, 2), keepdims=True), 1))).astype("u1")
    heights, widths = sizes.T
    stretches = np.sqrt(widths / heights).clip(0.5, 2).astype(np.float32)
    found = [
        _landmarks(detail(views, stretches, side), stretches, count)
        for side, count in zip(SIDES, _COUNTS, strict=True)
    ]
    places, patches = (np.concatenate(part, axis=1) for part in zip(*found, strict=True))
    return Sketches(views, stretches, digests(levels), places, *_standard_pose(patches))


def digests(images: Shaped[np.ndarray, "n *shape"]) -> UInt64[np.ndarray, " n"]:
    """A hash of each image: the sum of its 64-bit words times fixed random odd numbers."""
    words = np.ascontiguousarray(images).reshape(len(images), -1).view(np.uint64)
    return words @ _odd_numbers(words.shape[1])


@functools.cache
def _odd_numbers(count: int) -> UInt64[np.ndarray, " count"]:
    return np.random.PCG64(0).random_raw(count) | 1


def _between_margins(lines: UInt16[np.ndarray, "128 128"]) -> range:
    """The lines between two plain margins of one colour, less two in which the edge rings."""
    plain = np.abs(lines.astype(int) - lines[0, 0]).max(axis=1) < _PLAIN
    inner = range(plain.argmin() + 2, GRID - plain[::-1].argmin() - 2)
    return inner if plain[0] and plain[-1] and 16 < len(inner) < GRID - 4 else range(GRID)


def outlines(views: UInt8[np.ndarray, "n 64 64"]) -> tuple[Int8[np.ndarray, "n 1 36"], np.ndarray]:
    """Each whole view as one patch, with its pose. A resize to another shape leaves it as it is."""
    return _standard_pose(detail(views, np.ones(len(views)), 6, 0.4)[:, None])


def detail(
    views: UInt8[np.ndarray, "n 64 64"],
    stretches: Float[np.ndarray, " n"],
    side: int,
    width: Float[np.ndarray, " n"] | float = 1.0,
) -> Float[np.ndarray, "n side side"]:
    """A difference of Gaussians that are round in the photo itself, and `width` times the usual."""
    pixels, (matrices, transposed) = views.astype(np.float32), _gaussians(side)

    def blurred(sigma: float) -> np.ndarray:
        octaves = np.log2(sigma * width * np.stack([stretches, 1 / stretches]))
        down, across = np.rint(12 * (octaves + 2)).clip(0, 59).astype(int)
        return matrices[down] @ pixels @ transposed[across]

    return blurred(_FINE) - blurred(_COARSE)


@functools.cache
def _gaussians(
    side: int,
) -> tuple[Float[np.ndarray, "60 side 64"], Float[np.ndarray, "60 64 side"]]:
    """Matrices that blur and shrink an axis, for deviations from 1/4 to 8 of the new pixels."""
    gaps = (np.arange(VIEW) + 0.5) * side / VIEW - (np.arange(side)[:, None] + 0.5)
    sigmas = 2 ** (np.arange(60) / 12 - 2)[:, None, None]
    weights = np.exp(-0.5 * (gaps / sigmas) ** 2).round(6)  # Subnormal numbers are slow.
    matrices = (weights / weights.sum(axis=-1, keepdims=True)).astype(np.float32)
    return matrices, matrices.swapaxes(1, 2).copy()


def interpolate(
    images: Float[np.ndarray, "n side side"],
    y: Float[np.ndarray, "n *shape"],
    x: Float[np.ndarray, "n *shape"],
) -> Float[np.ndarray, "n *shape"]:
    """Each image's bilinear values at some places; beyond its edge, the nearest ones."""
    side, flat = images.shape[-1], images.ravel()
    y, x = ((at * side + (side - 1) / 2).clip(0, side - 1.001) for at in (y, x))
    top, left = np.floor(y), np.floor(x)
    starts = np.arange(len(images)).reshape(-1, *[1] * (y.ndim - 1)) * side**2
    corner = (top * side + left).astype(np.intp) + starts
    a, b, c, d = (flat[step:].take(corner, mode="clip") for step in (0, 1, side, side + 1))
    upper, lower = a + (b - a) * (x - left), c + (d - c) * (x - left)
    return upper + (lower - upper) * (y - top)


def _landmarks(
    details: Float[np.ndarray, "n side side"], stretches: Float[np.ndarray, " n"], count: int
) -> tuple[Float[np.ndarray, "n count 2"], Float[np.ndarray, "n count 6 6"]]:
    """The places and patches of the strongest peaks of the Hessian's determinant."""
    side = details.shape[-1]
    filled, places = _strongest_peaks(_blobness(details), count)
    steps = _STEP / side * _TAPS * stretches[:, None, None]
    y = places[..., 0, None] + steps
    x = places[..., 1, None] + steps / stretches[:, None, None] ** 2
    return places, interpolate(details, y[..., None], x[..., None, :]) * filled[..., None, None]


def _blobness(details: Float[np.ndarray, "n side side"]) -> Float[np.ndarray, "n side side"]:
    """|Dyy·Dxx − Dxy²|, which is 0 along a straight edge. It is meaningless at the view's edge."""
    side = details.shape[-1]
    reach, flat = 2 * side + 2, details.ravel()

    def at(down: int, across: int) -> np.ndarray:  # Flat shifts keep NumPy's inner loops long.
        start = reach + down * side + across
        return flat[start : start + len(flat) - 2 * reach]

    twice = 2 * at(0, 0)
    mixed = (at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)) / 4
    determinant = (at(1, 0) + at(-1, 0) - twice) * (at(0, 1) + at(0, -1) - twice) - mixed**2
    return np.pad(np.abs(determinant), reach).reshape(details.shape)


def _strongest_peaks(
    strength: Float[np.ndarray, "n side side"], count: int
) -> tuple[Bool[np.ndarray, "n count"], Float[np.ndarray, "n count 2"]]:
    """Which of `count` slots hold a local maximum, and its place to a fraction of a pixel."""
    side, flat = strength.shape[-1], strength.ravel()
    around = flat
    for step in 1, side:
        sides = np.maximum(around[: -2 * step], around[2 * step :])
        around = np.maximum(sides, around[step:-step])
    at = np.flatnonzero(flat[side + 1 : -side - 1] >= np.maximum(around, _FAINT)) + side + 1
    image, *pixel = np.unravel_index(at, strength.shape)
    inner = np.abs(np.array(pixel) - (side - 1) / 2).max(axis=0) < side / 2 - _EDGE
    at, image = at[inner], image[inner]
    y, x = (along[inner] * _ZONES // side for along in pixel)
    zone = (image * _ZONES + y) * _ZONES + x
    merit = flat[at] / np.sqrt(np.bincount(zone, flat[at])[zone])
    order = np.argsort(image + 1 / (2 + merit))  # By image, best first.
    rank = np.arange(len(at)) - np.searchsorted(image, image)
    kept = rank < count
    at, slot = at[order][kept], (image[kept], rank[kept])
    before, after = (flat[at[:, None] + sign * np.array([side, 1])] for sign in (-1, 1))
    offset = (after - before) / (4 * flat[at, None] - 2 * (before + after) + 1e-9)
    filled, places = np.zeros((len(strength), count), bool), np.zeros((len(strength), count, 2))
    filled[slot] = True
    places[slot] = (np.column_stack(divmod(at % side**2, side)) + offset + 0.5) / side - 0.5
    return filled, places.astype(np.float32)


def _standard_pose(
    patches: Float[np.ndarray, "n k 6 6"],
) -> tuple[Int8[np.ndarray, "n k 36"], UInt8[np.ndarray, "n k"]]:
    """Turns each patch so that its first moment has y ≥ x ≥ 0, and scales it to length 127."""
    flat = patches.reshape(*patches.shape[:2], 36)
    grid, sources = _patch_grid()
    y, x = np.moveaxis(flat @ grid, -1, 0)
    poses = 4 * (np.abs(x) > np.abs(y)) + 2 * (y < 0) + (x < 0)
    posed = np.take_along_axis(flat, sources[poses], axis=-1)
    lengths = np.sqrt(np.einsum("nkd,nkd->nk", posed, posed))[..., None]
    return np.rint(posed * (127 / np.maximum(lengths, 1e-6))).astype(np.int8), poses.astype("u1")


@functools.cache
def _patch_grid() -> tuple[Float[np.ndarray, "36 2"], Int[np.ndarray, "8 36"]]:
    """The (y, x) of a patch's samples and, for each pose, the sample that moves to each of them."""
    grid = np.array(list(itertools.product(_TAPS, repeat=2)))
    return grid, ((grid @ POSES + 2.5) @ [6, 1]).astype(np.intp)
