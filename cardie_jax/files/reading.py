"""The product's one image reader: a file in, upright sRGB pixels out."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Shaped

from cardie_jax.files.decoders import decode, read_bytes
from cardie_jax.files.paths import as_path
from cardie_jax.files.scales import full_scale_alpha, to_full_scale
from cardie_jax.files.srgb import as_dtype, to_srgb
from cardie_jax.files.stored_image import Stored
from cardie_jax.imaging.picture import bounding_box, picture_mask
from cardie_jax.imaging.sampling import pick_sample


class Photo(NamedTuple):
    """A decoded image, upright and in sRGB."""

    pixels: Shaped[np.ndarray, "h w 3"]
    """At the file's depth: uint8, uint16, or float32 in [0, 1]."""
    size: tuple[int, ...]
    """The height and width of the upright image or, for a sample, of the picture that it spans."""
    out_of_range: bool
    """Whether the file held values below black or above white, which were clipped."""
    mask: Bool[np.ndarray, "h w"] | None = None
    """True on the picture, and False on black bars and transparent pixels. It is None if every
    pixel belongs to the picture, as in a sample."""
    alpha: Shaped[np.ndarray, "h w"] | None = None
    """The file's opacity, in the dtype of `pixels`. A sample has none."""
    grey: bool = False
    """Whether the file has one colour channel."""


def read_photo(
    path: str | Path, *, linear: bool = False, white: float = 0, sample: bool = False
) -> Photo:
    """Reads any supported file.

    Args:
        path: The file.
        linear: Whether untagged 16-bit and float files hold linear light.
        white: The value that means white in 16-bit and float files; 0 for 65535 and 1.
        sample: Keeps only `pick_sample` of the picture, which spares converting the rest.

    Raises:
        UnreadableImage: With the reason, if the file is damaged, too large or not supported.
        UserError: If the file holds floats far above 1, and `white` is not set.
    """
    path = as_path(path)
    stored = decode(read_bytes(path), path.suffix)
    return to_photo(stored, path.name, linear=linear, white=white, sample=sample)


def decode_photo(data: bytes, suffix: str = "") -> Photo:
    """`read_photo` of a file's content."""
    return to_photo(decode(data, suffix))


def read_image(
    path: str | Path, *, linear: bool = False, white: float = 0
) -> Shaped[np.ndarray, "h w 3"]:
    """Reads a file as upright sRGB at its own depth: uint8, uint16, or float32 in [0, 1].

    Args:
        path: The file.
        linear: Whether an untagged 16-bit or float file holds linear light.
        white: The value that means white in a 16-bit or float file, such as 4095 or 255.
    """
    return read_photo(path, linear=linear, white=white).pixels


def to_photo(
    stored: Stored,
    name: str = "An image",
    *,
    linear: bool = False,
    white: float = 0,
    sample: bool = False,
) -> Photo:
    """Scales, turns and converts a decoded file. The keywords are those of `read_photo`."""
    pixels, out_of_range = to_full_scale(stored, name, white)
    pixels = upright(pixels, stored.orientation)
    if (alpha := full_scale_alpha(stored, white)) is not None:
        alpha = upright(alpha, stored.orientation)
    height, width, channels = pixels.shape
    if channels == 4:  # Black ink is not a low value, so bars can only be found in RGB.
        pixels, stored, linear = to_srgb(pixels, stored.icc), Stored(pixels), False
    mask = picture_mask(pixels, alpha)
    if sample:
        height, width, _ = pixels[bounding_box(mask)].shape
        pixels, mask, alpha = pick_sample(pixels, mask), None, None
    pixels = np.ascontiguousarray(to_srgb(pixels, stored.icc, linear=linear))
    if alpha is not None:
        alpha = as_dtype(alpha, pixels.dtype.type)
    return Photo(pixels, (height, width), out_of_range, mask, alpha, grey=channels == 1)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation, as a view."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
