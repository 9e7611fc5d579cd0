"""Stored pixels to sRGB: embedded profiles, grey, CMYK and linear light."""

import functools

import numpy as np
import pyvips
from jaxtyping import Shaped

from cardie_jax.files.stored_image import UnreadableImage
from cardie_jax.imaging.color import linear_to_srgb, white

_PROFILE_CHANNELS = {b"GRAY": 1, b"RGB ": 3, b"CMYK": 4}


def to_srgb(
    pixels: Shaped[np.ndarray, "h w channels"], icc: bytes | None, *, linear: bool = False
) -> Shaped[np.ndarray, "h w 3"]:
    """Converts grey, RGB or CMYK pixels to sRGB of the same dtype.

    Args:
        pixels: uint8, uint16, or float32 in [0, 1].
        icc: The embedded profile. One for another colour space than the pixels' is ignored.
        linear: Whether pixels without a profile, of more than 8 bits, hold linear light.
    """
    channels = pixels.shape[-1]
    if icc and _PROFILE_CHANNELS.get(icc[16:20]) == channels:
        if channels == 4 or not _is_srgb(icc):
            # One channel of a grey result, so that rounding gives it no colour.
            pixels = _apply_profile(pixels, icc)[..., : 1 if channels == 1 else 3]
    elif channels == 4:
        ink = 1 - _unit(pixels)
        return _as(ink[..., :3] * ink[..., 3:], pixels.dtype)
    elif linear and pixels.dtype != np.uint8:
        pixels = _as(linear_to_srgb(_unit(pixels)), pixels.dtype)
    return np.repeat(pixels, 3, axis=-1) if channels == 1 else pixels


def as_dtype(pixels: Shaped[np.ndarray, "*shape"], dtype: type) -> Shaped[np.ndarray, "*shape"]:
    """The same picture as uint8, uint16 or float32, converted on the host."""
    if pixels.dtype == dtype:
        return pixels
    if (pixels.dtype, dtype) == (np.uint8, np.uint16):
        return np.multiply(pixels, 257, dtype=np.uint16)
    return _as(_unit(pixels), np.dtype(dtype))


def _unit(pixels: np.ndarray) -> np.ndarray:
    return pixels.astype(np.float32) / white(pixels.dtype)


def _as(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return values if dtype.kind == "f" else np.rint(values.clip(0, 1) * white(dtype)).astype(dtype)


def _apply_profile(pixels: np.ndarray, icc: bytes) -> Shaped[np.ndarray, "h w 3"]:
    levels = pixels if pixels.dtype == np.uint8 else as_dtype(pixels, np.uint16)
    spaces = {1: ("b-w", "grey16"), 3: ("srgb", "rgb16"), 4: ("cmyk", "cmyk")}[pixels.shape[-1]]
    image = pyvips.Image.new_from_array(levels, interpretation=spaces[levels.itemsize - 1]).copy()
    image.set_type(pyvips.GValue.blob_type, "icc-profile-data", icc)
    try:
        converted = image.icc_transform("srgb", embedded=True, depth=8 * levels.itemsize).numpy()
    except pyvips.Error as error:
        raise UnreadableImage("the embedded colour profile is damaged: save it again") from error
    return as_dtype(converted.reshape(*pixels.shape[:2], 3), pixels.dtype.type)


@functools.lru_cache(maxsize=32)
def _is_srgb(icc: bytes) -> bool:
    """Whether the profile moves no colour by more than a level, like the many copies of sRGB's."""
    steps = np.linspace(0, 255, 16).astype(np.uint8)
    colors = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(64, 64, 3)
    if _PROFILE_CHANNELS[icc[16:20]] == 1:
        colors = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    return bool(np.abs(_apply_profile(colors, icc).astype(int) - colors).max() <= 1)
