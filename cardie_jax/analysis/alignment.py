"""The shift between two views of a scene, by phase correlation.

This runs on the host: two of XLA's FFTs at once can deadlock its threads on a small CPU.
"""

import numpy as np
from jaxtyping import Float, Int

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
