"""Fits photos of any size into the square that a network takes, with Pillow's bilinear filter."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int, Shaped, UInt8
from PIL import Image

from cardie_jax.files.srgb import as_dtype
from cardie_jax.models.zoo import LETTERBOX_GREY, Preprocessing


class Framed(NamedTuple):
    """A batch of photos in squares."""

    pixels: UInt8[np.ndarray, "batch side side 3"]
    windows: Int[np.ndarray, "batch 4"]
    """The left, top, width and height of each photo, which may reach outside its square."""
    mask: Bool[np.ndarray, "batch side side"] | None
    """False on a letterbox's padding."""

    @classmethod
    def joined(cls, parts: Sequence["Framed"]) -> "Framed":
        """Several batches as one."""
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def frame(photos: Sequence[Shaped[np.ndarray, "h w 3"]], how: Preprocessing) -> Framed:
    """Stretches, crops or letterboxes each photo."""
    windows = np.array([_window(photo, how) for photo in photos])
    pixels = np.stack([_place(p, w, how.size) for p, w in zip(photos, windows, strict=True)])
    if how.fit != "letterbox":
        return Framed(pixels, windows, None)
    offsets = np.arange(how.size) - windows[:, :2, None]
    inside = (offsets >= 0) & (offsets < windows[:, 2:, None])
    return Framed(pixels, windows, inside[:, 1, :, None] & inside[:, 0, None, :])


def stretch(photo: Shaped[np.ndarray, "h w 3"], side: int) -> UInt8[np.ndarray, "side side 3"]:
    """One photo as a square, whatever its aspect ratio."""
    return _place(photo, (0, 0, side, side), side)


def _window(photo: np.ndarray, how: Preprocessing) -> tuple[int, ...]:
    height, width, _ = photo.shape
    if how.fit == "stretch":
        sides = [how.size, how.size]
    elif how.fit == "crop":  # Rounded as torchvision rounds.
        sides = [(how.short_side or how.size) * s // min(height, width) for s in (width, height)]
    else:
        sides = [max(round(how.size * s / max(height, width)), 1) for s in (width, height)]
    return (*(-round((side - how.size) / 2) for side in sides), *sides)


def _place(photo: np.ndarray, window: Sequence[int], side: int) -> np.ndarray:
    left, top, width, height = map(int, window)
    image = Image.fromarray(as_dtype(photo, np.uint8))
    square = Image.new("RGB", (side, side), (LETTERBOX_GREY,) * 3)
    square.paste(image.resize((width, height), Image.Resampling.BILINEAR), (left, top))
    return np.asarray(square)
