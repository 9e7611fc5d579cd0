"""A decoder for each image format. Each returns the pixels as they were stored."""

import contextlib
import io
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
import simplejpeg
from PIL import BmpImagePlugin, Image, ImageSequence
from PIL.ExifTags import Base

from cardie_jax.files import headers, icc_profiles
from cardie_jax.files.headers import (
    EXIF_NAME,
    PNG_SIGNATURE,
    TIFF_SIGNATURE,
    Directory,
    exif_directory,
    hides_its_image,
    png_chunks,
)
from cardie_jax.files.stored_image import (
    MAX_PIXELS,
    Stored,
    UnreadableImage,
    check_size,
    split_alpha,
    stretched,
    with_cicp,
    with_exif,
    with_nclx,
)
from cardie_jax.imaging.color import white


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

NO_VIDEOS = "only enhance, and audit without targets, read videos"

_CONVERT = "convert it to TIFF or PNG"
_NCLX = re.compile(rb"colrnclx(..)(..)", re.DOTALL)
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _CMYK, _CIELAB, _ICCLAB = 0, 1, 2, 3, 5, 8, 9


def is_video(name: str) -> bool:
    """Whether a file's extension is that of a video."""
    return name[name.rfind(".") :].lower() in VIDEO_SUFFIXES


def is_deep(data: bytes) -> bool:
    """Whether a file may hold more than 8 bits on an unstated scale, judged by its header."""
    if first := exif_directory(data):
        return first.integer(Base.BitsPerSample) >= 16
    if data.startswith(PNG_SIGNATURE):
        return data[24:25] == b"\x10"
    return data.startswith((b"P2", b"P3", b"P5", b"P6"))


def read_bytes(path: Path) -> bytes:
    """The content of an image file."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImage(f"the file cannot be opened ({error.strerror})") from error


def decode(data: bytes, suffix: str) -> Stored:
    """Decodes a file's first page, by its content; camera raw also goes by `suffix`."""
    name, decoder = _choose(data, suffix.lower())
    with _explaining_damage(name):
        return decoder(data)


def decode_pages(data: bytes, suffix: str) -> Iterator[Stored]:
    """Decodes every page of a document, or every frame of an animation."""
    name, decoder = _choose(data, suffix.lower())
    pixels = 0
    with _explaining_damage(name):
        for page in _pages(name, data, decoder(data)):
            pixels += page.pixels[..., 0].size
            if pixels > MAX_PIXELS:
                raise UnreadableImage(f"its pages pass {MAX_PIXELS // 10**6} megapixels: split it")
            yield page


def _pages(name: str, data: bytes, first: Stored) -> Iterator[Stored]:
    if _is_animated(name, data):
        for frame in ImageSequence.Iterator(Image.open(io.BytesIO(data))):
            pixels, alpha, *_ = _from_pillow(frame)
            yield first._replace(pixels=pixels, alpha=alpha, duration=frame.info.get("duration", 0))
        return
    yield first
    if name == "TIFF":
        for page, directory in enumerate(Directory(data).chain()):
            if page and not directory.integer(Base.NewSubfileType) & 0b101:  # Previews and masks.
                yield _tiff(data, page, directory)
    elif name == "HEIC":
        yield from (_heic_image(image) for image in _open_heic(data) if not image.info["primary"])


def _is_animated(name: str, data: bytes) -> bool:
    if name in ("GIF", "WebP"):
        return vips_field(open_vips(data), "n-pages", 1) > 1
    if name == "PNG":
        return b"acTL" in dict(png_chunks(data, header_only=True))
    return name == "AVIF" and data[8:12] == b"avis"


@contextlib.contextmanager
def _explaining_damage(name: str) -> Iterator[None]:
    try:
        yield
    except UnreadableImage, MemoryError:
        raise
    except Exception as error:  # Each library has its own exceptions for a damaged file.
        raise UnreadableImage(
            f"the {name} file is cut short, damaged, or of a kind that is not read: save it again"
        ) from error


def _choose(data: bytes, suffix: str) -> tuple[str, Callable[[bytes], Stored]]:
    if not data:
        raise UnreadableImage("the file is empty")
    if suffix in RAW_SUFFIXES:
        return "camera raw", _raw
    if TIFF_SIGNATURE.match(data) and hides_its_image(data):
        return "camera raw or preview-first TIFF", _raw
    for name, signature, decoder in _FORMATS:
        if signature.match(data):
            return name, decoder
    if suffix in UNREAD_SUFFIXES:
        raise UnreadableImage(f"{suffix[1:].upper()} files are not read: {_CONVERT}")
    if suffix in VIDEO_SUFFIXES:
        raise UnreadableImage(NO_VIDEOS)
    raise UnreadableImage(f"the content is not an image in a format that is read: {_CONVERT}")


def open_vips(data: bytes, **options: Any) -> pyvips.Image:
    """Reads a file's header with libvips, which decodes the pixels on demand."""
    source = pyvips.Source.new_from_memory(data)  # Unlike new_from_buffer, this makes no copy.
    return pyvips.Image.new_from_source(source, "", access="sequential", **options)


def vips_field(image: pyvips.Image, name: str, default: Any) -> Any:
    """A field of an image's header, which need not be there."""
    return image.get(name) if image.get_typeof(name) else default


def _vips(data: bytes, fail_on: str = "error", *, oriented: bool = False, **options: Any) -> Stored:
    image = open_vips(data, fail_on=fail_on, **options)
    check_size(image.width, image.height)
    pixels = image.numpy().reshape(image.height, image.width, image.bands)
    stored = split_alpha(pixels, image.interpretation == "cmyk")
    stored = stored._replace(icc=vips_field(image, "icc-profile-data", None))
    exif = vips_field(image, "exif-data", b"").removeprefix(EXIF_NAME)
    return stored if oriented else with_exif(stored, exif_directory(exif))


def _jpeg(data: bytes) -> Stored:
    """Uses simplejpeg, which halves pyvips' cost on small files and reports each file's damage."""
    segments, end = headers.split_jpeg(data)
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
        check_size(width, height)
        if space in ("CMYK", "YCCK"):
            simplejpeg.decode_jpeg(data, "CMYK", strict=True)  # libvips would miss a cut.
            return _vips(data)
        pixels = simplejpeg.decode_jpeg(data, "GRAY" if space == "Gray" else "RGB", strict=True)
    except UnreadableImage:
        raise
    except ValueError as error:
        if re.search("premature|bad Huffman|instead of RST", str(error), re.IGNORECASE):
            raise UnreadableImage(f"the JPEG file is cut short or damaged ({error})") from error
        tidied = b"".join([data[:2], *segments, data[end:]])
        if len(tidied) < len(data):
            return _jpeg(tidied)  # libjpeg reports one warning, which may hide a worse one.
        return _vips(data)  # Trailing bytes and unusual chroma layouts do the picture no harm.
    # Each part of a profile starts with its own number and the number of parts.
    parts = sorted(headers.segment_bodies(segments, headers.APP2, headers.ICC_NAME))
    icc = b"".join(part[2:] for part in parts) if parts and parts[0][1] == len(parts) else None
    exif = b"".join(headers.segment_bodies(segments, headers.APP1, EXIF_NAME))
    return with_exif(Stored(pixels, icc=icc), exif_directory(exif))


def _png(data: bytes) -> Stored:
    """The chunks that state colour rank as PNG's standard has them: cICP, iCCP, sRGB, the rest."""
    stored, chunks = _vips(data, unlimited=True), dict(png_chunks(data, header_only=True))
    if cicp := chunks.get(b"cICP"):
        stored = with_cicp(stored, *cicp[:2])
        if not cicp[3]:
            raise UnreadableImage("its levels have video's limited range: save it with full range")
        return stored
    if stored.icc:
        return stored
    if b"sRGB" in chunks:
        return stored._replace(icc=icc_profiles.srgb_profile(grey=stored.grey))
    colors = tuple(np.frombuffer(chunks.get(b"cHRM", b""), ">u4") / 1e5)
    gamma = 1e5 / inverse if (inverse := int.from_bytes(chunks.get(b"gAMA", b""))) else 0
    return stored._replace(icc=icc_profiles.calibrated_profile(colors, gamma, grey=stored.grey))


def _tiff(data: bytes, page: int = 0, directory: Directory | None = None) -> Stored:
    directory = directory or Directory(data)
    check_size(directory.integer(Base.ImageWidth), directory.integer(Base.ImageLength))
    stored = None
    if directory.integer(Base.PhotometricInterpretation) not in (_CIELAB, _ICCLAB):
        with contextlib.suppress(pyvips.Error):
            stored = _vips(data, page=page, unlimited=True)  # The pixel limit replaces libtiff's.
    stored = stored or _unusual_tiff(data, page)
    if directory.integer(Base.ExtraSamples, 2) == 0:  # The extra channel is not opacity.
        stored = stored._replace(alpha=None)
    return with_exif(stored, directory)


def _unusual_tiff(data: bytes, index: int) -> Stored:
    """Lab, packed bits, planar tiles, and the compressions that libvips lacks."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages[index].aspage()
        values, refilled = (page.asarray(squeeze=False, maxworkers=1, fillvalue=v) for v in (0, 1))
        if not np.array_equal(values, refilled, equal_nan=True):
            raise ValueError("tifffile filled in what the file lacks")
        values = np.moveaxis(values[:, 0], 0, -1)
        icc, kind, bits = page.iccprofile, page.photometric, page.bitspersample
        colormap = page.colormap
    values = values.reshape(*values.shape[:2], -1)
    if kind in (_CIELAB, _ICCLAB):
        return _from_lab(values, signed=kind == _CIELAB)
    if kind == _PALETTE and colormap is not None:
        return Stored(colormap.T[values[..., 0]], icc=icc, full_scale=True)
    if kind not in (_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _CMYK):
        raise ValueError(f"photometric interpretation {kind}")
    packed = bits < 16 and bits != 8
    stored = split_alpha(stretched(values, 2**bits - 1) if packed else values, kind == _CMYK)
    pixels = white(stored.pixels.dtype) - stored.pixels if kind == _MIN_IS_WHITE else stored.pixels
    return stored._replace(pixels=pixels, icc=icc, full_scale=packed)


def _from_lab(values: np.ndarray, *, signed: bool) -> Stored:
    stored = split_alpha(values)
    lab = stored.pixels.astype(np.float32)
    if values.dtype.kind != "f":
        step = 256 ** (values.itemsize - 1)
        lab[..., 0] *= 100 / (white(values.dtype) if signed else 255 * step)
        lab[..., 1:] = (lab[..., 1:] / step + 128 * signed) % 256 - 128
    pixels = np.rint(icc_profiles.lab_to_srgb(lab) * 65535).astype(np.uint16)
    return stored._replace(pixels=pixels, icc=icc_profiles.srgb_profile(), full_scale=True)


def _avif(data: bytes) -> Stored:
    stored = _vips(data, oriented=True)._replace(full_scale=True)
    nclx = _NCLX.search(data, 0, data.find(b"mdat"))
    return with_nclx(stored, *map(int.from_bytes, nclx.groups())) if nclx else stored


def _open_heic(data: bytes) -> Any:
    try:
        import pillow_heif
    except ImportError:
        raise UnreadableImage(f"HEIC needs `pip install pillow-heif`; or {_CONVERT}") from None
    return pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)


def _heic(data: bytes) -> Stored:
    return _heic_image(_open_heic(data))


def _heic_image(image: Any) -> Stored:
    check_size(*image.size)
    stored = split_alpha(np.array(image))
    stored = stored._replace(icc=image.info.get("icc_profile"), full_scale=True)
    if nclx := image.info.get("nclx_profile"):
        return with_nclx(stored, nclx["color_primaries"], nclx["transfer_characteristics"])
    return stored


def _from_pillow(image: Image.Image) -> Stored:
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return split_alpha(np.asarray(image.convert(mode + "A" * image.has_transparency_data)))


def _bmp(data: bytes) -> Stored:
    image = BmpImagePlugin.BmpImageFile(io.BytesIO(data))
    check_size(*image.size)
    stored = _from_pillow(image)
    if data[14] == 124 and data[70:74] == b"DEBM":  # A version 5 header with an embedded profile.
        start, size = struct.unpack_from("<II", data, 126)
        return stored._replace(icc=data[14 + start : 14 + start + size])
    return stored


def _netpbm(data: bytes) -> Stored:
    import netpbmfile

    with netpbmfile.NetpbmFile(io.BytesIO(data)) as file:
        check_size(file.width, file.height)
        values = file.asarray().reshape(-1, file.height, file.width, file.depth)[0]
        if values.dtype == bool:  # In a bitmap, 1 is black.
            return Stored(stretched(~values, 1))
        return Stored(stretched(values, file.maxval), full_scale=file.maxval != 65535)


def _raw(data: bytes) -> Stored:
    import rawpy

    with rawpy.RawPy() as raw:
        raw.open_buffer(io.BytesIO(data))
        check_size(raw.sizes.raw_width, raw.sizes.raw_height)
        pixels = raw.postprocess(
            output_bps=16,
            gamma=(2.4, 12.92),  # sRGB; the default is BT.709.
            use_camera_wb=True,
            no_auto_bright=True,
            adjust_maximum_thr=0.0,  # Keeps white at the sensor's limit, not the photo's peak.
        )
    return Stored(
        pixels, icc=icc_profiles.srgb_profile(grey=pixels.shape[-1] == 1), full_scale=True
    )


_FORMATS: list[tuple[str, re.Pattern[bytes], Callable[[bytes], Stored]]] = [
    ("JPEG", re.compile(rb"\xff\xd8\xff"), _jpeg),
    ("PNG", re.compile(rb"\x89PNG"), _png),
    ("TIFF", TIFF_SIGNATURE, _tiff),
    ("WebP", re.compile(rb"RIFF....WEBP", re.DOTALL), _vips),
    ("GIF", re.compile(rb"GIF8"), lambda data: _vips(data, fail_on="truncated")),
    ("AVIF", re.compile(rb"....ftyp(....){0,6}?avi[fs]", re.DOTALL), _avif),
    ("HEIC", re.compile(rb"....ftyp(hei.|hev.|m[is]f1)", re.DOTALL), _heic),
    ("BMP", re.compile(rb"BM"), _bmp),
    ("PPM", re.compile(rb"P[1-6]\s"), _netpbm),
]
