"""Tells a video's cuts and changes of light from its motion, by thumbnails of its frames."""

import numpy as np
from jaxtyping import Float

_LEAST_CUTS = np.array([0.12, 0.1])
"""The least changes of layout and of colour, as shares of the brightness, that can be a cut."""
_OVER_MOTION = 3
_FLOOR = 0.01
"""Added to levels before they are divided, so that noise on black is no change."""


class ChangeTracker:
    """Compares each frame with the one before it.

    A cut is a change that is large, and far above the recent motion. It is measured on the
    thumbnails as they are, and on their sorted values, which even a fast pan barely changes.
    A change of light moves nearly all the lit pixels one way, whereas motion brightens some and
    darkens others.
    """

    def __init__(self) -> None:
        self._last: np.ndarray | None = None
        self._motion = np.zeros(2)

    def follow(self, thumbnail: Float[np.ndarray, "h w 3"]) -> tuple[bool, float]:
        """Takes the next thumbnail, on [0, 1].

        Returns:
            Whether it starts a shot, and the logarithm of the factor by which the whole picture
            just grew brighter or darker.
        """
        new = thumbnail.reshape(-1, 3)
        old, self._last = self._last, new
        if old is None:
            return True, 0.0
        differences = np.abs([new - old, np.sort(new, 0) - np.sort(old, 0)]).mean(axis=(1, 2))
        changes = differences / ((new + old).mean() / 2 + _FLOOR)
        is_cut = (changes > np.maximum(_LEAST_CUTS, _OVER_MOTION * self._motion)).any()
        self._motion = (self._motion + changes) / 2
        ratios = np.log((new + _FLOOR) / (old + _FLOOR))[new + old > _FLOOR]
        low, high = np.quantile(ratios, [0.15, 0.85]) if ratios.size else (0, 0)
        return bool(is_cut), float(max(low, -high, 0))
