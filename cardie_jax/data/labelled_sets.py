"""Labelled images to score a model on: a user's folder, or a split of a prepared tfds set."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Shaped

from cardie_jax.analysis.detection import Objects
from cardie_jax.data.labels import Labels, read_labels, renamed
from cardie_jax.data.layouts import DatasetSettings
from cardie_jax.data.source import ReadSettings, Source
from cardie_jax.errors import require, require_choice
from cardie_jax.files.listing import Skipped
from cardie_jax.files.parallel import progress, refuse_skipped
from cardie_jax.files.paths import stamp
from cardie_jax.files.reading import decode_photo
from cardie_jax.files.stored_image import UnreadableImage
from cardie_jax.harness.settings import path_field
from cardie_jax.imaging.sampling import centres


@dataclasses.dataclass(kw_only=True)
class LabelSettings(ReadSettings):
    """Which labelled images to score."""

    labels: str = path_field()
    """A CSV file or list of images and classes, COCO's JSON, YOLO's data.yaml, or a folder of
    YOLO's or VOC's files; by default folders name the classes."""
    class_map: str = path_field()
    """Renames the labels' classes, as in van:car, or leaves one out, as in rider:. For numbered
    labels also from_0, from_1, coco_ids, or a file of names."""
    dataset: str = ""
    """In place of inputs, the name or folder of a prepared tfds set: imagenet2012, coco/2017."""
    split: str = "validation"
    """The split of that set, or all."""
    data_dir: str = dataclasses.field(default="", metadata={"affects_results": False})
    """Where prepared sets are kept; by default $TFDS_DATA_DIR or ~/tensorflow_datasets."""
    limit: int = 0
    """Score only this many images, evenly spaced; 0 means all."""


@dataclasses.dataclass(frozen=True)
class LabelledSet:
    """Images by name. `stamp` gives text that changes when an image does."""

    labels: Labels
    pixels: Callable[[str], Shaped[np.ndarray, "h w 3"]]
    stamp: Callable[[str], str]
    folder: Path | None = None
    """The folder that the names are relative to; None for a prepared set."""

    @property
    def names(self) -> list[str]:
        """The images, in order."""
        return list(self.labels.truths)

    @property
    def task(self) -> str:
        """The labels' task: classification or detection."""
        first = next(iter(self.labels.truths.values()))
        return "detection" if isinstance(first, Objects) else "classification"

    def read(self, name: str) -> Shaped[np.ndarray, "h w 3"]:
        """An image, which must have the shape that its boxes were drawn on."""
        pixels, truth = self.pixels(name), self.labels.truths[name]
        height, width, _ = pixels.shape
        if (aspect := getattr(truth, "aspect", None)) and abs(width / height / aspect - 1) > 0.05:
            raise UnreadableImage(
                f"upright it is {width}×{height}, not the shape that its boxes were drawn on"
            )
        return pixels


def open_labelled(settings: LabelSettings) -> LabelledSet:
    """The images that `settings` describe."""
    require(settings.limit >= 0, "limit cannot be negative: use 0 for all images.")
    require(
        not (settings.dataset and (settings.inputs or settings.labels)),
        "Set dataset, or inputs and labels, not both.",
    )
    images = _prepared(settings) if settings.dataset else _folder(settings)
    require(
        any(not isinstance(t, Objects) or len(t.classes) for t in images.labels.truths.values()),
        "These images have no labels or boxes: choose other annotations, split or limit.",
    )
    return images


def _folder(settings: LabelSettings) -> LabelledSet:
    source = Source(settings)
    labels = read_labels(settings.labels, source.names, source.inputs, settings.class_map)
    refuse_skipped(labels.skipped, settings.strict)
    chosen = dict(_spaced(list(labels.truths.items()), settings.limit))
    return LabelledSet(
        labels._replace(truths=chosen, skipped=source.skipped + labels.skipped),
        lambda name: source.read(name).pixels,
        lambda name: f"{stamp(source.inputs / name)}:{source.reading_key}",
        source.inputs,
    )


def _spaced[T](entries: Sequence[T], limit: int) -> list[T]:
    return [entries[i] for i in centres(len(entries), min(limit or len(entries), len(entries)))]


def _prepared(settings: LabelSettings) -> LabelledSet:
    import tensorflow_datasets as tfds

    from cardie_jax.data.prepared import prepared_builder

    source = DatasetSettings(dataset=settings.dataset, data_dir=settings.data_dir)
    builder = prepared_builder(source)
    features, splits = dict(builder.info.features.items()), list(map(str, builder.info.splits))
    require_choice("split", settings.split, [*splits, "all"])
    require(
        isinstance(features.get("image"), tfds.features.Image)
        and ("label" in features or "objects" in features),
        f"dataset={settings.dataset} needs an image feature, and a label or objects.",
    )
    undecoded = {"image": tfds.decode.SkipDecoding()}
    chosen = splits if settings.split == "all" else [settings.split]
    sources = {split: builder.as_data_source(split, decoders=undecoded) for split in chosen}
    names = [f"{split}/{i}" for split in chosen for i in range(len(sources[split]))]

    def record(name: str) -> Any:
        split, _, position = name.rpartition("/")
        return sources[split][int(position)]

    label = features["label"] if "label" in features else features["objects"]["label"]
    labels = _stored_labels(_spaced(names, settings.limit), record, label.names)
    if "label" not in features:
        labels = labels._replace(order=labels.classes)
    labels = renamed(labels, settings.class_map)
    version = f"{builder.info.full_name}:{int(builder.info.dataset_size)}"
    return LabelledSet(labels, lambda n: decode_photo(record(n)["image"]).pixels, lambda _: version)


def _stored_labels(names: list[str], record: Callable, classes: Sequence[str]) -> Labels:
    """A prepared set's labels. Images labelled -1, as in a test split, are skipped."""
    found = {name: _truth(record(name)) for name in progress(names, "Labels", len(names))}
    truths = {name: t for name, t in found.items() if isinstance(t, Objects) or t >= 0}
    skipped = [Skipped(name, "it has no label") for name in names if name not in truths]
    return Labels(tuple(classes), truths, skipped)


def _truth(record: Any) -> int | Objects:
    if "label" in record:
        return int(record["label"])
    objects = record["objects"]
    classes = np.array(objects["label"], int)
    crowd = np.array(objects.get("is_crowd", np.zeros(len(classes))), bool)
    return Objects(np.reshape(objects["bbox"], (-1, 4))[:, [1, 0, 3, 2]], classes, crowd)
