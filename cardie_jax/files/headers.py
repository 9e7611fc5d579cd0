"""What decoders need to know of TIFF and JPEG headers, and their libraries do not say."""

import re
import struct
from typing import NamedTuple

from PIL import ExifTags, Image, TiffTags

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xff]")
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_CR2 = b"II*\x00\x10\x00\x00\x00CR\x02"
_SENSOR_PHOTOMETRICS = 32803, 34892  # A colour filter array, and DNG's linear raw.


def hides_its_image(tiff: bytes) -> bool:
    """Whether the first image, which a TIFF reader would give, is a preview or sensor data."""
    try:
        tags, more_pages = _first_directory(tiff)
    except (struct.error, OverflowError):
        return False  # The decoder will say that it is damaged.
    reduced = tags.get(ExifTags.Base.NewSubfileType, 0) & 1
    return (
        tiff.startswith(_CR2)
        or tags.get(ExifTags.Base.PhotometricInterpretation) in _SENSOR_PHOTOMETRICS
        or bool(reduced and (more_pages or ExifTags.Base.SubIFDs in tags))
    )


def _first_directory(tiff: bytes) -> tuple[dict[int, int], bool]:
    """Each tag's value, if that is one integer, and whether another directory follows."""
    order, big = "<" if tiff.startswith(b"II") else ">", b"+" in tiff[2:4]
    offset, counter, entry = (
        struct.Struct(order + code)
        for code in (("Q", "Q", "HHQ8s") if big else ("I", "H", "HHI4s"))
    )
    (start,) = offset.unpack_from(tiff, offset.size)
    (count,) = counter.unpack_from(tiff, start)
    end = start + counter.size + count * entry.size
    (following,) = offset.unpack_from(tiff, end)
    tags = {
        tag: struct.unpack_from(order + ("H" if kind == TiffTags.SHORT else "I"), value)[0]
        for tag, kind, _, value in entry.iter_unpack(tiff[start + counter.size : end])
    }
    return tags, following != 0


class JpegHeader(NamedTuple):
    """What stands before a JPEG's pixels."""

    segments: list[bytes]
    """Each with its marker and length, and without any stray bytes between them."""
    end: int

    @classmethod
    def of(cls, jpeg: bytes) -> "JpegHeader":
        """Several times quicker than Pillow, which also unpacks the tables."""
        segments, at = [], 2
        while (marker := _JPEG_MARKER.search(jpeg, at)) and marker[0] != b"\xff\xda":
            at = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
            segments.append(jpeg[marker.start() : at])
        return cls(segments, marker.start() if marker else at)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, the width and the number of channels."""
        return struct.unpack_from(">HHB", next(s for s in self.segments if s[1] in _FRAMES), 5)

    @property
    def icc(self) -> bytes | None:
        """The colour profile, if all of its numbered parts are there."""
        parts = sorted(self._bodies(0xE2, b"ICC_PROFILE\0"))
        return b"".join(part[2:] for part in parts) if parts and parts[0][1] == len(parts) else None

    @property
    def orientation(self) -> int:
        """EXIF's, from 1 to 8."""
        return _orientation(b"".join(self._bodies(0xE1, b"Exif\0\0")))

    def _bodies(self, marker: int, name: bytes) -> list[bytes]:
        return [
            s[4 + len(name) :] for s in self.segments if s[1] == marker and s.startswith(name, 4)
        ]


def _orientation(exif: bytes) -> int:
    """Like browsers, takes a photo with damaged EXIF data to be upright."""
    if not exif:
        return 1
    tags = Image.Exif()
    try:
        tags.load(exif)
        return int(tags.get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):
        return 1
