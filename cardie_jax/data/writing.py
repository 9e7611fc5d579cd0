"""Writes files so that they appear whole or not at all."""

import contextlib
import io
import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyvips
from jaxtyping import Shaped
from PIL import Image

from cardie_jax.data.listing import split_suffix

_PATH_COLUMNS = ("image", "target", "output", "duplicate_of", "shared_with")
_FORMULA = r"^(?=[=+\-@\s])"

_EIGHT_BIT_OPTIONS: dict[str, dict[str, Any]] = {
    **{suffix: {"Q": 98} for suffix in (".jpg", ".jpeg", ".jpe", ".jfif")},
    ".webp": {"lossless": True},
}


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a hidden path to write to, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Writes a whole file."""
    with atomic(path) as partial:
        partial.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    """Writes strict JSON: a NaN is an error here rather than in the reader."""
    write_bytes(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Writes a CSV file in which no cell is a formula to a spreadsheet.

    A path that would be one gains "./", so it stays a valid path; other text gains "'".
    """
    guarded = {
        column: table[column].replace(
            _FORMULA, "./" if column in _PATH_COLUMNS else "'", regex=True
        )
        for column in table.select_dtypes(["str", "object"])
    }
    table = table.assign(**guarded)
    table.columns = pd.Index(pd.Series(table.columns).replace(_FORMULA, "'", regex=True))
    with atomic(path) as partial:
        table.to_csv(partial, index=False, lineterminator="\n", float_format="%.7g")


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
