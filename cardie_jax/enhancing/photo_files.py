"""Applies an operator to a photo's file, and keeps everything in it but the picture's colours."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped

from cardie_jax.enhancing.adapters import NoiseOperator, Operator
from cardie_jax.files.decoders import decode_pages, is_video, read_bytes
from cardie_jax.files.encoding import Page, encode_pages, writable_suffix
from cardie_jax.files.metadata import read_metadata
from cardie_jax.files.reading import Photo, to_photo
from cardie_jax.imaging.color import LUMA
from cardie_jax.imaging.picture import bounding_box, crop_to_picture


class EnhancedFile(NamedTuple):
    """The results for all the pages of one file."""

    data: bytes
    """The content of the input file."""
    first: Photo
    """Its first page, before the operator."""
    pages: list[Page]
    durations: list[float]
    """For an animation, the milliseconds of each frame; otherwise empty."""
    out_of_range: bool

    def suffix(self, wanted: str, *, needs_profile: bool) -> str:
        """`wanted`, if that format can hold the results, and otherwise the extension of another."""
        animated = bool(self.durations)
        return writable_suffix(wanted, self.pages, animated=animated, needs_profile=needs_profile)

    def encode(self, suffix: str, *, quality: int, keep_metadata: bool) -> bytes:
        """The content of the output file."""
        metadata = read_metadata(self.data, self.first.size) if keep_metadata else None
        return encode_pages(self.pages, suffix, metadata, quality=quality, durations=self.durations)


def enhance_file(operator: Operator, path: Path, name: str, **decoding: Any) -> EnhancedFile:
    """Enhances every page or frame of an image file. `decoding` goes to `to_photo`."""
    data = read_bytes(path)
    photos, pages, durations = list[Photo](), list[Page](), []
    out_of_range = False
    for number, stored in enumerate(decode_pages(data, path.suffix)):
        photo = to_photo(stored, name, **decoding)
        pages.append(enhance_photo(operator, photo, f"{name}#{number}" if number else name))
        photos, out_of_range = photos or [photo], out_of_range or photo.out_of_range
        durations += [] if stored.duration is None else [stored.duration]
    return EnhancedFile(data, photos[0], pages, durations, out_of_range)


def enhance_photo(operator: Operator, photo: Photo, name: str) -> Page:
    """The result with the photo's own channels. Bars and transparent pixels stay as they were."""
    picture, mask = crop_to_picture(photo.pixels, photo.mask)
    result = operator(picture, name=name, mask=mask)
    if photo.mask is not None:
        whole, box = photo.pixels.copy(), bounding_box(photo.mask)
        np.copyto(whole[box], result, where=photo.mask[box][..., None])
        result = whole
    if photo.grey:
        # A weighted mean of the channels would average a third of their separate noise away.
        result = result[..., 1:2] if isinstance(operator, NoiseOperator) else _luma(result)
    return result if photo.alpha is None else np.dstack([result, photo.alpha])


def _luma(pixels: Shaped[np.ndarray, "h w 3"]) -> Shaped[np.ndarray, "h w 1"]:
    luma = (pixels @ np.array(LUMA, np.float32))[..., None]
    return luma.clip(0, 1) if pixels.dtype.kind == "f" else np.rint(luma).astype(pixels.dtype)


def spare_stems(names: Sequence[str]) -> dict[str, str]:
    """For each file, the stem of its output if that needs another extension.

    A file keeps its stem unless another shares it: `a.gif` beside `a.png` gives `a.gif.png`.
    Case is ignored, as some file systems ignore it.
    """

    def key(name: str, stem: str) -> tuple[bool, str]:
        return is_video(name), stem.casefold()

    stems = {name: name.removesuffix(PurePosixPath(name).suffix) for name in names}
    uses = Counter(key(*item) for item in stems.items())
    for name in [name for name, stem in stems.items() if uses[key(name, stem)] > 1]:
        stems[name] = name
        while key(name, stems[name]) in uses:
            stems[name] += "_"
        uses[key(name, stems[name])] += 1
    return stems
