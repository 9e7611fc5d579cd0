"""The shift between two views of a scene, by phase correlation."""

import numpy as np

from cardie_jax.imaging.color import ArrayT

CLEAR_PEAK = 8.0
"""How many standard deviations a correlation peak must stand out; chance reaches about 5."""


def phase_shift(first: ArrayT, second: ArrayT) -> tuple[ArrayT, ArrayT]:
    """Where the corner of `second` lies in `first`, and how far that answer stands out.

    A change of tone curve does not disturb it. It runs on the host or the device, wherever the
    float luminances of shape (..., h, w) are, and returns shapes (..., 2) and (...).
    """
    xp = first.__array_namespace__()
    *batch, height, width = first.shape
    taper = np.outer(np.hanning(height), np.hanning(width)).astype(np.float32)
    one, other = (
        xp.fft.rfft2((side - side.mean(axis=(-2, -1), keepdims=True)) * taper)
        for side in (first, second)
    )
    cross = one * other.conj()
    match = xp.fft.irfft2(cross / (abs(cross) + 1e-12), s=(height, width)).reshape(*batch, -1)
    size = np.array([height, width])
    peak = xp.stack(divmod(match.argmax(axis=-1), width), axis=-1)
    return (peak + size // 2) % size - size // 2, match.max(axis=-1) / (match.std(axis=-1) + 1e-12)
