"""Aligns the two sides of a pair that differ by a border or a shift."""

import numpy as np
from jaxtyping import Float, Shaped

from cardie_jax.data.decoders import UnreadableImage
from cardie_jax.imaging.color import LUMA

_WINDOW = 768
_MAX_BORDER = 0.25
_MIN_PEAK = 8.0
"""How many standard deviations the correlation peak must stand out; chance reaches about 5."""


def register_pair(
    first: Shaped[np.ndarray, "h1 w1 3"], second: Shaped[np.ndarray, "h2 w2 3"]
) -> tuple[Shaped[np.ndarray, "h w 3"], Shaped[np.ndarray, "h w 3"]]:
    """Crops two views of a scene to their overlap, at the whole-pixel shift that aligns them.

    Nothing is resampled, so noise and detail stay as they were. The shift comes from the phase
    correlation of the images' centres, which a change of tone curve does not disturb.
    """
    sizes = np.array([first.shape[:2], second.shape[:2]])
    described = " and ".join(f"{width}×{height}" for height, width in sizes)
    if (sizes.min(0) < (1 - _MAX_BORDER) * sizes.max(0)).any():
        raise UnreadableImage(f"the pair's sizes, {described}, differ by more than a border")
    window = np.minimum(sizes.min(0), _WINDOW)
    corners = (sizes - window) // 2
    shift = _shift(_crop(first, corners[0], window), _crop(second, corners[1], window))
    if shift is None:
        raise UnreadableImage(f"no shift aligns the pair ({described}): is one side rescaled?")
    offset = shift + corners[0] - corners[1]
    starts = np.maximum([offset, -offset], 0)
    overlap = (sizes - starts).min(0)
    return _crop(first, starts[0], overlap), _crop(second, starts[1], overlap)


def _crop(image: np.ndarray, corner: np.ndarray, size: np.ndarray) -> np.ndarray:
    return image[corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]


def _shift(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """Where the corner of `second` lies in `first`, or None without a clear answer."""
    size = np.array(first.shape[:2])
    cross = _spectrum(first) * _spectrum(second).conj()
    correlation = np.fft.irfft2(cross / (np.abs(cross) + 1e-12), s=first.shape[:2])
    if correlation.max() <= _MIN_PEAK * correlation.std():
        return None
    peak = np.array(np.unravel_index(correlation.argmax(), correlation.shape))
    return (peak + size // 2) % size - size // 2


def _spectrum(image: Shaped[np.ndarray, "h w 3"]) -> np.ndarray:
    grey: Float[np.ndarray, "h w"] = image @ np.array(LUMA)
    taper = np.outer(np.hanning(grey.shape[0]), np.hanning(grey.shape[1]))
    return np.fft.rfft2((grey - grey.mean()) * taper)
