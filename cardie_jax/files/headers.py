"""The structure of TIFF, EXIF, JPEG and PNG data, for the facts that decoders do not report."""

import contextlib
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
from PIL.ExifTags import IFD, Base

TIFF_SIGNATURE = re.compile(rb"II[*+]\x00|MM\x00[*+]")
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
EXIF_NAME, ICC_NAME = b"Exif\0\0", b"ICC_PROFILE\0"
APP1, APP2 = 0xE1, 0xE2

DAMAGED_TAGS = struct.error, OverflowError, ValueError, IndexError
"""The exceptions that reading a damaged directory raises."""

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xff]")
_CR2 = b"II*\x00\x10\x00\x00\x00CR\x02"
_SENSOR_PHOTOMETRICS = 32803, 34892  # A colour filter array, and DNG's linear raw.
_TAG_TYPES = dict(enumerate("B B H I 2I b B h i 2i f d I".split(), 1)) | {16: "Q", 18: "Q"}  # noqa: SIM905
_SUBDIRECTORIES = {0: (IFD.Exif, IFD.GPSInfo), IFD.Exif: (IFD.Interop,)}


class Tag(NamedTuple):
    """A TIFF or EXIF field: its type's code, its number of values, and their bytes."""

    kind: int
    length: int
    data: bytes | memoryview


Tags = Mapping[int, "Tag | Tags"]
"""Fields by number. A nested mapping is a subdirectory, such as EXIF's."""


class Directory:
    """One directory of a TIFF file or of EXIF data, by default the first.

    Attributes:
        tags: Views of the fields in `data`; writing to one changes a `bytearray` in place.
        link: A view of the offset of the next directory.
    """

    def __init__(self, data: bytes | bytearray, start: int | None = None) -> None:
        self.data, self.order = data, "<" if data.startswith(b"II") else ">"
        codes = ("Q", "Q", "HHQQ") if b"+" in data[2:4] else ("I", "H", "HHII")
        self._offset, counter, entry = (struct.Struct(self.order + code) for code in codes)
        view, word = memoryview(data), self._offset.size
        self.start: int = self._offset.unpack_from(data, word)[0] if start is None else start
        first = self.start + counter.size
        end = first + counter.unpack_from(data, self.start)[0] * entry.size
        self.link = view[end : end + word]
        self.tags: dict[int, Tag] = {}
        for index, (number, kind, length, at) in enumerate(entry.iter_unpack(view[first:end]), 1):
            size = length * struct.calcsize(_TAG_TYPES.get(kind, ""))
            at = at if size > word else first + index * entry.size - word
            if size and at + size <= len(data):
                self.tags[number] = Tag(kind, length, view[at : at + size])

    def values(self, number: int) -> tuple[float, ...]:
        """A numeric field's values; none if it is absent."""
        if (tag := self.tags.get(number)) is None:
            return ()
        rows = struct.iter_unpack(self.order + _TAG_TYPES[tag.kind], tag.data)
        return tuple(row[0] / (row[1] or 1) if len(row) == 2 else row[0] for row in rows)

    def integer(self, number: int, default: int = 0) -> int:
        """A field's first value."""
        return int(next(iter(self.values(number)), default))

    def overwrite(self, number: int, value: int) -> None:
        """Changes a field of one integer in place, if it is present."""
        if tag := self.tags.get(number):
            struct.pack_into(self.order + _TAG_TYPES[tag.kind], tag.data, 0, value)

    def child(self, *numbers: int) -> Self | None:
        """The subdirectory that a chain of fields leads to, if it is there and whole."""
        if not numbers:
            return self
        with contextlib.suppress(*DAMAGED_TAGS):
            if start := self.integer(numbers[0]):
                return type(self)(self.data, start).child(*numbers[1:])
        return None

    def tree(self, number: int = 0) -> Tags:
        """The fields with EXIF's subdirectories; `number` is the field that led here."""
        children = {n: self.child(n) for n in _SUBDIRECTORIES.get(number, ())}
        fields = {n: tag for n, tag in self.tags.items() if n not in children}
        return {**fields, **{n: child.tree(n) for n, child in children.items() if child}}

    def chain(self) -> Iterator[Directory]:
        """This directory and those that follow it, each once."""
        directory, seen = self, {0}
        while True:
            yield directory
            seen.add(directory.start)
            if (start := self._offset.unpack(directory.link)[0]) in seen:
                return
            directory = Directory(self.data, start)


def integer_tag(order: str, *values: int, long: bool = False) -> Tag:
    """A field of 16-bit or, if `long`, 32-bit integers."""
    data = np.array(values, order + ("u4" if long else "u2")).tobytes()
    return Tag(4 if long else 3, len(values), data)


def tiff_header(order: str, first_directory: int) -> bytes:
    """The eight bytes that open a TIFF file, or EXIF data."""
    return (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, first_directory)


def pack_directory(tags: Tags, order: str, start: int, *, last: bool = True) -> bytes:
    """A directory for the offset `start`, with its values. Unless `last`, another follows it."""
    entries, values = struct.pack(order + "H", len(tags)), b""
    after = start + 6 + 12 * len(tags)
    for number in sorted(tags):
        tag, at = tags[number], integer_tag(order, after + len(values), long=True)
        if not isinstance(tag, Tag):
            values += pack_directory(tag, order, after + len(values))
            tag = at
        elif len(tag.data) > 4:
            values += bytes(tag.data) + bytes(len(tag.data) % 2)
            tag = tag._replace(data=at.data)
        entries += struct.pack(order + "HHI4s", number, tag.kind, tag.length, bytes(tag.data))
    return entries + struct.pack(order + "I", 0 if last else after + len(values)) + values


def exif_directory(exif: bytes | bytearray) -> Directory | None:
    """The first directory; None if the data is absent or damaged, which browsers also forgive."""
    with contextlib.suppress(*DAMAGED_TAGS):
        return Directory(exif) if TIFF_SIGNATURE.match(exif) else None
    return None


def hides_its_image(tiff: bytes) -> bool:
    """Whether the first image, which a TIFF reader would give, is a preview or sensor data."""
    if (first := exif_directory(tiff)) is None:
        return tiff.startswith(_CR2)
    reduced = first.integer(Base.NewSubfileType) & 1
    return (
        tiff.startswith(_CR2)
        or first.integer(Base.PhotometricInterpretation) in _SENSOR_PHOTOMETRICS
        or bool(reduced and (any(first.link) or Base.SubIFDs in first.tags))
    )


def split_jpeg(jpeg: bytes) -> tuple[list[bytes], int]:
    """The segments before the pixels, without stray bytes between them, and the pixels' offset."""
    segments, at = [], 2
    while (marker := _JPEG_MARKER.search(jpeg, at)) and marker[0] != b"\xff\xda":
        at = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
        segments.append(jpeg[marker.start() : at])
    return segments, marker.start() if marker else at


def segment_bodies(segments: list[bytes], marker: int, name: bytes) -> list[bytes]:
    """The content, after `name`, of the JPEG segments that have this marker and name."""
    return [s[4 + len(name) :] for s in segments if s[1] == marker and s.startswith(name, 4)]


def jpeg_segments(marker: int, name: bytes, body: bytes) -> bytes:
    """`body` in as many segments as it needs, which is none if it is empty."""
    room = 65533 - len(name)
    parts = (name + body[start : start + room] for start in range(0, len(body), room))
    return b"".join(struct.pack(">BBH", 0xFF, marker, len(part) + 2) + part for part in parts)


def png_chunks(png: bytes, *, header_only: bool = False) -> Iterator[tuple[bytes, bytes]]:
    """The name and content of each chunk but the pixels', or only of those before the pixels."""
    at = len(PNG_SIGNATURE)
    while at + 12 <= len(png):
        size, name = struct.unpack_from(">I4s", png, at)
        if name == b"IEND" or (name == b"IDAT" and header_only):
            return
        if name != b"IDAT":
            yield name, png[at + 8 : at + 8 + size]
        at += size + 12


def png_chunk(name: bytes, body: bytes) -> bytes:
    """A chunk with its length and checksum."""
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
