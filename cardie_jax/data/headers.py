"""What decoders need to know of TIFF and JPEG headers, and their libraries do not say."""

import re
import struct

from PIL import ExifTags, Image, TiffTags

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xff]")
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


def without_stray_bytes(data: bytes) -> bytes:
    """A JPEG with nothing between the segments of its header."""
    segments, at = [data[:2]], 2
    while (marker := _JPEG_MARKER.search(data, at)) and marker[0] != b"\xff\xda":
        at = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        segments.append(data[marker.start() : at])
    return b"".join([*segments, data[marker.start() if marker else at :]])


def exif_orientation(exif: bytes | None) -> int:
    """Like browsers, takes a photo with damaged EXIF data to be upright."""
    if not exif:
        return 1
    tags = Image.Exif()
    try:
        tags.load(exif)
        return int(tags.get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):
        return 1
