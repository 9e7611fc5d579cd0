"""Reads detection labels in COCO's, VOC's and YOLO's formats."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from cardie_jax.analysis.detection import Objects
from cardie_jax.data.classes import COCO_CLASSES, read_names, read_yaml
from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import as_path
from cardie_jax.files.reading import read_photo
from cardie_jax.files.stored_image import UnreadableImage
from cardie_jax.files.tables import match_names, read_text

_NAME_FILES = "data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names", "classes.names"
_MARGIN = 0.5
"""How far outside the image a YOLO coordinate may lie before it is taken for a mistake."""


class Annotations(NamedTuple):
    """The boxes of the images that a file or folder of labels covers."""

    classes: tuple[str, ...]
    objects: dict[str, Objects]
    listed: int
    """The number of images that the labels cover, whether or not they were asked for."""
    ordered: bool
    """Whether the labels leave no doubt about the order of `classes`."""
    named: bool = True
    """False if the classes are only numbers."""


def read_coco(path: Path, names: Sequence[str], inputs: Path | None) -> Annotations:
    """COCO's instance annotations. The classes are in the order of their ids."""
    try:
        content = json.loads(path.read_bytes())
        categories = {_id(entry["id"]): _category(entry) for entry in content["categories"]}
        ids = sorted(categories)
        files = [str(image["file_name"]) for image in content["images"]]
        objects = _coco_objects(content, ids)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; give a file of COCO annotations.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is not in COCO's format ({type(error).__name__}: {error}): it needs images "
            "with their sizes, categories, and annotations with boxes."
        ) from error
    require(files, f"{path} lists no images: give a set's instances.")
    found = match_names(names, dict(enumerate(files, 1)), path, folder=inputs, unit="image")
    classes = tuple(categories[id_] for id_ in ids)
    counted = list(categories) in (list(range(first, first + len(ids))) for first in (0, 1))
    by_name = {name: objects[number - 1] for name, number in found.items()}
    return Annotations(classes, by_name, len(files), counted or classes == COCO_CLASSES)


def _coco_objects(content: Any, ids: Sequence[Any]) -> list[Objects]:
    index = {id_: position for position, id_ in enumerate(ids)}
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

    return list(map(objects, content["images"]))


def _category(entry: Any) -> str:
    if entry["name"] is None or not (name := str(entry["name"]).strip()):
        raise ValueError(f"category {entry['id']} has no name")
    return name


def _id(value: Any) -> Any:
    """Converters write the same id as 7 in one place and as "7" in another."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def read_box_folder(folder: Path, names: Sequence[str], inputs: Path | None) -> Annotations:
    """A folder of VOC's XML files or, if it has none, of YOLO's text files."""
    if files := _label_files(folder, ".xml"):
        return _voc(folder, files, names, inputs)
    places = (place / name for place in (folder, *folder.parents[:2]) for name in _NAME_FILES)
    return _yolo(folder, next(filter(lambda path: path.is_file(), places), None), names, inputs)


def read_data_yaml(path: Path, names: Sequence[str], inputs: Path | None) -> Annotations:
    """YOLO's labels for `inputs`, found as YOLO does; or else the labels of the `val` split."""
    content = read_yaml(path)
    root, val = path.parent, content.get("val")
    folders = [inputs.resolve()] if inputs else []
    if isinstance(val, str):  # Roboflow writes ../valid/images for a folder beside the file.
        moved = as_path(str(content.get("path", "")))
        folders += [root / moved / val, root / val.removeprefix("../")]
    for folder in [*map(_labels_beside, folders), root / "labels"]:
        if _label_files(folder, ".txt"):
            return _yolo(folder, path, names, inputs)
    raise UserError(f"No YOLO labels lie beside the inputs or {path}: set labels to their folder.")


def _labels_beside(images: Path) -> Path:
    """The path with `labels` for its last `images`. Otherwise labels lie among the images."""
    for folder in (images, *images.parents):
        if folder.name == "images" and folder.with_name("labels").is_dir():
            return folder.with_name("labels") / images.relative_to(folder)
    return images


def _label_files(folder: Path, suffix: str) -> dict[str, str]:
    """Each label file's path below `folder`, and the name of the image that it stands for."""
    paths = (path.relative_to(folder) for path in folder.rglob("*"))
    return {
        path.as_posix(): "/".join(
            ["images" if part == "labels" else part for part in path.parts[:-1]] + [path.stem]
        )
        for path in sorted(paths)
        if path.suffix.lower() == suffix
        and not any(part.startswith(".") for part in path.parts)
        and not path.name.lower().startswith(("readme", *_NAME_FILES))
    }


def _voc(
    folder: Path, files: Mapping[str, str], names: Sequence[str], inputs: Path | None
) -> Annotations:
    found = match_names(names, files, folder, folder=inputs, unit="file")
    parsed = {name: _voc_file(folder / f, inputs and inputs / name) for name, f in found.items()}
    classes = sorted({label for labels, _ in parsed.values() for label in labels})
    index = {label: position for position, label in enumerate(classes)}
    objects = {
        name: boxes._replace(classes=np.array([index[label] for label in labels], int))
        for name, (labels, boxes) in parsed.items()
    }
    return Annotations(tuple(classes), objects, len(files), ordered=len(classes) < 2)


def _voc_file(path: Path, image: Path | None) -> tuple[list[str], Objects]:
    """Each object's class, and the objects. A difficult object is marked as a crowd."""
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>")
        entries = root.findall("object")
        labels = [_text(entry, "name") for entry in entries]
        corners = "xmin", "ymin", "xmax", "ymax"
        boxes = [[_number(entry, f"bndbox/{corner}") for corner in corners] for entry in entries]
        size = [float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")]
        if entries and not all(0 < side < math.inf for side in size):
            size = _size_of(image)
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise UserError(f"{path} is not in VOC's format ({error}): mend or remove it.") from error
    pairs = np.sort(np.reshape(boxes, (-1, 2, 2)), axis=1) / size
    difficult = [entry.findtext("difficult", "").strip().lower() for entry in entries]
    crowd = np.isin(difficult, ["1", "true"])
    aspect = size[0] / size[1] if entries else None
    return labels, Objects(pairs.reshape(-1, 4), np.zeros(len(labels), int), crowd, aspect)


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := element.findtext(path, "").strip()):
        raise ValueError(f"an object has no {path}")
    return text


def _number(element: ElementTree.Element, path: str) -> float:
    if not math.isfinite(value := float(_text(element, path))):
        raise ValueError(f"an object's {path} is {value}")
    return value


def _size_of(image: Path | None) -> list[float]:
    """The width and height with any black bars, for annotation tools that leave them at 0."""
    try:
        if image:
            return [*read_photo(image).size[::-1]]
    except UnreadableImage:
        pass
    raise ValueError("it gives no size, and its image cannot be read")


def _yolo(
    folder: Path, names_file: Path | None, names: Sequence[str], inputs: Path | None
) -> Annotations:
    """An image without a file is a background, unless no image in its folder has a file."""
    files = _label_files(folder, ".txt")
    require(files, f"{folder} holds no .txt or .xml labels: give the folder that does.")
    classes = read_names(names_file) if names_file else ()
    posed = bool(names_file and "kpt_shape" in read_text(names_file))
    found = match_names(names, files, folder, folder=inputs, unit="file")
    rows = {name: _yolo_rows(folder / file, len(classes), posed) for name, file in found.items()}
    covered = {name.rpartition("/")[0] for name in found}
    empty = np.empty((0, 5))
    rows = {name: rows.get(name, empty) for name in names if name.rpartition("/")[0] in covered}
    used = np.unique(np.concatenate([boxes[:, 0] for boxes in rows.values()]))
    numbers = np.arange(len(classes)) if classes else used
    objects = {
        name: Objects(b[:, 1:], np.searchsorted(numbers, b[:, 0]), np.zeros(len(b), bool))
        for name, b in rows.items()
    }
    listed = len(files) + len(objects) - len(found)
    named = classes or tuple(f"{number:.0f}" for number in numbers)
    return Annotations(named, objects, listed, ordered=True, named=bool(classes))


def _yolo_rows(path: Path, classes: int, posed: bool) -> np.ndarray:
    """A row for each object: its class's number, then left, top, right and bottom."""
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        try:
            if line.strip():
                rows.append(_yolo_row(line, classes, posed))
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}; correct or remove it.") from error
    return np.reshape(rows, (-1, 5))


def _yolo_row(line: str, classes: int, posed: bool) -> list[float]:
    """A box, perhaps followed by a confidence or by keypoints; or a polygon, for its bounds."""
    label, *values = map(float, line.split())
    if not (label.is_integer() and 0 <= label < (classes or math.inf)):
        limit = f" to {classes - 1}" if classes else ""
        raise ValueError(f"{line.split()[0]} is not a class's number, from 0{limit}")
    is_box = len(values) in (4, 5) or (posed and len(values) > 4)
    if not is_box and (len(values) < 6 or len(values) % 2):
        raise ValueError("it is neither a box of four numbers nor a polygon")
    values = values[:4] if is_box else values
    if not all(-_MARGIN <= value <= 1 + _MARGIN for value in values):
        raise ValueError("its coordinates are not fractions of the image")
    xs, ys = values[::2], values[1::2]
    if is_box:
        xs, ys = ([centre - side / 2, centre + side / 2] for centre, side in (xs, ys))
    return [label, min(xs), min(ys), max(xs), max(ys)]
