"""Which library decodes which format. Decoders return pixels exactly as they were stored."""

import contextlib
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyvips
import simplejpeg
from jaxtyping import Shaped
from PIL import BmpImagePlugin

from cardie_jax.errors import UserError
from cardie_jax.files.headers import JpegHeader, hides_its_image

MAX_PIXELS = 300_000_000


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


RAW_SUFFIXES = _suffixes(
    "3fr arw cr2 cr3 crw dcr dng erf fff iiq k25 kdc mef mos mrw nef nrw orf pef raf raw rw2 "
    "rwl sr2 srf srw x3f"
)
READ_SUFFIXES = RAW_SUFFIXES | _suffixes(
    "avif bmp gif heic heif hif jfif jpe jpeg jpg mpo pbm pgm png pnm ppm tif tiff webp"
)
UNREAD_SUFFIXES = _suffixes(
    "apng cin dcm dds dpx exr fit fits gpr hdr ico j2k jp2 jpx jxl jxr pam pcx pfm psb psd "
    "qoi sgi svg tga xcf"
)
IMAGE_SUFFIXES = READ_SUFFIXES | UNREAD_SUFFIXES
VIDEO_SUFFIXES = _suffixes("3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv y4m")

_TIFF = re.compile(rb"II[*+]\x00|MM\x00[*+]")
_CONVERT = "convert it to TIFF or PNG"


class UnreadableImage(UserError):
    """One file cannot be used. The message is the reason, without the file's name."""


class Stored(NamedTuple):
    """A decoded file, before orientation and colour management."""

    pixels: Shaped[np.ndarray, "h w channels"]
    """One channel for grey, three for RGB, four for CMYK; never alpha."""
    icc: bytes | None = None
    orientation: int = 1
    developed: bool = False
    """Whether the pixels are known to be sRGB although they carry no profile."""
    alpha: Shaped[np.ndarray, "h w"] | None = None
    full_scale: bool = False
    """Whether the file states its own white level, so that the setting `white` does not apply."""


def is_video(name: str) -> bool:
    """Whether a file's extension is that of a video."""
    return name[name.rfind(".") :].lower() in VIDEO_SUFFIXES


def read_bytes(path: Path) -> bytes:
    """The content of an image file."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImage(f"the file cannot be opened ({error.strerror})") from error


def read_stored(path: Path) -> Stored:
    """Decodes a file's first page."""
    return decode(read_bytes(path), path.suffix)


def decode(data: bytes, suffix: str) -> Stored:
    """Decodes a file by its content; camera raw, with its many headers, also goes by `suffix`."""
    if not data:
        raise UnreadableImage("the file is empty")
    name, decoder = _choose(data, suffix.lower())
    try:
        return decoder(data)
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:  # Each library has its own exceptions for a damaged file.
        raise UnreadableImage(
            f"the {name} file is cut short, damaged, or of a kind that is not read: save it again"
        ) from error


def is_deep(data: bytes) -> bool:
    """Whether a file may have more than 8 bits, judged by its header alone."""
    if data.startswith(b"\x89PNG"):
        return data[24:25] == b"\x10"
    if _TIFF.match(data):
        with contextlib.suppress(pyvips.Error):
            return pyvips.Image.new_from_buffer(data, "").format != "uchar"
        return True
    return data.startswith((b"P2", b"P3", b"P5", b"P6"))


def _choose(data: bytes, suffix: str) -> tuple[str, Callable[[bytes], Stored]]:
    if suffix in RAW_SUFFIXES:
        return "camera raw", _raw
    if _TIFF.match(data) and hides_its_image(data):
        return "camera raw or preview-first TIFF", _raw
    for name, signature, decoder in _FORMATS:
        if signature.match(data):
            return name, decoder
    if suffix in UNREAD_SUFFIXES:
        raise UnreadableImage(f"{suffix[1:].upper()} files are not read: {_CONVERT}")
    raise UnreadableImage(f"the content is not an image in a format that is read: {_CONVERT}")


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImage(
            f"the header claims {width}×{height} pixels, above the limit of "
            f"{MAX_PIXELS // 10**6} megapixels"
        )


def _without_alpha(pixels: np.ndarray, cmyk: bool = False) -> Shaped[np.ndarray, "h w channels"]:
    pixels = np.atleast_3d(pixels)
    return pixels[..., : 4 if cmyk else 3 if pixels.shape[-1] >= 3 else 1]


def _vips(data: bytes, fail_on: str = "error") -> Stored:
    source = pyvips.Source.new_from_memory(data)  # Unlike new_from_buffer, this makes no copy.
    image = pyvips.Image.new_from_source(source, "", access="sequential", fail_on=fail_on)
    _check_size(image.width, image.height)
    icc = image.get("icc-profile-data") if image.get_typeof("icc-profile-data") else None
    orientation = image.get("orientation") if image.get_typeof("orientation") else 1
    developed = image.interpretation in ("lab", "labq", "labs")
    if developed:
        image, icc = image.colourspace("rgb16"), None
    if image.format not in ("uchar", "ushort", "float", "double"):
        raise UnreadableImage(f"pixels of type {image.format} have no white level: save as 16-bit")
    pixels = image.numpy().reshape(image.height, image.width, image.bands)
    colors = _without_alpha(pixels, image.interpretation == "cmyk")
    alpha = pixels[..., colors.shape[-1]] if colors.shape != pixels.shape else None
    return Stored(colors, icc, orientation, developed, alpha)


def _jpeg(data: bytes) -> Stored:
    """Half the cost of pyvips on small files, and libjpeg's complaint comes back per file."""
    header = JpegHeader.of(data)
    height, width, channels = header.shape
    _check_size(width, height)
    try:
        pixels = simplejpeg.decode_jpeg(data, "GRAY" if channels == 1 else "RGB", strict=True)
    except ValueError as error:
        if re.search("premature|bad Huffman|instead of RST", str(error), re.IGNORECASE):
            raise UnreadableImage(f"the JPEG file is cut short or damaged ({error})") from error
        tidied = b"".join([data[:2], *header.segments, data[header.end :]])
        if len(tidied) < len(data):
            return _jpeg(tidied)  # Only the first complaint is heard, and it may hide a worse one.
        return _vips(data)  # Trailing bytes and unusual chroma layouts do the picture no harm.
    return _vips(data) if channels == 4 else Stored(pixels, header.icc, header.orientation)


def _bmp(data: bytes) -> Stored:
    image = BmpImagePlugin.BmpImageFile(io.BytesIO(data))
    _check_size(*image.size)
    return Stored(np.asarray(image.convert("RGB")))


def _netpbm(data: bytes) -> Stored:
    import netpbmfile

    with netpbmfile.NetpbmFile(io.BytesIO(data)) as file:
        _check_size(file.width, file.height)
        values = file.asarray().reshape(-1, file.height, file.width, file.depth)[0]
        if values.dtype == bool:  # In a bitmap, 1 is black.
            return Stored(np.where(values, 0, 255).astype(np.uint8))
        dtype = np.uint8 if file.maxval <= 255 else np.uint16
        scale = np.float32(np.iinfo(dtype).max / file.maxval)
    return Stored(np.rint(values * scale).astype(dtype), full_scale=file.maxval != 65535)


def _heic(data: bytes) -> Stored:
    try:
        import pillow_heif
    except ImportError:
        raise UnreadableImage(f"HEIC needs `pip install pillow-heif`; or {_CONVERT}") from None
    file = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)
    _check_size(*file.size)
    return Stored(_without_alpha(np.array(file)), file.info.get("icc_profile"))


def _raw(data: bytes) -> Stored:
    import rawpy

    with rawpy.RawPy() as raw:
        raw.open_buffer(io.BytesIO(data))
        _check_size(raw.sizes.raw_width, raw.sizes.raw_height)
        pixels = raw.postprocess(
            output_bps=16,
            gamma=(2.4, 12.92),  # sRGB; the default is BT.709.
            use_camera_wb=True,
            no_auto_bright=True,
            adjust_maximum_thr=0.0,  # Keeps white at the sensor's limit, not the photo's peak.
        )
    return Stored(_without_alpha(pixels), developed=True, full_scale=True)


_FORMATS: list[tuple[str, re.Pattern[bytes], Callable[[bytes], Stored]]] = [
    ("JPEG", re.compile(rb"\xff\xd8\xff"), _jpeg),
    ("PNG", re.compile(rb"\x89PNG"), _vips),
    ("TIFF", _TIFF, _vips),
    ("WebP", re.compile(rb"RIFF....WEBP", re.DOTALL), _vips),
    ("GIF", re.compile(rb"GIF8"), lambda data: _vips(data, fail_on="truncated")),
    ("AVIF", re.compile(rb"....ftyp(....){0,6}?avi[fs]", re.DOTALL), _vips),
    ("HEIC", re.compile(rb"....ftyp(hei.|hev.|m[is]f1)", re.DOTALL), _heic),
    ("BMP", re.compile(rb"BM"), _bmp),
    ("PPM", re.compile(rb"P[1-6]\s"), _netpbm),
]
