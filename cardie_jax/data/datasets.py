"""Random access to a prepared tensorflow-datasets set, ours or anyone's."""

from typing import TypeAlias

import numpy as np
import pandas as pd
import tensorflow_datasets as tfds
from jaxtyping import UInt16
from tensorflow_datasets.core import read_only_builder

from cardie_jax.data.builders import CardiePhotos, data_dir, prepare
from cardie_jax.data.layouts import LAYOUTS, DatasetSettings
from cardie_jax.data.listing import Skipped
from cardie_jax.data.mirror import download_folder
from cardie_jax.data.parallel import refuse_skipped
from cardie_jax.data.paths import as_path, digest, is_remote
from cardie_jax.data.srgb import as_dtype
from cardie_jax.errors import UserError, require, require_choice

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
