"""Encodes sRGB pixels, with their metadata and an sRGB profile, and writes them to files."""

import io
import struct
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from jaxtyping import Shaped
from PIL import Image
from PIL.ExifTags import Base

from cardie_jax.errors import require
from cardie_jax.files import headers
from cardie_jax.files.headers import Tag, jpeg_segments, png_chunk
from cardie_jax.files.icc_profiles import output_profile
from cardie_jax.files.metadata import (
    RESOLUTION_TAGS,
    XMP_CHUNK,
    XMP_SEGMENT,
    Metadata,
    descriptive_tags,
)
from cardie_jax.files.paths import as_path
from cardie_jax.files.srgb import as_dtype
from cardie_jax.files.stored_image import UnreadableImage
from cardie_jax.files.writing import write_bytes
from cardie_jax.imaging.color import AnyArray, white

type Page = Shaped[np.ndarray, "h w channels"]
"""Grey or RGB, and then alpha if there are two or four channels."""

QUALITY = 98
"""The default JPEG quality, whose errors stay near one level."""

_FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **{".png": "PNG", ".webp": "WebP", ".bmp": "BMP", ".ppm": "PPM", ".pgm": "PGM"},
}
_CHANNELS = {"JPEG": (1, 3), "BMP": (1, 3), "PPM": (1, 3), "PGM": (1,)}
_BYTES = {"TIFF": 4, "PNG": 2, "PPM": 2, "PGM": 2}
_LONGEST_SIDE = {"JPEG": 65500, "WebP": 16383}


def write_image(
    path: str | Path, image: Shaped[AnyArray, "h w *channels"], *, quality: int = QUALITY
) -> None:
    """Writes an sRGB image in the format that the path's extension names.

    Args:
        path: A JPEG, PNG, TIFF, WebP, BMP, PPM or PGM file. Missing folders are made.
        image: uint8, uint16 or float in [0, 1]; grey or RGB, with or without alpha. TIFF holds
            every dtype, and PNG, PPM and PGM hold uint16. Otherwise it is rounded to 8 bits.
        quality: For JPEG, from 1 to 100. The other formats lose nothing.

    >>> import tempfile
    >>> from cardie_jax import read_image
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_image(f"{folder}/grey.png", np.full((2, 2, 3), 0.2))
    ...     read_image(f"{folder}/grey.png")[0, 0]
    array([51, 51, 51], dtype=uint8)
    """
    path, page = as_path(path), np.atleast_3d(image)
    kind = _FORMATS.get(path.suffix.lower(), "")
    require(kind, f"{path.name} cannot be written: use one of {', '.join(_FORMATS)}.")
    require(
        image.ndim in (2, 3) and page.size and page.shape[-1] <= 4,
        f"An image must have the shape (height, width, 1 to 4 channels), not {image.shape}.",
    )
    if white(page.dtype) == 1:
        page = np.nan_to_num(page.astype(np.float32)).clip(0, 1)
    page = page if page.itemsize <= _BYTES.get(kind, 1) else as_dtype(page, np.uint8)
    require(_holds(kind, page), f"{kind} cannot hold an image of shape {image.shape}: use PNG.")
    write_bytes(path, encode_pages([page], path.suffix, quality=quality))


def check_quality(quality: int) -> None:
    """Refuses a quality that JPEG does not have."""
    require(1 <= quality <= 100, f"quality={quality} is out of range: use 1 to 100.")


def writable_suffix(
    suffix: str, pages: Sequence[Page], *, animated: bool = False, needs_profile: bool = False
) -> str:
    """`suffix`, if its format is written and holds all of `pages`; otherwise PNG's or TIFF's."""
    several = ("PNG", "WebP") if animated else ("TIFF",)

    def fits(kind: str | None) -> bool:
        if kind is None or (len(pages) > 1 and kind not in several):
            return False
        if needs_profile and kind in ("PPM", "PGM") and pages[0].dtype != np.uint8:
            return False
        return all(_holds(kind, page) for page in pages)

    return next(s for s in (suffix, ".png", ".tif") if fits(_FORMATS.get(s.lower())))


def _holds(kind: str, page: Page) -> bool:
    return (
        page.itemsize <= _BYTES.get(kind, 1)
        and page.shape[-1] in _CHANNELS.get(kind, (1, 2, 3, 4))
        and max(page.shape) <= _LONGEST_SIDE.get(kind, 2**31)
    )


def encode_pages(
    pages: Sequence[Page],
    suffix: str,
    metadata: Metadata | None = None,
    *,
    quality: int = QUALITY,
    durations: Sequence[float] = (),
) -> bytes:
    """The content of a file whose `suffix` is a `writable_suffix` for these pages.

    Args:
        pages: One image, the pages of a document, or the frames of an animation.
        suffix: The file's extension.
        metadata: The description to carry over.
        quality: For JPEG.
        durations: For an animation, the milliseconds of each frame.
    """
    check_quality(quality)
    kind, metadata = _FORMATS[suffix.lower()], metadata or Metadata()
    if kind == "TIFF":
        return _tiff(pages, metadata)
    if kind == "WebP" or len(pages) > 1:
        return _webp_or_animation(kind, pages, durations, metadata)
    if kind == "JPEG":
        return _jpeg(pages[0], metadata, quality)
    encoders: dict[str, Callable[[Page, Metadata], bytes]] = {"PNG": _png, "BMP": _bmp}
    return encoders.get(kind, _netpbm)(pages[0], metadata)


def _profile(page: Page) -> bytes:
    return output_profile(grey=page.shape[-1] < 3)


def _jpeg(page: Page, metadata: Metadata, quality: int) -> bytes:
    space, chroma = ("RGB", "444" if quality >= 90 else "420")
    if page.shape[-1] == 1:
        space, chroma = "GRAY", "Gray"
    bare = simplejpeg.encode_jpeg(np.ascontiguousarray(page), quality, space, chroma, fastdct=False)
    own_jfif = headers.split_jpeg(bare)[0][0]
    jfif = [segment for segment in metadata.jpeg_segments if segment[1] == own_jfif[1]]
    segments = [
        # A default JFIF segment would hide the resolution that EXIF states.
        *(jfif[:1] or ([] if metadata.exif else [own_jfif])),
        jpeg_segments(headers.APP1, headers.EXIF_NAME, metadata.exif),
        jpeg_segments(headers.APP1, XMP_SEGMENT, metadata.xmp),
        jpeg_segments(headers.APP2, headers.ICC_NAME + b"\1\1", _profile(page)),
        *(segment for segment in metadata.jpeg_segments if segment not in jfif),
    ]
    return b"".join([bare[:2], *segments, memoryview(bare)[2 + len(own_jfif) :]])


def _png(page: Page, metadata: Metadata) -> bytes:
    """Differences along rows, through libdeflate: several times faster than libpng's default."""
    from imagecodecs import deflate_encode

    height, width, channels = page.shape
    values = np.ascontiguousarray(page, ">" + page.dtype.str[1:]).view(np.uint8).reshape(height, -1)
    rows, pixel = np.ones((height, 1 + values.shape[1]), np.uint8), channels * page.itemsize
    rows[:, 1 : 1 + pixel] = values[:, :pixel]  # Each row starts with its filter's number, 1.
    np.subtract(values[:, pixel:], values[:, :-pixel], out=rows[:, 1 + pixel :])
    data = bytes(deflate_encode(rows, level=1))
    kind = (0, 4, 2, 6)[channels - 1]
    chunks = [
        png_chunk(b"IHDR", struct.pack(">IIBB3x", width, height, 8 * page.itemsize, kind)),
        png_chunk(b"iCCP", b"sRGB\0\0" + zlib.compress(_profile(page))),
        png_chunk(b"eXIf", metadata.exif) if metadata.exif else b"",
        png_chunk(b"iTXt", XMP_CHUNK + bytes(4) + metadata.xmp) if metadata.xmp else b"",
        *metadata.png_chunks,
        *(png_chunk(b"IDAT", data[at : at + 2**20]) for at in range(0, len(data), 2**20)),
        png_chunk(b"IEND", b""),
    ]
    return b"".join([headers.PNG_SIGNATURE, *chunks])


def _tiff(pages: Sequence[Page], metadata: Metadata) -> bytes:
    """Uncompressed. It is assembled here because no TIFF library writes EXIF with deep pixels."""
    exif = headers.exif_directory(metadata.exif)
    order, described = (exif.order, dict(descriptive_tags(exif))) if exif else ("<", {})
    if metadata.xmp:
        described[Base.XMLPacket] = Tag(1, len(metadata.xmp), metadata.xmp)
    starts = np.cumsum([8, *(page.nbytes for page in pages)]).tolist()
    if starts[-1] > 4e9:
        raise UnreadableImage("the result is too large for a TIFF file: split it")
    end = at = starts[-1] + starts[-1] % 2
    directories = []
    for number, page in enumerate(pages, 1):
        tags = {**described, **_layout_tags(page, order, starts[number - 1])}
        directories.append(headers.pack_directory(tags, order, at, last=number == len(pages)))
        at += len(directories[-1])
        described = {n: tag for n, tag in described.items() if n in RESOLUTION_TAGS}
    pixels = [np.ascontiguousarray(page, order + page.dtype.str[1:]).data for page in pages]
    padding = bytes(end - starts[-1])
    return b"".join([headers.tiff_header(order, end), *pixels, padding, *directories])


def _layout_tags(page: Page, order: str, start: int) -> dict[int, Tag]:
    """The fields of a page that is stored as one strip at the offset `start`."""
    height, width, channels = page.shape
    longs = {
        Base.ImageWidth: width,
        Base.ImageLength: height,
        Base.StripOffsets: start,
        Base.RowsPerStrip: height,
        Base.StripByteCounts: page.nbytes,
    }
    shorts = {
        Base.BitsPerSample: [8 * page.itemsize] * channels,
        Base.Compression: [1],
        Base.PhotometricInterpretation: [1 if channels < 3 else 2],
        Base.SamplesPerPixel: [channels],
        Base.SampleFormat: [3 if page.dtype.kind == "f" else 1] * channels,
        Base.ExtraSamples: [] if channels % 2 else [2],  # Alpha that is not premultiplied.
    }
    return {
        **{number: headers.integer_tag(order, value, long=True) for number, value in longs.items()},
        **{number: headers.integer_tag(order, *row) for number, row in shorts.items() if row},
        Base.InterColorProfile: Tag(7, len(_profile(page)), _profile(page)),
    }


def _webp_or_animation(
    kind: str, pages: Sequence[Page], durations: Sequence[float], metadata: Metadata
) -> bytes:
    mode = "RGBA" if any(page.shape[-1] % 2 == 0 for page in pages) else "RGB"
    first, *rest = (_to_pillow(page).convert(mode) for page in pages)
    options = {"save_all": True, "append_images": rest, "duration": list(durations)} if rest else {}
    options |= {"exif": metadata.exif, "xmp": metadata.xmp, "lossless": True, "exact": True}
    return _saved(first, kind, icc_profile=output_profile(grey=False), **options)


def _bmp(page: Page, metadata: Metadata) -> bytes:
    return _saved(_to_pillow(page), "BMP", dpi=metadata.bmp_dpi or (96, 96))


def _netpbm(page: Page, _: Metadata) -> bytes:
    height, width, channels = page.shape
    header = f"P{5 if channels == 1 else 6} {width} {height} {white(page.dtype)}\n".encode()
    return header + page.astype(page.dtype.newbyteorder(">")).tobytes()


def _to_pillow(page: Page) -> Image.Image:
    return Image.fromarray(page[..., 0] if page.shape[-1] == 1 else page)


def _saved(image: Image.Image, kind: str, **options: Any) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()
