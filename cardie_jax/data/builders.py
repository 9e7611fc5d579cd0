"""Prepares a layout's files as a tensorflow-datasets set: ArrayRecord files of 16-bit sRGB."""

import contextlib
import hashlib
import io
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
import tensorflow_datasets as tfds
from filelock import FileLock
from jaxtyping import UInt16

from cardie_jax.data.hosts import is_lead
from cardie_jax.data.layouts import CATEGORIES, DatasetSettings, Layout
from cardie_jax.data.mirror import Mirror
from cardie_jax.data.parallel import map_images
from cardie_jax.data.paths import as_path, cache_folder, digest, is_remote, stamp
from cardie_jax.data.reading import read_pair, read_photo
from cardie_jax.data.srgb import as_dtype
from cardie_jax.errors import require


class CardiePhotos(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Inputs and targets, or clean targets alone, in the order of their layout.

    The metadata holds a row for each example (`images`), with a digest of its pixels, and the
    files that were `skipped`. This is a shard-based builder because the generator-based one needs
    TensorFlow as soon as a split passes 1 GB.
    """

    VERSION = tfds.core.Version("1.0.0")
    code_path = None  # There are no checksums to find, which would need importlib_resources.

    def __init__(self, layout: Layout, settings: DatasetSettings, folder: Path) -> None:
        self.layout, self.settings = layout, settings
        self.sides = ("target",) if layout.kind == "clean" else ("input", "target")
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        image = tfds.features.Tensor(shape=(None, None, 3), dtype=np.uint16, encoding="bytes")
        features = {"image": tfds.features.Text(), **dict.fromkeys(self.sides, image)}
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(images=[], skipped=list(self.layout.skipped)),
            disable_shuffling=True,
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list]:
        splits = dict.fromkeys(entry.split for entry in self.layout.entries.values())
        return {split: [partial(self._examples, split)] for split in splits}

    def _examples(self, split: str) -> Iterator[tuple[str, dict[str, Any]]]:
        entries, metadata = self.layout.entries, self.info.metadata
        names = [name for name, entry in entries.items() if entry.split == split]
        skipped, threads = metadata["skipped"], self.settings.threads
        read = map_images(self._read, names, skipped, label="Preparing", threads=threads, ahead=1)
        for name, (sides, pixels) in read:
            row = {"image": name, "split": split, "digest": pixels}
            metadata["images"].append(row | dict(zip(CATEGORIES, entries[name].categories)))  # noqa: B905
            example = {"image": name, **sides}
            yield name, example
            example.clear()  # The writer keeps every example, only to count them.

    def _read(self, name: str) -> tuple[dict[str, np.ndarray], str]:
        before, after, *_ = self.layout.entries[name]
        linear, register = self.settings.linear, self.layout.register
        photos = (
            read_pair(before, after, linear=linear, register=register)
            if before
            else [read_photo(after, linear=linear)]
        )
        images = [
            _shrink(np.ascontiguousarray(as_dtype(photo.pixels, np.uint16)), self.settings.max_side)
            for photo in photos
        ]
        content = hashlib.sha256(str(images[0].shape).encode())
        for image in images:
            content.update(image.data)
        return dict(zip(self.sides, images, strict=True)), content.hexdigest()[:16]


def prepare(layout: Layout, settings: DatasetSettings) -> Path:
    """The folder of the prepared set, made on first use and again when a file has changed."""
    require(settings.max_side >= 0, "max_side cannot be negative: use 0 to keep every pixel.")
    current = _folder_name(layout, settings)
    origin = current.rpartition("_")[0]
    with _own_folder(data_dir(settings) / "cardie", origin) as root:
        with contextlib.redirect_stdout(io.StringIO()):
            builder = CardiePhotos(layout, settings, root / current)
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
        for outdated in set(root.glob(f"{origin}_*")) - {root / current}:
            shutil.rmtree(outdated)
    return Path(builder.data_dir)


@contextlib.contextmanager
def _own_folder(root: Path, origin: str) -> Iterator[Path]:
    """A locked local folder for a set. ArrayRecord needs one, so object storage is mirrored."""
    locks = cache_folder() if is_remote(root) else root
    locks.mkdir(parents=True, exist_ok=True)
    with FileLock(locks / f".{origin}.lock"):
        mirror = Mirror(root / origin, "datasets") if is_remote(root) else None
        yield mirror.local if mirror else root
        if mirror and is_lead():
            mirror.push()


def data_dir(settings: DatasetSettings) -> Path:
    """Where prepared sets are kept."""
    folder = settings.data_dir or tfds.core.constants.get_default_data_dir()
    return as_path(folder).resolve()


def _folder_name(layout: Layout, s: DatasetSettings) -> str:
    """Says where the files come from and how they are read, then what state they are in."""
    folders = [str(as_path(f).resolve()) for f in (s.inputs, s.targets, s.developed) if f]
    origin = folders, s.pair, s.expert, s.linear, s.max_side, layout.register
    files = [
        (name, entry.input and stamp(entry.input), stamp(entry.target), entry.categories)
        for name, entry in layout.entries.items()
    ]
    return f"{layout.kind}_{digest(origin)}_{digest((files, layout.skipped))}"


def _shrink(pixels: UInt16[np.ndarray, "h w 3"], side: int) -> UInt16[np.ndarray, "y x 3"]:
    if not side or max(pixels.shape[:2]) <= side:
        return pixels
    return pyvips.Image.new_from_array(pixels).resize(side / max(pixels.shape[:2])).numpy()
