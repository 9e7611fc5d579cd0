"""Prepares a layout's files as a tensorflow-datasets set, and reads any such set by index."""

import contextlib
import hashlib
import io
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyvips
import tensorflow_datasets as tfds
from filelock import FileLock
from jaxtyping import UInt16
from tensorflow_datasets.core import read_only_builder

from cardie_jax.data.layouts import CATEGORIES, LAYOUTS, DatasetSettings, Layout
from cardie_jax.data.source import read_pair
from cardie_jax.errors import UserError, require, require_choice
from cardie_jax.files.hosts import is_lead
from cardie_jax.files.listing import Skipped
from cardie_jax.files.mirror import Mirror, download_folder
from cardie_jax.files.parallel import map_images, refuse_skipped
from cardie_jax.files.paths import as_path, cache_folder, digest, is_remote, stamp
from cardie_jax.files.reading import read_photo
from cardie_jax.files.srgb import as_dtype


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


Example: TypeAlias = dict[str, UInt16[np.ndarray, "h w 3"]]
"""A "target" and, unless the set is of clean photos, an "input" of the same size."""

CACHE_BYTES = 2 << 30


class ImageSet:
    """Every split of a prepared set, as one sequence. The first 2 GB read stay in memory.

    Attributes:
        table: A row for each example: `image` (its name), `split`, and any categories.
        paired: Whether examples have an input.
        skipped: The files that preparation left out.
        fingerprint: Changes with the names and pixels, wherever the files lie. For a set that
            another builder prepared, it changes with the name, version and sizes of the splits.
    """

    def __init__(self, builder: tfds.core.DatasetBuilder, features: dict[str, str]) -> None:
        info = builder.info
        self.paired = "input" in features
        self._features = features
        self._sources = {str(split): builder.as_data_source(split) for split in info.splits}
        self._cache: dict[int, Example] = {}
        self._room = CACHE_BYTES
        if info.name == CardiePhotos.name:
            rows = info.metadata["images"]
            self.skipped = [Skipped(*row) for row in info.metadata["skipped"]]
            self.fingerprint = digest(([(row["image"], row["digest"]) for row in rows], features))
        else:
            sizes = {split: len(source) for split, source in self._sources.items()}
            rows = [{"image": f"{s}/{i}", "split": s} for s in sizes for i in range(sizes[s])]
            self.skipped = []
            self.fingerprint = digest((info.full_name, sizes, int(info.dataset_size), features))
        self.table = pd.DataFrame(rows).drop(columns="digest", errors="ignore")
        self._places = list(
            zip(self.table.split, self.table.groupby("split").cumcount(), strict=True)
        )

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> Example:
        if index in self._cache:
            return self._cache[index]
        example = self._read(index)
        if (size := sum(image.nbytes for image in example.values())) <= self._room:
            self._room -= size
            self._cache[index] = example
        return example

    def _read(self, index: int) -> Example:
        split, position = self._places[index]
        record = self._sources[split][position]
        example = {side: _as_rgb16(record[name]) for side, name in self._features.items()}
        require(
            len({image.shape for image in example.values()}) == 1,
            f"The two sides of {self.table.image[index]} differ in size: give aligned pairs.",
        )
        return example


def open_dataset(settings: DatasetSettings) -> ImageSet:
    """The set that `settings` describe, prepared first if need be."""
    if settings.dataset not in LAYOUTS:
        return _open_prepared(settings)
    layout = LAYOUTS[settings.dataset](settings)
    builder = tfds.builder_from_directory(prepare(layout, settings))
    sides = [side for side in ("input", "target") if side in builder.info.features]
    images = ImageSet(builder, {side: side for side in sides})
    refuse_skipped(images.skipped, settings.strict)
    return images


def prepared_builder(settings: DatasetSettings) -> tfds.core.DatasetBuilder:
    """Finds a prepared set by its folder or name. tfds is never asked to download one."""
    name, folder = settings.dataset, as_path(settings.dataset)
    if is_remote(folder):
        require(folder.is_dir(), f"dataset={name} is not a folder: give that of dataset_info.json.")
        folder = download_folder(folder)
    else:
        require(
            not is_remote(settings.data_dir) or folder.is_dir(),
            f"A set in object storage goes by its folder: set dataset={settings.data_dir}/…",
        )
    try:
        builder = (
            tfds.builder_from_directory(folder)
            if (folder / "dataset_info.json").exists()
            else read_only_builder.builder_from_files(name, data_dir=data_dir(settings))
        )
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        raise UserError(
            f"dataset={name} is not prepared in {data_dir(settings)}: use fivek, hdrplus, lol, "
            "a prepared set's name with its data_dir, or the folder of its dataset_info.json."
        ) from error
    require(
        builder.info.name != CardiePhotos.name or builder.info.version == CardiePhotos.VERSION,
        f"dataset={name} has version {builder.info.version}, and this release reads "
        f"{CardiePhotos.VERSION}: upgrade cardie_jax, or set inputs to prepare it again.",
    )
    require(
        builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD,
        f"dataset={name} is not stored as ArrayRecord: "
        "prepare it with `tfds build --file_format=array_record`.",
    )
    return builder


def _open_prepared(settings: DatasetSettings) -> ImageSet:
    builder = prepared_builder(settings)
    offered = builder.info.features
    images = sorted(name for name in offered if _is_image(offered[name]))
    features = {"input": settings.input_feature} if settings.input_feature else {}
    features["target"] = settings.target_feature
    for side, name in features.items():
        require_choice(f"{side}_feature", name, images)
    return ImageSet(builder, features)


def _is_image(feature: tfds.features.FeatureConnector) -> bool:
    return isinstance(feature.shape, tuple) and len(feature.shape) == 3


def _as_rgb16(pixels: np.ndarray) -> UInt16[np.ndarray, "h w 3"]:
    return as_dtype(
        pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., :1].repeat(3, -1), np.uint16
    )
