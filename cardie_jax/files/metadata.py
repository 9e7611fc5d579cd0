"""A file's description of its photo, brought up to date for upright sRGB pixels.

EXIF data is edited in place, because the makers' notes within it hold offsets that a rewrite
would break.
"""

import contextlib
import io
import re
import zlib
from typing import NamedTuple

import pyvips
from PIL import BmpImagePlugin
from PIL.ExifTags import IFD, Base, Interop

from cardie_jax.files import headers
from cardie_jax.files.decoders import open_vips, vips_field
from cardie_jax.files.headers import Directory, exif_directory

XMP_SEGMENT = b"http://ns.adobe.com/xap/1.0/\0"
XMP_CHUNK = b"XML:com.adobe.xmp\0"
RESOLUTION_TAGS = Base.XResolution, Base.YResolution, Base.ResolutionUnit

_DESCRIPTIVE_TAGS = {
    *RESOLUTION_TAGS,
    *(Base.DocumentName, Base.ImageDescription, Base.PageName, Base.Software, Base.HostComputer),
    *(Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright, Base.IPTCNAA),
    *(Base.Rating, Base.RatingPercent, *range(Base.XPTitle, Base.XPSubject + 1)),
    *(IFD.Exif, IFD.GPSInfo),
}
_KEPT_SEGMENTS = re.compile(
    rb"\xff(\xe0..JFIF\0|\xe1..http://ns.adobe.com/xmp/extension/|\xed|\xfe)", re.DOTALL
)
"""JFIF's resolution, the rest of a long XMP packet, IPTC, and comments."""
_KEPT_CHUNKS = b"pHYs", b"tEXt", b"zTXt", b"iTXt", b"tIME"
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:\s*=\s*["']|>)\s*)\d""")


class Metadata(NamedTuple):
    """The description of a photo. Each encoder writes the parts that its format can hold."""

    exif: bytes = b""
    """From the TIFF header on."""
    xmp: bytes = b""
    jpeg_segments: tuple[bytes, ...] = ()
    png_chunks: tuple[bytes, ...] = ()
    bmp_dpi: tuple[float, float] | None = None


def read_metadata(data: bytes, size: tuple[int, ...]) -> Metadata:
    """The metadata of a file's content, for its upright sRGB pixels of height and width `size`."""
    found = _as_stored(data)
    return found._replace(
        exif=_updated_exif(found.exif.removeprefix(headers.EXIF_NAME), size),
        xmp=_XMP_ORIENTATION.sub(rb"\g<1>1", found.xmp),
    )


def descriptive_tags(directory: Directory) -> headers.Tags:
    """The fields that describe a photo, without those that describe how its pixels are stored."""
    return {number: tag for number, tag in directory.tree().items() if number in _DESCRIPTIVE_TAGS}


def _as_stored(data: bytes) -> Metadata:
    if data.startswith(b"\xff\xd8"):
        segments, _ = headers.split_jpeg(data)
        exif = b"".join(headers.segment_bodies(segments, headers.APP1, headers.EXIF_NAME))
        xmp = next(iter(headers.segment_bodies(segments, headers.APP1, XMP_SEGMENT)), b"")
        return Metadata(exif, xmp, tuple(filter(_KEPT_SEGMENTS.match, segments)))
    if data.startswith(headers.PNG_SIGNATURE):
        return _of_png(data)
    if first := exif_directory(data):  # TIFF, and most camera raw.
        tags, xmp_tag = descriptive_tags(first), first.tags.get(Base.XMLPacket)
        exif = headers.tiff_header(first.order, 8) + headers.pack_directory(tags, first.order, 8)
        return Metadata(exif if tags else b"", bytes(xmp_tag.data) if xmp_tag else b"")
    if data.startswith(b"BM"):
        return Metadata(bmp_dpi=BmpImagePlugin.BmpImageFile(io.BytesIO(data)).info.get("dpi"))
    with contextlib.suppress(pyvips.Error):  # libvips reads the headers of WebP, AVIF and HEIC.
        image = open_vips(data)
        return Metadata(vips_field(image, "exif-data", b""), vips_field(image, "xmp-data", b""))
    return Metadata()


def _of_png(data: bytes) -> Metadata:
    exif, xmp, kept = b"", b"", []
    for name, body in headers.png_chunks(data):
        if name == b"eXIf":
            exif = body
        elif name == b"iTXt" and body.startswith(XMP_CHUNK):
            xmp = _international_text(body.removeprefix(XMP_CHUNK))
        elif name in _KEPT_CHUNKS:
            kept.append(headers.png_chunk(name, body))
    return Metadata(exif, xmp, png_chunks=tuple(kept))


def _international_text(body: bytes) -> bytes:
    """The first 16 MiB of an iTXt chunk's text, given the bytes after its keyword."""
    text = body[2:].split(b"\0", 2)[-1]
    with contextlib.suppress(zlib.error):
        return zlib.decompressobj().decompress(text, 2**24) if any(body[:1]) else text
    return b""


def _updated_exif(exif: bytes, size: tuple[int, ...]) -> bytes:
    """Upright, in sRGB, and without the thumbnail, which shows the photo as it was."""
    if (first := exif_directory(edited := bytearray(exif))) is None:
        return b""
    with contextlib.suppress(*headers.DAMAGED_TAGS):
        first.overwrite(Base.Orientation, 1)
        first.link[:] = bytes(len(first.link))
        if camera := first.child(IFD.Exif):
            camera.overwrite(Base.ColorSpace, 1)
            camera.overwrite(Base.ExifImageHeight, size[0])
            camera.overwrite(Base.ExifImageWidth, size[1])
        interop = first.child(IFD.Exif, IFD.Interop)
        if interop and (index := interop.tags.get(Interop.InteropIndex)):
            memoryview(index.data)[:3] = b"R98"
    return bytes(edited)
