"""Aligns the two sides of a pair that differ by a border or a shift."""

import itertools

import numpy as np
from jaxtyping import Shaped

from cardie_jax.analysis.alignment import CLEAR_PEAK, phase_shift
from cardie_jax.data.decoders import UnreadableImage
from cardie_jax.imaging.color import LUMA

_WINDOW = 512
_MAX_BORDER = 0.25
_MAX_DRIFT = 0.005
"""How far, as a share of the image, its corners may still be apart: lenses bend a little."""


def register_pair(
    first: Shaped[np.ndarray, "h1 w1 3"], second: Shaped[np.ndarray, "h2 w2 3"]
) -> tuple[Shaped[np.ndarray, "h w 3"], Shaped[np.ndarray, "h w 3"]]:
    """Crops two views of a scene to their overlap, at the whole-pixel shift that aligns them.

    Nothing is resampled, so noise and detail stay as they were. A pair of equal size in which
    no shift stands out, such as one without detail, stays as it is.
    """
    sizes = np.array([first.shape[:2], second.shape[:2]])
    described = " and ".join(f"{width}×{height}" for height, width in sizes)
    if (sizes.min(0) < (1 - _MAX_BORDER) * sizes.max(0)).any():
        raise UnreadableImage(f"the pair's sizes, {described}, differ by more than a border")
    window = np.minimum(sizes.min(0), 2 * _WINDOW)
    corners = (sizes - window) // 2
    shift = _shift(_crop(first, corners[0], window), _crop(second, corners[1], window))
    if shift is None and first.shape == second.shape:
        return first, second
    if shift is not None:
        offset = shift + corners[0] - corners[1]
        starts = np.maximum([offset, -offset], 0)
        overlap = (sizes - starts).min(0)
        first, second = _crop(first, starts[0], overlap), _crop(second, starts[1], overlap)
    if shift is None or _corners_drift(first, second):
        raise UnreadableImage(f"no shift aligns the pair ({described}): is one side rescaled?")
    return first, second


def _corners_drift(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two corners are clearly apart although the middle is aligned."""
    size = np.array(first.shape[:2])
    window = np.clip(size // 2, 1, _WINDOW)
    corners = np.array(list(itertools.product((0, 1), repeat=2))) * (size - window)
    shifts = [_shift(_crop(first, at, window), _crop(second, at, window)) for at in corners]
    limit = max(1, _MAX_DRIFT * size.max())
    return sum(shift is not None and np.abs(shift).max() > limit for shift in shifts) >= 2


def _crop(image: np.ndarray, corner: np.ndarray, size: np.ndarray) -> np.ndarray:
    return image[corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]


def _shift(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    shift, peak = phase_shift(*(side @ np.array(LUMA, np.float32) for side in (first, second)))
    return shift if peak > CLEAR_PEAK else None
