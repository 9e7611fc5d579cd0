"""Fits photos of any size into the frame that a network takes, with Pillow's bilinear filter."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Shaped, UInt8
from PIL import Image

from cardie_jax.files.srgb import as_dtype
from cardie_jax.imaging.picture import picture_mask
from cardie_jax.models.zoo import LETTERBOX_GREY


class Framing(NamedTuple):
    """A network's input size, and how a photo is fitted into it: see `zoo.Preprocessing`."""

    fit: str
    height: int
    width: int
    zoom: float = 1.0
    """For `crop`, how much larger than the frame the photo is made."""


class Framed(NamedTuple):
    """A batch of photos in frames."""

    pixels: UInt8[np.ndarray, "batch h w 3"]
    windows: Int[np.ndarray, "batch 4"]
    """The left, top, width and height of each photo, which may reach outside its frame."""
    mask: Bool[np.ndarray, "batch h w"] | None
    """False on a letterbox's padding and on a photo's own black bars; None if there are none."""

    @classmethod
    def joined(cls, parts: Sequence[Framed]) -> Framed:
        """Several batches as one."""
        pixels, windows, masks = zip(*parts, strict=True)
        whole = all(mask is None for mask in masks)
        mask = None if whole else np.concatenate([part.full_mask for part in parts])
        return cls(np.concatenate(pixels), np.concatenate(windows), mask)

    @property
    def full_mask(self) -> Bool[np.ndarray, "batch h w"]:
        """`mask`, as an array even if it is all True."""
        return np.ones(self.pixels.shape[:-1], bool) if self.mask is None else self.mask


def frame(photo: Shaped[np.ndarray, "h w 3"], how: Framing) -> Framed:
    """A batch of one photo, stretched, cropped or letterboxed."""
    window, size = _window(photo, how), (how.width, how.height)
    pixels = _place(as_dtype(photo, np.uint8), window, size, (LETTERBOX_GREY,) * 3)
    if (mask := picture_mask(photo)) is not None:
        mask = _place(mask * np.uint8(255), window, size, 0)[None] > 127
    elif how.fit == "letterbox":
        left, top, width, height = window
        mask = np.zeros((1, how.height, how.width), bool)
        mask[0, top : top + height, left : left + width] = True
    return Framed(pixels[None], np.array([window]), mask)


def stretch(photo: Shaped[np.ndarray, "h w 3"], side: int) -> UInt8[np.ndarray, "side side 3"]:
    """One photo as a square, whatever its aspect ratio."""
    return _place(as_dtype(photo, np.uint8), (0, 0, side, side), (side, side), 0)


def _window(photo: np.ndarray, how: Framing) -> tuple[int, ...]:
    own, size = np.array(photo.shape[1::-1]), np.array([how.width, how.height])
    if how.fit == "stretch":
        sides = size
    elif how.fit == "crop":  # Rounded as torchvision rounds.
        tight = (size / own).argmax()
        sides = round(how.zoom * size[tight]) * own // own[tight]
    else:
        sides = np.maximum(np.rint(own * (size / own).min()), 1)
    return tuple(map(int, (*-np.rint((sides - size) / 2), *sides)))


def _place(
    pixels: np.ndarray, window: Sequence[int], size: tuple[int, int], padding: int | tuple
) -> np.ndarray:
    left, top, width, height = window
    image = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
    canvas = Image.new(image.mode, size, padding)
    canvas.paste(image, (left, top))
    return np.asarray(canvas)
