"""The white level of 16-bit and float files, which their formats do not record.

Sensor data of 10 to 14 bits is often saved in 16-bit files, and floats on 0–255. Read on the
format's own scale, the first is nearly black and the second white, and both get high scores.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Shaped

from cardie_jax.errors import UserError, require
from cardie_jax.files.decoders import decode, is_deep, read_bytes
from cardie_jax.files.icc_profiles import output_profile
from cardie_jax.files.stored_image import Stored, UnreadableImage

type Files = tuple[Path, Sequence[str]]
"""A folder, and the paths of images below it."""

_USUAL_WHITES = (255, 1023, 4095, 16383, 65535)
_DEEP_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".ppm", ".pnm")
_OVERSHOOT = 2
"""Noise and highlights pass white by up to this factor. Larger values are on another scale."""
_PROBES = 5


def to_full_scale(
    stored: Stored, name: str, white: float
) -> tuple[Shaped[np.ndarray, "h w channels"], bool]:
    """The pixels with `white` at 65535 or 1, and whether any had to be clipped."""
    _check_white(white)
    pixels, white = stored.pixels, 0 if _states_its_scale(stored) else white
    if pixels.dtype.kind == "f":
        return _unit_floats(pixels.astype(np.float32, copy=False), name, white)
    if pixels.dtype == np.uint8 or white <= 1 or white == 65535:
        return pixels, False
    peak = int(pixels.max())
    if peak > _OVERSHOOT * white:
        raise UnreadableImage(f"its values reach {peak}, far above white: save all on one scale")
    table = np.rint(np.arange(peak + 1) * (65535 / white)).clip(max=65535).astype(np.uint16)
    return table[pixels], peak > white


def full_scale_alpha(stored: Stored, white: float) -> Shaped[np.ndarray, "h w"] | None:
    """The opacity, which some programs save on the colours' scale and others on the format's."""
    if stored.alpha is None or not white or stored.alpha.max() != white:
        return stored.alpha
    return to_full_scale(stored._replace(pixels=stored.alpha), "Its opacity", white)[0]


def _check_white(white: float) -> None:
    require(0 <= white < math.inf, f"white={white:g} is out of range: use a level above 0.")


def _states_its_scale(stored: Stored) -> bool:
    """Whether the format records the white level, or this package wrote the file."""
    return stored.full_scale or stored.icc == output_profile(grey=stored.grey)


def _unit_floats(pixels: np.ndarray, name: str, white: float) -> tuple[np.ndarray, bool]:
    low, high = pixels.min(), pixels.max()
    # Beside files with a white of 255 or more, such small floats can only be on [0, 1].
    if white and not (white >= _USUAL_WHITES[0] and high <= _OVERSHOOT):
        pixels, low, high = pixels / np.float32(white), low / white, high / white
    if low >= 0 and high <= 1:  # False with a NaN, too.
        return pixels, False
    if not white and (level := _float_white(pixels)):
        raise _float_scale_error(name, level)
    if np.mean(pixels < -0.5) > 0.1:
        raise UnreadableImage("many of its floats are below -0.5: save it with black at 0")
    return np.nan_to_num(pixels).clip(0, 1), True


def _float_white(pixels: np.ndarray) -> int:
    """The usual white level that floats far above 1 are nearest to; 0 if they fit [0, 1]."""
    finite = pixels[np.isfinite(pixels)]
    if np.count_nonzero(finite > _OVERSHOOT) <= finite.size / 10:
        return 0
    return _usual_white(np.percentile(finite, 99) / _OVERSHOOT)


def _usual_white(peak: float) -> int:
    return next((level for level in _USUAL_WHITES if level >= peak), math.ceil(peak))


def _float_scale_error(name: str, level: int) -> UserError:
    return UserError(
        f"{name} holds floats far above 1: set white={level} if that value means white, "
        "or white=1 to clip them."
    )


def check_scale(*sides: Files, white: float) -> None:
    """Stops if `white` is not set and the files are not on their formats' own scale.

    A few files of each side are enough to clear most sets. A set of 16-bit files is stopped
    only if none of them, on any side, uses the top two bits.

    Args:
        *sides: The inputs, and the targets if there are any.
        white: The setting; 0 if it is not set.
    """
    _check_white(white)
    if white:
        return
    probes = [
        (folder, names[:: math.ceil(len(names) / _PROBES)]) for folder, names in sides if names
    ]
    if not all(_seems_narrow(files) for files in probes):
        return
    peak = 0
    for stored in (stored for files in sides for _, stored in _decoded(files)):
        if _has_open_scale(stored):
            if _uses_full_range(stored.pixels):
                return
            peak = max(peak, int(stored.pixels.max()))
    require(
        peak == 0,
        f"No 16-bit image here has a value above {peak}: set white={_usual_white(peak)} if the "
        "data has fewer bits, or white=65535 if the images are that dark.",
    )


def _seems_narrow(files: Files) -> bool:
    """Whether at least half of the files are 16-bit, and no 16-bit file uses the full range."""
    narrow, levels = 0, {}
    for name, stored in _decoded(files):
        if stored.pixels.dtype.kind == "f":
            levels[name] = _float_white(stored.pixels)
        elif _has_open_scale(stored):
            if _uses_full_range(stored.pixels):
                return False
            narrow += 1
    if any(levels.values()):
        raise _float_scale_error(*max(levels.items(), key=lambda item: item[1]))
    return 2 * narrow >= len(files[1])


def _decoded(files: Files) -> Iterator[tuple[str, Stored]]:
    """The readable files of more than 8 bits. The run itself reports the unreadable ones."""
    folder, names = files
    for name in (name for name in names if name.lower().endswith(_DEEP_SUFFIXES)):
        with contextlib.suppress(UnreadableImage):
            if is_deep(data := read_bytes(folder / name)):
                yield name, decode(data, Path(name).suffix)


def _has_open_scale(stored: Stored) -> bool:
    return stored.pixels.dtype == np.uint16 and not _states_its_scale(stored)


def _uses_full_range(pixels: np.ndarray) -> bool:
    """Whether 16-bit values pass 14 bits, or are 8-bit levels that were stretched to 16 bits."""
    peak = pixels.max()
    return bool(peak > _USUAL_WHITES[-2] or (peak and not (pixels % 257).any()))
