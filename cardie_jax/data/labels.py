"""What is in each image, from its folder's name, a CSV file or COCO annotations."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cardie_jax.analysis.detection import Objects
from cardie_jax.data.classes import are_indices
from cardie_jax.errors import UserError, require
from cardie_jax.files.listing import Skipped
from cardie_jax.files.paths import as_path
from cardie_jax.files.tables import CsvTable, join_rows, read_table

_LABEL_TITLES = "label", "class", "class_id", "class_index", "category", "target", "wnid", "synset"
_THOUSANDS = r"[1-9]\d{0,2}(?:[,.' ]\d{3})+"


class Labels(NamedTuple):
    """The truth about the images that have one."""

    classes: tuple[str, ...]
    truths: dict[str, Any]
    """By image: its class as an index into `classes`, or its `Objects`."""
    skipped: list[Skipped]


def read_labels(labels: str, names: Sequence[str]) -> Labels:
    """The labels of the images in `names`, from the file `labels` or else from their folders."""
    if not labels:
        folders = pd.Series([name.rpartition("/")[0].partition("/")[0] or None for name in names])
        require(
            folders.nunique() > 1 or folders.notna().all(),
            "The images have no labels: sort them into a folder for each class, "
            "or set labels to a CSV file or to COCO annotations.",
        )
        return _classes(names, folders, "it is in no class's folder")
    path = as_path(labels)
    return _coco(path, names) if path.suffix.lower() == ".json" else _table(path, names)


def _classes(names: Sequence[str], labels: pd.Series, reason: str) -> Labels:
    labels = labels.astype("str").str.replace(r"^0+(?=\d+$)", "", regex=True)
    codes, classes = labels.factorize(sort=True)
    truths = {name: int(code) for name, code in zip(names, codes, strict=True) if code >= 0}
    require(truths, f"No image has a label. {names[0]}: {reason}.")
    return Labels(tuple(classes), truths, [Skipped(n, reason) for n in names if n not in truths])


def _table(path: Path, names: Sequence[str]) -> Labels:
    table = read_table(path)
    others = [title for title in table.cells if title and title != table.name_column]
    column = others[0] if len(others) == 1 else table.column(*_LABEL_TITLES)
    labels = table.categories(column)
    _refuse_thousands(table, column)
    found = _classes(
        names, join_rows(names, table, labels.to_frame())[column], f"it has no label in {path.name}"
    )
    return _noting_absent(found, table.names()[labels.notna()].nunique(), path)


def _refuse_thousands(table: CsvTable, column: str) -> None:
    """Among class indices, 1,281 or 1.281 would become a class of its own."""
    words = table.keywords(column)
    grouped = words.str.fullmatch(_THOUSANDS)
    if (rest := words[~grouped & (words != "")].unique().tolist()) and are_indices(rest):
        table.refuse(column, grouped, "is not a class index in plain digits")


def _noting_absent(labels: Labels, listed: int, path: Path) -> Labels:
    if (absent := listed - len(labels.truths)) > 0:
        labels.skipped.append(Skipped(path.name, f"{absent:,} of its images are not in inputs"))
    return labels


def _coco(path: Path, names: Sequence[str]) -> Labels:
    try:
        classes, files, objects = _parse_coco(json.loads(path.read_bytes()))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; give a file of COCO annotations.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is not in COCO's format ({type(error).__name__}: {error}): it needs images "
            "with their sizes, categories, and annotations with boxes."
        ) from error
    require(files, f"{path} lists no images: give a set's instances.")
    rows = pd.DataFrame({"image": files, "row": range(len(files))}, range(1, len(files) + 1))
    found = join_rows(names, CsvTable(path, rows[["image"]], False), rows[["row"]])["row"].set_axis(
        names
    )
    truths = {name: objects[int(row)] for name, row in found.dropna().items()}
    skipped = [Skipped(name, f"it is not in {path.name}") for name in names if name not in truths]
    return _noting_absent(Labels(classes, truths, skipped), len(files), path)


def _parse_coco(content: Any) -> tuple[tuple[str, ...], list[str], list[Objects]]:
    categories = dict(sorted((_id(entry["id"]), entry["name"]) for entry in content["categories"]))
    index = {id_: position for position, id_ in enumerate(categories)}
    by_image = defaultdict(list)
    for entry in content["annotations"]:
        by_image[_id(entry["image_id"])].append(entry)

    def objects(image: dict) -> Objects:
        entries = by_image[_id(image["id"])]
        boxes = np.array([entry["bbox"] for entry in entries], float).reshape(len(entries), 4)
        width, height = float(image["width"]), float(image["height"])
        if not (np.isfinite(boxes).all() and 0 < width < np.inf and 0 < height < np.inf):
            raise ValueError(f"{image['file_name']} lacks a number in its size or in a box")
        boxes[:, 2:] += boxes[:, :2]
        return Objects(
            boxes / np.tile([width, height], 2),
            np.array([index[_id(entry["category_id"])] for entry in entries], int),
            np.array([int(entry.get("iscrowd") or 0) for entry in entries], bool),
            width / height,
        )

    images = content["images"]
    return tuple(categories.values()), [i["file_name"] for i in images], list(map(objects, images))


def _id(value: Any) -> Any:
    """Converters write the same id as 7 in one place and as "7" in another."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value
