"""Reads a prepared set by index: one of ours, or a tensorflow-datasets set in ArrayRecord files."""

import abc
import functools
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import UInt16

from cardie_jax.data.crops import Examples
from cardie_jax.data.layouts import LAYOUTS, DatasetSettings
from cardie_jax.data.preparing import INDEX, NAME, data_dir, origin_and_state, prepare, read_index
from cardie_jax.data.tiles import OVERVIEW_SIDE, TiledExample, Views
from cardie_jax.errors import UserError, require, require_choice
from cardie_jax.files.listing import Skipped
from cardie_jax.files.mirror import MANIFEST, Mirror, download_folder
from cardie_jax.files.parallel import refuse_skipped
from cardie_jax.files.paths import as_path, cache_folder, digest, is_remote
from cardie_jax.files.srgb import as_dtype
from cardie_jax.files.versioned import require_version
from cardie_jax.files.writing import write_bytes

if TYPE_CHECKING:
    from tensorflow_datasets.core import DatasetBuilder

CACHE_BYTES = 2 << 30
SPARE_DISK_BYTES = 20 << 30
"""A set in object storage is copied to this machine for as long as this much disk stays free."""
_RECORDS_NAME, _RECORDS_VERSION = "cardie_photos", "1.0.0"
"""Our own sets of release 0.1, which are tensorflow-datasets sets of whole 16-bit photos."""


class ImageSet(abc.ABC):
    """Every split of a prepared set, as one sequence of 16-bit examples.

    The first 2 GB that are read stay in memory.

    Attributes:
        table: A row for each example: `image` (its name), `split`, and any categories.
        paired: Whether examples have an input.
        skipped: The files that preparation left out.
        fingerprint: Changes with the names and pixels, wherever the files lie. For a set that
            another builder prepared, it changes with the name, version and sizes of the splits.
    """

    def __init__(self, rows: list[dict], skipped: list, features: dict[str, str]) -> None:
        self.table = pd.DataFrame(rows).drop(columns=["digest", "file"], errors="ignore")
        self.paired = "input" in features
        self.skipped = [Skipped(*row) for row in skipped]
        self.fingerprint = digest(([(row["image"], row.get("digest")) for row in rows], features))
        self._cache: dict[int, Views] = {}
        self._room = CACHE_BYTES

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> Views:
        if index in self._cache:
            return self._cache[index]
        example = _in_rgb16(self._read(index))
        if (size := sum(image.nbytes for image in example.values())) <= self._room:
            self._room -= size
            self._cache[index] = example
        return example

    @abc.abstractmethod
    def _read(self, index: int) -> Views:
        """One example as it is stored."""


class TiledSet(ImageSet):
    """A set from `prepare`, which also reads windows of its photos, or only their overviews."""

    def __init__(self, folder: Path, index: dict[str, Any], *, overview: bool = False) -> None:
        self._folder, self._index, self._overview = folder, index, overview
        self._example = functools.cache(self._open)
        sides = self._example(0).header["dtypes"]
        super().__init__(index["images"], index["skipped"], {side: side for side in sides})

    def size(self, index: int) -> tuple[int, int]:
        """The height and width of an example."""
        return self._example(index).size(overview=self._overview)

    def window(self, index: int, rows: slice, columns: slice) -> Views:
        """A window of an example, decoded from only the tiles that it touches."""
        if index in self._cache or (self._overview and self._room > 0):
            return {name: view[rows, columns] for name, view in self[index].items()}
        return _in_rgb16(self._example(index).read(rows, columns, overview=self._overview))

    def thinned(self, crop: int) -> Examples:
        """The set with fewer pixels in its large photos, but enough for spread crops of `crop`."""
        return self._overviews if self._has_overviews and 4 * crop <= 3 * OVERVIEW_SIDE else self

    @functools.cached_property
    def _has_overviews(self) -> bool:
        return any(max(self.size(index)) >= 2 * OVERVIEW_SIDE for index in range(len(self)))

    @functools.cached_property
    def _overviews(self) -> TiledSet:
        return TiledSet(self._folder, self._index, overview=True)

    def _read(self, index: int) -> Views:
        return self._example(index).read(overview=self._overview)

    def _open(self, index: int) -> TiledExample:
        path = self._folder / Path(self._index["images"][index]["file"]).name
        if not is_remote(path):
            return TiledExample(path)
        local = cache_folder() / "datasets" / digest(str(self._folder)) / path.name
        local.parent.mkdir(parents=True, exist_ok=True)
        if not local.exists() and shutil.disk_usage(local.parent).free > SPARE_DISK_BYTES:
            write_bytes(local, path.read_bytes())
        return TiledExample(local if local.exists() else path)


class RecordSet(ImageSet):
    """A tensorflow-datasets set. `features` names the feature that holds each side."""

    def __init__(self, builder: DatasetBuilder, features: dict[str, str]) -> None:
        info, self._features = builder.info, features
        self._sources = {str(split): builder.as_data_source(split) for split in info.splits}
        if info.name == _RECORDS_NAME:
            super().__init__(info.metadata["images"], info.metadata["skipped"], features)
        else:
            sizes = {split: len(source) for split, source in self._sources.items()}
            rows = [{"image": f"{s}/{i}", "split": s} for s in sizes for i in range(sizes[s])]
            super().__init__(rows, [], features)
            self.fingerprint = digest((info.full_name, sizes, int(info.dataset_size), features))
        self._places = list(
            zip(self.table.split, self.table.groupby("split").cumcount(), strict=True)
        )

    def _read(self, index: int) -> Views:
        split, position = self._places[index]
        record = self._sources[split][position]
        example = {side: record[name] for side, name in self._features.items()}
        require(
            len({image.shape[:2] for image in example.values()}) == 1,
            f"The two sides of {self.table.image[index]} differ in size: give aligned pairs.",
        )
        return example


def open_dataset(settings: DatasetSettings, *, as_first_prepared: bool = False) -> ImageSet:
    """The set that `settings` describe, prepared first if need be.

    `as_first_prepared` prefers the set that release 0.1 made of the same files, to resume its run.
    """
    if settings.dataset not in LAYOUTS:
        return _open_prepared(settings)
    layout = LAYOUTS[settings.dataset](settings)
    if as_first_prepared and (folder := _records_of(*origin_and_state(layout, settings), settings)):
        first = "" if layout.kind == "clean" else "input"
        images = _open_prepared(DatasetSettings(dataset=str(folder), input_feature=first))
    else:
        images = TiledSet(*prepare(layout, settings))
    refuse_skipped(images.skipped, settings.strict)
    return images


def _records_of(origin: str, state: str, settings: DatasetSettings) -> Path | None:
    root = data_dir(settings) / "cardie"
    if is_remote(root) and (root / origin / MANIFEST).exists():
        root = Mirror(root / origin, "datasets").local
    folder = root / f"{origin}_{state}" / _RECORDS_NAME / _RECORDS_VERSION
    return folder if folder.is_dir() else None


def _open_prepared(settings: DatasetSettings) -> ImageSet:
    folder = as_path(settings.dataset)
    if (folder / INDEX).is_file() and f'"name": "{NAME}"'.encode() in (folder / INDEX).read_bytes():
        return TiledSet(folder, read_index(folder))
    builder = prepared_builder(settings)
    shapes = {
        name: getattr(feature, "shape", ()) for name, feature in builder.info.features.items()
    }
    images = sorted(
        n for n, shape in shapes.items() if isinstance(shape, tuple) and len(shape) == 3
    )
    features = {"input": settings.input_feature} if settings.input_feature else {}
    features["target"] = settings.target_feature
    for side, name in features.items():
        require_choice(f"{side}_feature", name, images)
    return RecordSet(builder, features)


def prepared_builder(settings: DatasetSettings) -> DatasetBuilder:
    """Finds a prepared set by its folder or name. tfds is never asked to download one."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import read_only_builder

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
    if builder.info.name == _RECORDS_NAME:
        require_version(str(builder.info.version), _RECORDS_VERSION, f"dataset={name}")
    require(
        builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD,
        f"dataset={name} is not stored as ArrayRecord: "
        "prepare it with `tfds build --file_format=array_record`.",
    )
    return builder


def _in_rgb16(views: Views) -> dict[str, UInt16[np.ndarray, "h w 3"]]:
    coloured = (
        v[..., :3] if v.shape[-1] >= 3 else v[..., :1].repeat(3, -1) for v in views.values()
    )
    return {name: as_dtype(view, np.uint16) for name, view in zip(views, coloured, strict=True)}
