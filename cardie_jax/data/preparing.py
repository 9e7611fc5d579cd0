"""Decodes a layout's files once, into a folder with a file of tiles for each example.

Each file is named after its sources and their stamps. So a preparation that was stopped carries
on, a changed photo is prepared alone, and hosts that share the folder share the work.
"""

import hashlib
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyvips
from jaxtyping import Shaped

from cardie_jax.data.layouts import CATEGORIES, DatasetSettings, Entry, Layout
from cardie_jax.data.source import read_pair
from cardie_jax.data.tiles import TiledExample, encode_tiles
from cardie_jax.errors import require
from cardie_jax.files.listing import Skipped
from cardie_jax.files.parallel import map_images
from cardie_jax.files.paths import as_path, digest, stamp
from cardie_jax.files.reading import read_photo
from cardie_jax.files.srgb import as_dtype
from cardie_jax.files.versioned import read_versioned
from cardie_jax.files.writing import write_bytes, write_json
from cardie_jax.imaging.picture import crop_to_picture

INDEX = "dataset_info.json"
NAME, VERSION = "cardie_tiles", "2.0.0"


def data_dir(settings: DatasetSettings) -> Path:
    """Where prepared sets are kept."""
    folder = settings.data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    return as_path(folder).resolve()


def read_index(folder: Path) -> dict[str, Any]:
    """A prepared set's `images`, a row for each example, and the files that were `skipped`."""
    fix = "delete its folder to prepare the set again"
    keys = "state", "images", "skipped"
    return read_versioned(folder / INDEX, VERSION, lambda saved: {k: saved[k] for k in keys}, fix)


def prepare(layout: Layout, settings: DatasetSettings) -> tuple[Path, dict[str, Any]]:
    """The folder and the index of the prepared set, brought up to date with the files."""
    require(settings.max_side >= 0, "max_side cannot be negative: use 0 to keep every pixel.")
    origin, state = origin_and_state(layout, settings)
    folder = data_dir(settings) / "cardie" / f"{origin}-tiles"
    earlier = read_index(folder) if (folder / INDEX).exists() else {}
    if earlier.get("state") == state:
        return folder, earlier
    skipped = list(layout.skipped)
    rows = _prepare_all(layout, settings, folder, skipped)
    index = {"state": state, "images": rows, "skipped": sorted(skipped)}
    if jax.process_index() == 0:
        write_json(folder / INDEX, {"name": NAME, "version": VERSION, **index})
        listed = {row["file"] for row in earlier.get("images", [])}
        for outdated in listed - {row["file"] for row in rows}:
            (folder / Path(outdated).name).unlink(missing_ok=True)
    return folder, index


def origin_and_state(layout: Layout, s: DatasetSettings) -> tuple[str, str]:
    """Two digests: of the folders and the reading settings, and of the files' current stamps."""
    folders = [str(as_path(f).resolve()) for f in (s.inputs, s.targets, s.developed) if f]
    origin = (
        folders,
        s.pair,
        s.expert,
        s.linear,
        s.max_side,
        layout.register,
        *filter(None, [s.white]),
    )
    files = [
        (name, entry.input and stamp(entry.input), stamp(entry.target), entry.categories)
        for name, entry in layout.entries.items()
    ]
    return f"{layout.kind}_{digest(origin)}", digest((files, layout.skipped))


def _prepare_all(
    layout: Layout, settings: DatasetSettings, folder: Path, skipped: list[Skipped]
) -> list[dict[str, Any]]:
    """The index's rows. Each host starts at another example, and reuses other hosts' files."""

    def prepare_one(name: str) -> dict[str, Any]:
        entry = layout.entries[name]
        sources = [(str(path), stamp(path)) for path in (entry.input, entry.target) if path]
        path = folder / f"{digest((name, sources))}.tiles"
        if path.exists():
            pixels = TiledExample(path).header["digest"]
        else:
            views = _read(entry, layout.register, settings)
            write_bytes(path, encode_tiles(views, digest=(pixels := _pixel_digest(views))))
        row = {"image": name, "split": entry.split, "digest": pixels, "file": path.name}
        return row | dict(zip(CATEGORIES, entry.categories, strict=False))

    names = list(layout.entries)
    start = len(names) * jax.process_index() // jax.process_count()
    mine, threads = names[start:] + names[:start], settings.threads
    rows = dict(map_images(prepare_one, mine, skipped, label="Preparing", threads=threads))
    splits = dict.fromkeys(entry.split for entry in layout.entries.values())
    return [rows[n] for split in splits for n in names if n in rows and rows[n]["split"] == split]


def _read(entry: Entry, register: bool, settings: DatasetSettings) -> dict[str, np.ndarray]:
    """The example's views, without any bars."""
    if entry.input:
        pair = read_pair(entry.input, entry.target, register=register, **settings.decoding)
        photos = dict(zip(("input", "target"), pair, strict=True))
    else:
        photos = {"target": read_photo(entry.target, **settings.decoding)}
    pictures = {name: crop_to_picture(p.pixels, p.mask)[0] for name, p in photos.items()}
    return {name: _as_stored(pixels, settings.max_side) for name, pixels in pictures.items()}


def _as_stored(pixels: Shaped[np.ndarray, "h w 3"], side: int) -> Shaped[np.ndarray, "y x 3"]:
    """The photo, shrunk to the long `side`, as uint16; an unshrunk 8-bit photo stays uint8."""
    if not side or max(pixels.shape[:2]) <= side:
        return pixels if pixels.dtype == np.uint8 else as_dtype(pixels, np.uint16)
    deep = pyvips.Image.new_from_array(np.ascontiguousarray(as_dtype(pixels, np.uint16)))
    return deep.resize(side / max(pixels.shape[:2])).numpy()


def _pixel_digest(views: dict[str, np.ndarray]) -> str:
    """A digest of the pixels at 16 bits, by which a stopped training recognises its data."""
    content = hashlib.sha256(str(views["target"].shape).encode())
    for view in views.values():
        content.update(np.ascontiguousarray(as_dtype(view, np.uint16)).data)
    return content.hexdigest()[:16]
