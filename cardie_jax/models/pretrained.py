"""Builds the zoo's networks, with their published weights or for training from scratch."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from cardie_jax.errors import require
from cardie_jax.models.recognition import googlenet, resnet, vit, yolo
from cardie_jax.models.weights.porting import Renames, load_tensors, tensor_name
from cardie_jax.models.weights.weight_files import fetch, file_name, find_in_folder, read_weights
from cardie_jax.models.zoo import ModelInfo, model_info

_FAMILIES: dict[str, Callable[..., Any]] = {
    "resnet": resnet.ResNet,
    "googlenet": googlenet.GoogLeNet,
    "vit": vit.ViT,
    "yolov5": yolo.YOLO,
    "yolov8": yolo.YOLO,
    "places365": resnet.SceneAttributes,
}
_UNUSED = re.compile(r"num_batches_tracked$|^aux[12]\.|\.dfl\.|\.anchor_grid$")
"""Counters, GoogLeNet's training heads and YOLO's constants."""


def build_model(name: str, num_classes: int | None = None, *, rngs: nnx.Rngs) -> Any:
    """The network called `name`, with random weights, in training mode."""
    info = model_info(name)
    num_classes = info.num_classes if num_classes is None else num_classes
    require(num_classes > 0, f"num_classes={num_classes} is out of range: use 1 or more.")
    return _FAMILIES[info.family](**info.options, num_classes=num_classes, rngs=rngs)


def load_model(name: str, weights: str | os.PathLike | None = None) -> Any:
    """The network called `name`, with trained weights, in evaluation mode.

    Args:
        name: A key of `zoo.ZOO`.
        weights: A file in the maker's layout, or a folder that holds the maker's files, under their
            own names or as `<name>.<suffix>`. By default they are downloaded. A classifier takes
            its number of classes from the file.
    """
    info = model_info(name)
    paths = _locate(name, info, weights)
    tensors, renames = _read(info, paths)
    bias = tensors.get(tensor_name(("head", "bias"), renames), np.empty(0))
    model = nnx.eval_shape(lambda: build_model(name, bias.size or None, rngs=nnx.Rngs(0)))
    load_tensors(model, tensors, renames, f"{paths[0]} does not fit {name}")
    model.eval()
    return model


def replace_head(classifier: Any, num_classes: int, *, rngs: nnx.Rngs) -> None:
    """Gives a classifier a new last layer to fine-tune, which starts with no preference."""
    zeros = nnx.initializers.zeros
    classifier.head = nnx.Linear(
        classifier.head.in_features, num_classes, kernel_init=zeros, rngs=rngs
    )


def _locate(name: str, info: ModelInfo, weights: str | os.PathLike | None) -> list[Path]:
    """The model's files. Places365's matrix lies beside its network."""
    if weights is None:
        return [fetch(source) for source in info.sources]
    path = Path(weights).expanduser()
    if path.is_dir():
        path = find_in_folder(path, name, info.sources[0])
    return [path, *(path.with_name(file_name(source)) for source in info.sources[1:])]


def _read(info: ModelInfo, paths: list[Path]) -> tuple[dict[str, np.ndarray], Renames]:
    """The tensors that the network uses, and how their maker names them."""
    tensors = {k: tensor for k, tensor in read_weights(paths[0]).items() if not _UNUSED.search(k)}
    match info.family:
        case "resnet":
            return tensors, resnet.RENAMES
        case "places365":
            matrix = next(iter(read_weights(paths[1]).values()))
            return tensors | {"attributes.weight": matrix}, resnet.RENAMES
        case "googlenet":
            return tensors, googlenet.RENAMES
        case "vit" if info.sources[0].startswith("hf://"):
            return tensors, vit.TRANSFORMERS_RENAMES
        case "vit":
            return vit.split_torchvision(tensors), vit.TORCHVISION_RENAMES
    return tensors, yolo.renames(info.options["version"])
