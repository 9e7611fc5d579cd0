"""Finds the picture in an image: the part that is neither black bars nor transparent.

A night sky can be as black as a bar. The two differ in how they end: a bar ends in a straight
edge along which most pixels brighten at once, and a sky ends at its first lamp or star.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Shaped

from cardie_jax.imaging.color import white

type Box = tuple[slice, slice]
"""The rows and the columns of a rectangle."""
type PictureMask = Bool[np.ndarray, "h w"] | None
"""True on the picture, and False on bars and transparent pixels. None marks every pixel."""

_BLACK = 4 / 255
"""The brightest level to which lossy compression lifts a black bar."""
_RINGING = 16
"""JPEG spreads an edge over a block of up to this many lines."""
_THINNEST = 0.01
"""The least share of an image's side that a bar covers."""


def picture_mask(
    pixels: Shaped[np.ndarray, "h w channels"], alpha: Shaped[np.ndarray, "h w"] | None = None
) -> Bool[np.ndarray, "h w"] | None:
    """True where `alpha` is above 0 or, in an opaque image, between the black bars.

    Returns:
        None if the picture fills the image, or if nothing is visible.

    >>> image = np.pad(np.full((4, 6, 3), 90, np.uint8), ((0, 0), (2, 2), (0, 0)))
    >>> picture_mask(image)[0].astype(int)
    array([0, 0, 1, 1, 1, 1, 1, 1, 0, 0])
    """
    if alpha is not None and 0 < np.count_nonzero(alpha) < alpha.size:
        return alpha > 0
    box = inside_bars(pixels)
    if pixels[box].shape == pixels.shape:
        return None
    mask = np.zeros(pixels.shape[:2], bool)
    mask[box] = True
    return mask


def bounding_box(mask: Bool[np.ndarray, "h w"] | None) -> Box:
    """The smallest rectangle that holds the picture."""
    if mask is None:
        return slice(None), slice(None)
    rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def crop_to_picture(
    pixels: Shaped[np.ndarray, "h w channels"], mask: Bool[np.ndarray, "h w"] | None
) -> tuple[Shaped[np.ndarray, "y x channels"], Bool[np.ndarray, "y x"] | None]:
    """The pixels and the mask within `bounding_box`; the mask is None if the picture fills it.

    Each hidden pixel that remains takes the colour of the nearest visible pixel, so that no
    filter or network depends on what a file stores under its transparent parts.
    """
    box = bounding_box(mask)
    if mask is None or mask[box].all():
        return pixels[box], None
    from scipy.ndimage import distance_transform_cdt

    nearest = distance_transform_cdt(~mask[box], return_distances=False, return_indices=True)
    return pixels[box][tuple(nearest)], mask[box]


def inside_bars(pixels: Shaped[np.ndarray, "h w channels"]) -> Box:
    """The rectangle between an image's black bars, which is the whole image if it has none."""
    height, width, _ = pixels.shape
    if min(pixels[0, 0].max(), pixels[-1, -1].max()) > _BLACK * white(pixels.dtype):
        return slice(0, height), slice(0, width)  # Every bar covers one of these two corners.
    left, right = _bars(pixels.swapaxes(0, 1))
    top, bottom = _bars(pixels[:, left : width - right])
    if not bottom:  # Padding is centred or lies below, so black at the top alone is sky.
        top = 0
    if (top or bottom) and not (left or right):
        left, right = _bars(pixels[top : height - bottom].swapaxes(0, 1))
    return slice(top, height - bottom), slice(left, width - right)


def common_box(frames: Sequence[Shaped[np.ndarray, "h w channels"]]) -> Box:
    """The rectangle inside the bars that all the frames of a video share."""
    height, width, _ = frames[0].shape
    for box in map(inside_bars, frames):
        outside = np.ones((height, width), bool)
        outside[box] = False
        black = _BLACK * white(frames[0].dtype)
        if outside.any() and all(frame[outside].mean() <= black for frame in frames):
            return box
    return slice(0, height), slice(0, width)


def _bars(lines: Shaped[np.ndarray, "lines length channels"]) -> tuple[int, int]:
    """The numbers of lines in the bars at the start and at the end."""
    runs = _black_run(lines), _black_run(lines[::-1])
    if sum(runs) >= len(lines):
        return 0, 0
    # Black runs of equal length seldom arise by chance, so a fainter edge confirms them.
    for lit_share in (0.5, 0.1) if abs(runs[0] - runs[1]) <= 1 else (0.5,):
        first, last = _bar_end(lines, runs[0], lit_share), _bar_end(lines[::-1], runs[1], lit_share)
        if first or last:
            break
    if first + last >= len(lines):
        return 0, 0
    # Where the picture's own edge is black, a centred bar is as thick as the opposite one.
    thickness = max(first, last)
    if 2 * thickness < len(lines) and min(runs) > max(thickness - _RINGING, thickness / 2):
        return first or thickness, last or thickness
    return first, last


def _black_run(lines: Shaped[np.ndarray, "lines length channels"]) -> int:
    """The number of leading lines that are no brighter than the first, if the first is black."""
    level = lines[0].max()
    if level > _BLACK * white(lines.dtype):
        return 0
    for start in range(0, len(lines), _RINGING):
        block = lines[start : start + _RINGING]
        if block.max() > level:
            return start + int((block > level).any(axis=(1, 2)).argmax())
    return len(lines)


def _bar_end(lines: Shaped[np.ndarray, "lines length channels"], run: int, lit_share: float) -> int:
    """The line near a black run's end in which `lit_share` of the pixels brighten; 0 if none."""
    if not run:
        return 0
    near = lines[run - 1 : run + _RINGING + 1].sum(axis=-1, dtype=np.float32)
    means = near.mean(axis=1)
    edges = ((near[1:] > 2 * near[:-1]).mean(axis=1) > lit_share) & (means[1:] > 3 * means[:-1])
    # Ringing has edges too, but it is faint beside the picture that causes it.
    edges &= means[1:] > means.max() / 4
    end = run + int(edges.argmax())
    return end if edges.any() and end >= max(2, _THINNEST * len(lines)) else 0
