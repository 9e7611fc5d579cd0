"""The product's one image reader: a file in, upright sRGB pixels out."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped

from cardie_jax.files.decoders import UnreadableImage, decode
from cardie_jax.files.paths import as_path
from cardie_jax.files.srgb import to_srgb
from cardie_jax.imaging.sampling import pick_sample


class Photo(NamedTuple):
    """An image as the product sees it."""

    pixels: Shaped[np.ndarray, "h w 3"]
    """Upright sRGB at the file's depth: uint8, uint16, or float32 in [0, 1]."""
    size: tuple[int, ...]
    """The height and width of the whole upright image."""
    out_of_range: bool
    """Whether a float file held values outside [0, 1], which were clipped."""


def read_photo(path: str | Path, *, linear: bool = False, sample: bool = False) -> Photo:
    """Reads any supported file.

    Args:
        path: The file.
        linear: Whether untagged 16-bit and float files hold linear light.
        sample: Keeps only the pixels of `pick_sample`, which spares converting the rest.

    Raises:
        UnreadableImage: With the reason, if the file is damaged, too large or not supported.
    """
    path = as_path(path)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UnreadableImage(f"the file cannot be opened ({error.strerror})") from error
    return decode_photo(data, path.suffix, linear=linear, sample=sample)


def decode_photo(
    data: bytes, suffix: str = "", *, linear: bool = False, sample: bool = False
) -> Photo:
    """`read_photo` of a file's content."""
    stored = decode(data, suffix)
    pixels, out_of_range = _in_range(_upright(stored.pixels, stored.orientation))
    size = pixels.shape[:2]
    if sample:
        pixels = pick_sample(pixels)
    pixels = to_srgb(pixels, stored.icc, linear=linear and not stored.developed)
    return Photo(np.ascontiguousarray(pixels), size, out_of_range)


def read_image(path: str | Path, *, linear: bool = False) -> Shaped[np.ndarray, "h w 3"]:
    """Reads a file as upright sRGB at its own depth: uint8, uint16, or float32 in [0, 1]."""
    return read_photo(path, linear=linear).pixels


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation, as a view."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels


def _in_range(pixels: np.ndarray) -> tuple[np.ndarray, bool]:
    if pixels.dtype.kind != "f":
        return pixels, False
    pixels = pixels.astype(np.float32, copy=False)
    if pixels.min() >= 0 and pixels.max() <= 1:  # False with a NaN, too.
        return pixels, False
    return np.nan_to_num(pixels).clip(0, 1), True
