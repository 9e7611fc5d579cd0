"""Class names: lists of them, their synonyms, and the model's output for each class."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jaxtyping import Int

from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import as_path
from cardie_jax.files.tables import read_text
from cardie_jax.harness.settings import items
from cardie_jax.wording import listing

_COCO = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear,
zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball,
kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup,
fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut,
cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard,
cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear,
hair drier, toothbrush"""
COCO_CLASSES = tuple(name.strip() for name in _COCO.split(","))
"""The outputs of the pretrained detectors, in order."""
_COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})

_SYNONYMS = {
    "aeroplane": "airplane",
    "plane": "airplane",
    "motorbike": "motorcycle",
    "bike": "bicycle",
    "lorry": "truck",
    "people": "person",
    "pedestrian": "person",
    "sofa": "couch",
    "table": "diningtable",
    "tvmonitor": "tv",
    "television": "tv",
    "mobilephone": "cellphone",
    "fridge": "refrigerator",
    "doughnut": "donut",
    "hairdryer": "hairdrier",
}
"""Other sets' words for COCO's classes, without spaces."""
_NAME_SUFFIXES = ".txt", ".names", ".yaml", ".yml"


def class_names(setting: str) -> tuple[str, ...]:
    """The names in a setting: a list with commas between, coco, imagenet, or a file of names."""
    if setting in ("coco", "imagenet"):
        return COCO_CLASSES if setting == "coco" else _wordnet_ids()
    if setting.lower().endswith(_NAME_SUFFIXES):
        return read_names(as_path(setting))
    return tuple(items(setting))


def read_names(path: Path) -> tuple[str, ...]:
    """The classes in a text file with one on each line, or under `names` in a YAML file."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        lines = [line.strip() for line in read_text(path).strip().splitlines()]
        require(lines and all(lines), f"{path} has an empty line: give one class on each line.")
        return tuple(re.sub(r"^(n\d{8})\s.*", r"\1", line) for line in lines)
    names = read_yaml(path).get("names")
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not (names and isinstance(names, list) and all(n and isinstance(n, str) for n in names)):
        raise UserError(f"{path} needs names: a list of the classes, or a mapping from 0, 1, 2...")
    return tuple(names)


def read_yaml(path: Path) -> dict[str, Any]:
    """A YAML mapping in which every value is text, so that a class called no or 1.10 stays so."""
    try:
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    require(isinstance(content, dict), f"{path} is not a YAML mapping: give the set's data.yaml.")
    return content


def map_classes(classes: Sequence[str], class_map: str) -> list[str]:
    """The new name of each of a set's `classes` under the setting `class_map`; "" drops it."""
    names = list(classes)
    entries = items(class_map)
    pairs = [e for e in entries if ":" in e and not e.lower().endswith(_NAME_SUFFIXES)]
    for entry in entries:
        if entry not in pairs:
            names = _name_numbers(names, entry)
    renames = {_plain(old): new.strip() for old, _, new in (e.rpartition(":") for e in pairs)}
    for old in renames.keys() - set(map(_plain, names)):
        raise UserError(f"class_map names {old!r}, and the labels are {listing(names)}: remove it.")
    return [renames.get(_plain(name), name) for name in names]


def _name_numbers(numbers: Sequence[str], scheme: str) -> list[str]:
    require(are_indices(numbers), f"{scheme} in class_map is for numbered labels: remove it.")
    known: Mapping[int, str]
    if scheme in ("from_0", "from_1"):
        first = int(scheme[-1])
        known = {int(n): str(int(n) - first) for n in numbers if int(n) >= first}
    elif scheme == "coco_ids":
        known = dict(zip(_COCO_IDS, COCO_CLASSES, strict=True))
    else:
        require(
            scheme.lower().endswith(_NAME_SUFFIXES),
            f"{scheme!r} in class_map is unknown: use old:new, from_0, from_1, coco_ids or a file.",
        )
        known = dict(enumerate(read_names(as_path(scheme))))
    for number in numbers:
        require(int(number) in known, f"{scheme} in class_map has no class {number}: use another.")
    return [known[int(number)] for number in numbers]


def class_indices(
    classes: Sequence[str], outputs: int | Sequence[str], model: str
) -> Int[np.ndarray, " classes"]:
    """The model's output for each of a set's `classes`.

    A name matches exactly, or else whatever its case and spacing, or else by a usual synonym.

    Args:
        classes: The set's own names, in its own order.
        outputs: The names of the model's outputs, or their number. Without names, classes are
            indices or ImageNet's WordNet ids, or else there must be one for each output.
        model: The model's name, for messages.
    """
    outputs = _output_names(classes, outputs, model)
    lookups = [
        (key, {key(name): index for index, name in reversed(list(enumerate(outputs)))})
        for key in (str, _plain, _meaning)
    ]
    found = {
        name: next((known[key(name)] for key, known in lookups if key(name) in known), -1)
        for name in classes
    }
    _refuse_unknown([name for name in classes if found[name] < 0], classes, outputs, model)
    first: dict[int, str] = {}
    for name in classes:
        other = first.setdefault(found[name], name)
        require(
            other == name,
            f"{other!r} and {name!r} are one class to {model}: add {name}:{other} to class_map, "
            f"as in class_map={_spaceless(f'{name}:{other}')}.",
        )
    return np.array([found[name] for name in classes], int)


def are_indices(classes: Sequence[str]) -> bool:
    """Whether the labels are whole numbers."""
    return all(name.isdecimal() for name in classes)


def are_wordnet_ids(classes: Sequence[str]) -> bool:
    """Whether the labels look like ImageNet's, as n01440764 does."""
    return all(re.fullmatch(r"n\d{8}", name) for name in classes)


def _plain(name: str) -> str:
    return str(int(name)) if name.isdecimal() else re.sub(r"[\s_-]+", "", name.casefold())


def _meaning(name: str) -> str:
    return _SYNONYMS.get(_plain(name), _plain(name))


def _wordnet_ids() -> tuple[str, ...]:
    import tensorflow_datasets as tfds

    return tuple(tfds.core.tfds_path("datasets/imagenet2012/labels.txt").read_text().split())


def _output_names(
    classes: Sequence[str], outputs: int | Sequence[str], model: str
) -> Sequence[str]:
    """The outputs in the labels' own terms, which may be indices or WordNet ids."""
    names, count = ([], outputs) if isinstance(outputs, int) else (outputs, len(outputs))
    if are_indices(classes) and not any(name.isdecimal() for name in names):
        return [str(index) for index in range(count)]
    if are_wordnet_ids(classes) and count == 1000 and not (names and are_wordnet_ids(names)):
        return _wordnet_ids()
    require(
        names or len(classes) == count,
        f"{model} has {count} outputs, and the labels are {len(classes)} names such as "
        f"{classes[0]!r}: use class indices or WordNet ids, name its outputs with classes, or "
        "fine-tune it with train_classifier.",
    )
    return names or classes


def _refuse_unknown(
    unknown: Sequence[str], classes: Sequence[str], outputs: Sequence[str], model: str
) -> None:
    if not unknown:
        return
    problem = (
        f"{model} has no class {listing(list(map(repr, unknown)), 4)} among its {len(outputs)}, "
        f"{outputs[0]} to {outputs[-1]}"
    )
    if unknown == [str(len(outputs))] and are_indices([*classes, *outputs]) and "0" not in classes:
        raise UserError(f"{problem}: if the labels count from 1, set class_map=from_1.")
    fix = "rename them with class_map, in the form old:new"
    if len(unknown) < len(classes) and len(unknown) <= 20:
        fix += f", or leave them out with class_map={_spaceless(':,'.join(unknown) + ':')}"
    raise UserError(f"{problem}: {fix}.")


def _spaceless(value: str) -> str:
    """Spaces do not count in a class's name, and without them a flag needs no quotes."""
    return re.sub(r"\s+", "_", value)
