"""Class names, and which of a model's outputs each one means."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from cardie_jax.errors import require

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


def class_indices(
    classes: Sequence[str], outputs: int | Sequence[str], model: str
) -> Int[np.ndarray, " classes"]:
    """The model's output for each of a set's `classes`.

    Args:
        classes: The set's own names, in its own order.
        outputs: The names of the model's outputs, or their number. Without names, classes are
            indices or ImageNet's WordNet ids, or else there must be one for each output.
        model: Its name, for messages.
    """
    if isinstance(outputs, int):
        outputs = _implied_names(classes, outputs, model)
    known = {name.casefold(): index for index, name in enumerate(outputs)}
    for name in classes:
        require(
            name.casefold() in known,
            f"{model} has no class {name!r}: use its {len(outputs)} classes, "
            f"{outputs[0]} to {outputs[-1]}.",
        )
    return np.array([known[name.casefold()] for name in classes])


def are_indices(classes: Sequence[str]) -> bool:
    """Whether the labels are whole numbers."""
    return all(name.isdecimal() for name in classes)


def are_wordnet_ids(classes: Sequence[str]) -> bool:
    """Whether the labels look like ImageNet's, as n01440764 does."""
    return all(re.fullmatch(r"n\d{8}", name) for name in classes)


def _implied_names(classes: Sequence[str], count: int, model: str) -> Sequence[str]:
    if are_indices(classes):
        return [str(index) for index in range(count)]
    if are_wordnet_ids(classes) and count == 1000:
        import tensorflow_datasets as tfds

        return tfds.core.tfds_path("datasets/imagenet2012/labels.txt").read_text().split()
    require(
        len(classes) == count,
        f"{model} has {count} outputs, and the labels are {len(classes)} names such as "
        f"{classes[0]!r}: use class indices or WordNet ids, or fine-tune it with train_classifier.",
    )
    return classes
