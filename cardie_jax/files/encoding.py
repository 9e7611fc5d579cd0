"""Encodes images, and writes them to files."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
from jaxtyping import Shaped
from PIL import Image

from cardie_jax.files.listing import split_suffix
from cardie_jax.files.writing import write_bytes

_EIGHT_BIT_OPTIONS: dict[str, dict[str, Any]] = {
    **{suffix: {"Q": 98} for suffix in (".jpg", ".jpeg", ".jpe", ".jfif")},
    ".webp": {"lossless": True},
}


def writable_name(name: str, dtype: np.dtype) -> str:
    """`name`, if its format is written and holds `dtype`; otherwise with PNG's or TIFF's suffix."""
    stem, suffix = split_suffix(name)
    formats = [".tif", ".tiff"]
    if dtype.kind != "f":
        formats = [".png", *formats, ".ppm"]
    if dtype == np.uint8:
        formats += [".bmp", *_EIGHT_BIT_OPTIONS]
    return name if suffix.lower() in formats else stem + formats[0]


def encode_image(pixels: Shaped[np.ndarray, "h w 3"], suffix: str, **options: Any) -> bytes:
    """The file of an sRGB image in the format that `suffix` names."""
    height, width, _ = pixels.shape
    if suffix == ".ppm":
        header = f"P6 {width} {height} {np.iinfo(pixels.dtype).max}\n".encode()
        return header + pixels.astype(pixels.dtype.newbyteorder(">")).tobytes()
    if suffix == ".bmp":
        Image.fromarray(pixels).save(file := io.BytesIO(), "BMP")
        return file.getvalue()
    space = "rgb16" if pixels.dtype == np.uint16 else "srgb"
    image = pyvips.Image.new_from_array(pixels, interpretation=space)
    options = {"keep": "none", **_EIGHT_BIT_OPTIONS.get(suffix, {}), **options}
    return image.write_to_buffer(suffix, **options)


def write_image(path: Path, pixels: Shaped[np.ndarray, "h w 3"]) -> None:
    """Writes an image under a name that `writable_name` accepts."""
    write_bytes(path, encode_image(pixels, path.suffix.lower()))
