"""Finds the shift between the two sides of a pair by phase correlation, and aligns them.

This runs on the host: two of XLA's FFTs at once can deadlock its threads on a small CPU.
"""

import itertools

import numpy as np
from jaxtyping import Float, Int, Shaped

from cardie_jax.files.decoders import UnreadableImage
from cardie_jax.imaging.color import LUMA

CLEAR_PEAK = 8.0
"""How many standard deviations a correlation peak must stand out; chance reaches about 5."""


def phase_shift(
    first: Float[np.ndarray, "*batch h w"], second: Float[np.ndarray, "*batch h w"]
) -> tuple[Int[np.ndarray, "*batch 2"], Float[np.ndarray, "*batch"]]:
    """Where the corner of `second` lies in `first`, and how far that answer stands out.

    A change of tone curve does not disturb it.
    """
    from scipy import fft

    *batch, height, width = first.shape
    taper = np.outer(np.hanning(height), np.hanning(width)).astype(np.float32)
    one, other = (
        fft.rfft2((side - side.mean(axis=(-2, -1), keepdims=True)) * taper)
        for side in (first, second)
    )
    cross = one * other.conj()
    match = fft.irfft2(cross * (1 / (abs(cross) + 1e-12)), s=(height, width)).reshape(*batch, -1)
    size = np.array([height, width])
    peak = np.stack(divmod(match.argmax(axis=-1), width), axis=-1)
    return (peak + size // 2) % size - size // 2, match.max(axis=-1) / (match.std(axis=-1) + 1e-12)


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
