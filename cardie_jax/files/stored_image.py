"""A decoded image before any conversion, with the facts that its file states about its pixels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped
from PIL.ExifTags import IFD, Base, Interop

from cardie_jax.errors import UserError
from cardie_jax.files import icc_profiles
from cardie_jax.files.headers import Directory

MAX_PIXELS = 300_000_000


class UnreadableImage(UserError):
    """One file cannot be used. The message is the reason, without the file's name."""


class Stored(NamedTuple):
    """A decoded page or frame, before orientation and colour management."""

    pixels: Shaped[np.ndarray, "h w channels"]
    """One channel for grey, three for RGB, four for CMYK."""
    alpha: Shaped[np.ndarray, "h w"] | None = None
    icc: bytes | None = None
    """The embedded profile, or one for the colour space that the file states in another way."""
    orientation: int = 1
    full_scale: bool = False
    """Whether the white level is known, so that the setting `white` does not apply."""
    duration: float | None = None
    """The milliseconds for which an animation shows this frame."""

    @property
    def grey(self) -> bool:
        return self.pixels.shape[-1] == 1


def check_size(width: int, height: int) -> None:
    """Refuses a header that claims more than `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise UnreadableImage(
            f"the header claims {width}×{height} pixels, above the limit of "
            f"{MAX_PIXELS // 10**6} megapixels"
        )


def split_alpha(pixels: np.ndarray, cmyk: bool = False) -> Stored:
    """A decoder's array as colour channels and, if a channel follows them, alpha."""
    pixels = np.atleast_3d(pixels)
    if pixels.dtype.kind != "f" and pixels.dtype not in (np.uint8, np.uint16):
        raise UnreadableImage(f"pixels of type {pixels.dtype} have no white level: save as 16-bit")
    colors = 4 if cmyk else 3 if pixels.shape[-1] >= 3 else 1
    return Stored(pixels[..., :colors], pixels[..., colors] if pixels.shape[-1] > colors else None)


def stretched(values: np.ndarray, peak: int) -> np.ndarray:
    """Integers whose white is `peak`, on the whole scale of 8 or 16 bits."""
    dtype = np.uint8 if peak <= 255 else np.uint16
    return np.rint(values * np.float32(np.iinfo(dtype).max / peak)).astype(dtype)


def with_exif(stored: Stored, exif: Directory | None) -> Stored:
    """Adds the orientation and, where there is no profile, the colour space that EXIF states."""
    if exif is None:
        return stored
    stored = stored._replace(orientation=exif.integer(Base.Orientation, 1))
    if stored.icc:
        return stored
    camera = exif.child(IFD.Exif)
    interop = camera and camera.child(IFD.Interop)
    if interop and (index := interop.tags.get(Interop.InteropIndex)) and index.data[:3] == b"R03":
        return stored._replace(icc=icc_profiles.adobe_rgb_profile())
    colors = exif.values(Base.WhitePoint) + exif.values(Base.PrimaryChromaticities)
    gamma = sum(camera.values(Base.Gamma)[:1]) if camera else 0
    return stored._replace(icc=icc_profiles.calibrated_profile(colors, gamma, grey=stored.grey))


def with_cicp(stored: Stored, primaries: int, transfer: int) -> Stored:
    """Adds the colour space that H.273's code points state, or refuses it."""
    if problem := icc_profiles.cicp_problem(primaries, transfer):
        raise UnreadableImage(problem)
    return stored._replace(icc=icc_profiles.cicp_profile(primaries, transfer, grey=stored.grey))


def with_nclx(stored: Stored, primaries: int, transfer: int) -> Stored:
    """In HEIF an embedded profile outranks the code points, but cannot describe HDR."""
    outranked = stored.icc and transfer not in icc_profiles.HDR_TRANSFERS
    return stored if outranked else with_cicp(stored, primaries, transfer)
