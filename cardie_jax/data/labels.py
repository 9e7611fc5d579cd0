"""The labels of a set's images: a class for each from folders or a table, or boxes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from cardie_jax.analysis.detection import Objects
from cardie_jax.data.boxes import Annotations, read_box_folder, read_coco, read_data_yaml
from cardie_jax.data.classes import COCO_CLASSES, are_indices, class_indices, map_classes
from cardie_jax.errors import UserError, require
from cardie_jax.files.listing import Skipped, split_suffix
from cardie_jax.files.paths import as_path
from cardie_jax.files.tables import CsvTable, join_rows, read_table, read_text
from cardie_jax.wording import listing

_LABEL_TITLES = "label", "class", "class_id", "class_index", "category", "target", "wnid", "synset"
_KAGGLE_TITLE = "PredictionString"
_THOUSANDS = r"[1-9]\d{0,2}(?:[,.' ]\d{3})+"
_LIST_LINE = re.compile(r"(.*?\.\w{3,4})[ \t]+([^,;|].*)")
"""A line of ImageNet's val.txt: a file's name, and after a space its class."""


class Labels(NamedTuple):
    """The labelled images of a set, and the images that were left out."""

    classes: tuple[str, ...]
    truths: dict[str, Any]
    """By image: its class as an index into `classes`, or its `Objects`."""
    skipped: list[Skipped]
    order: tuple[str, ...] | None = None
    """For boxes, every class that the labels list, used or not, in their own order; empty if
    that order is in doubt."""

    def outputs_of(self, outputs: int | Sequence[str], model: str) -> Int[np.ndarray, " classes"]:
        """A model's output for each of `classes`, given the names or the number of its outputs.

        A detector whose outputs have no names must have one for each class in `order`.
        """
        if isinstance(outputs, int) and self.order is not None and not are_indices(self.classes):
            if outputs != len(self.order):
                example = "coco" if outputs == len(COCO_CLASSES) else ",".join(self.classes)
                raise UserError(
                    f"The labels do not say which class each of {model}'s {outputs} outputs is: "
                    "name the outputs in order with classes"
                    + f", as in classes={example}" * (outputs in (80, len(self.classes)))
                    + "."
                )
            outputs = self.order
        return class_indices(self.classes, outputs, model)


def read_labels(
    labels: str, names: Sequence[str], inputs: Path | None = None, class_map: str = ""
) -> Labels:
    """The labels of the images in `names`.

    Args:
        labels: A file or folder of labels. If it is empty, the images' folders name their classes.
        names: Paths below `inputs`.
        inputs: The folder of the images.
        class_map: The setting that renames and drops classes.
    """
    path = as_path(labels)
    suffix = path.suffix.lower()
    if not labels:
        found = _from_folders(names)
    elif path.is_dir():
        found = _from_boxes(read_box_folder(path, names, inputs), names, path, class_map)
    elif suffix in (".json", ".yaml", ".yml"):
        read = read_coco if suffix == ".json" else read_data_yaml
        found = _from_boxes(read(path, names, inputs), names, path, class_map)
    else:
        require(suffix != ".xml", f"{path} is one file: set labels to the folder of VOC's files.")
        found = _from_table(_class_list(path) or read_table(path), names, inputs)
    return renamed(found, class_map)


def renamed(labels: Labels, class_map: str) -> Labels:
    """Applies `class_map`, merges classes of one name, and drops the classes without a box.

    All of COCO's 80 classes stay, since its published scores let all of them compete.
    """
    names = map_classes(labels.classes, class_map)
    if labels.order is None:
        classes = tuple(filter(None, dict.fromkeys(names)))
        index = _positions(names, classes)
        truths = {name: int(index[t]) for name, t in labels.truths.items() if index[t] >= 0}
        reason = "class_map leaves its class out"
        dropped = [Skipped(name, reason) for name in labels.truths if name not in truths]
        return Labels(classes, truths, labels.skipped + dropped)
    spellings: dict[str, str] = {}
    names = [spellings.setdefault(name.casefold(), name) for name in names]
    used = {names[c] for objects in labels.truths.values() for c in objects.classes}
    listed = tuple(filter(None, dict.fromkeys(names)))
    classes = listed if listed == COCO_CLASSES else tuple(n for n in listed if n in used)
    index = _positions(names, classes)
    boxes = {name: _renumbered(objects, index) for name, objects in labels.truths.items()}
    order = tuple(names) if labels.order and len(listed) == len(names) else ()
    return Labels(classes, boxes, labels.skipped, order)


def _positions(names: Sequence[str], classes: Sequence[str]) -> Int[np.ndarray, " names"]:
    return pd.Index(classes, dtype="str").get_indexer(names)


def _renumbered(objects: Objects, index: Int[np.ndarray, " classes"]) -> Objects:
    classes = index[objects.classes]
    kept = classes >= 0
    return Objects(objects.boxes[kept], classes[kept], objects.crowd[kept], objects.aspect)


def _from_folders(names: Sequence[str]) -> Labels:
    folders = pd.Series([name.rpartition("/")[0].partition("/")[0] or None for name in names])
    require(
        folders.nunique() > 1 or folders.notna().all(),
        "The images have no labels: sort them into a folder for each class, "
        "or set labels to a CSV file or to COCO, YOLO or VOC annotations.",
    )
    return _one_class_each(names, folders, "it is in no class's folder")


def _one_class_each(names: Sequence[str], labels: pd.Series, reason: str) -> Labels:
    labels = labels.astype("str")
    unpadded = labels.str.replace(r"^0+(?=\d+$)", "", regex=True)
    codes, classes = (unpadded if unpadded.nunique() == labels.nunique() else labels).factorize(
        sort=True
    )
    truths = {name: int(code) for name, code in zip(names, codes, strict=True) if code >= 0}
    require(truths, f"No image has a label. {names[0]}: {reason}.")
    return Labels(tuple(classes), truths, [Skipped(n, reason) for n in names if n not in truths])


def _class_list(path: Path) -> CsvTable | None:
    """A file without titles in which each line is an image's name, a space and its class."""
    lines = {n: line.strip() for n, line in enumerate(read_text(path).splitlines(), 1)}
    lines = {number: line for number, line in lines.items() if line}
    require(
        not (lines and are_indices(list(lines.values()))),
        f"{path} has classes without their images, as ImageNet's devkit does, whose ids are not "
        "a model's indices: use LOC_val_solution.csv or val.txt.",
    )
    matches = {number: _LIST_LINE.fullmatch(line) for number, line in lines.items()}
    rows = {
        n: found.groups() for n, found in matches.items() if found and split_suffix(found[1])[1]
    }
    if not rows or min(rows) != min(lines):
        return None
    for number in sorted(lines.keys() - rows.keys())[:1]:
        raise UserError(f"{path}, line {number}: it needs an image's name, a space and a class.")
    cells = pd.DataFrame(rows.values(), list(rows), ["image", "label"])
    return CsvTable(path, cells, decimal_comma=False)


def _from_table(table: CsvTable, names: Sequence[str], inputs: Path | None) -> Labels:
    others = table.value_columns
    column = others[0] if len(others) == 1 else table.column(*_LABEL_TITLES, _KAGGLE_TITLE)
    _refuse_thousands(table, column)
    # ImageNet's lists follow a WordNet id with its boxes or its words.
    labels = table.categories(column).str.replace(r"^(n\d{8})\s.*", r"\1", regex=True)
    joined = join_rows(names, table, labels.to_frame(), inputs)[column]
    found = _one_class_each(names, joined, f"it has no label in {table.path.name}")
    return _noting_absent(found, table.names()[labels.notna()].nunique(), table.path)


def _refuse_thousands(table: CsvTable, column: str) -> None:
    """Among class indices, 1,281 or 1.281 would become a class of its own."""
    words = table.keywords(column)
    grouped = words.str.fullmatch(_THOUSANDS)
    if (rest := words[~grouped & (words != "")].unique().tolist()) and are_indices(rest):
        table.refuse(column, grouped, "is not a class index in plain digits")


def _from_boxes(found: Annotations, names: Sequence[str], path: Path, class_map: str) -> Labels:
    if not found.named and found.classes and "0" not in found.classes:
        require(
            class_map,
            f"{path} numbers its classes {listing(found.classes)}, with no names and no 0: set "
            "class_map=coco_ids if they are COCO's ids (1 person, 3 car), class_map=from_0 if "
            "they are the model's outputs, or set class_map to a file of names.",
        )
    truths = {name: found.objects[name] for name in names if name in found.objects}
    skipped = [Skipped(name, f"it is not in {path.name}") for name in names if name not in truths]
    labels = Labels(found.classes, truths, skipped, found.classes if found.ordered else ())
    return _noting_absent(labels, found.listed, path)


def _noting_absent(labels: Labels, listed: int, path: Path) -> Labels:
    if (absent := listed - len(labels.truths)) > 0:
        labels.skipped.append(Skipped(path.name, f"{absent:,} of its images are not in inputs"))
    return labels
