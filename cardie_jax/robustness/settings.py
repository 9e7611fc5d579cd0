"""The settings that `adverse`, `route` and `tune` share."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cardie_jax.data.framing import Framing
from cardie_jax.data.labelled_sets import LabelSettings
from cardie_jax.errors import UserError, require, require_choice
from cardie_jax.harness.settings import Settings, group, items, path_field
from cardie_jax.models.zoo import INFERENCE_PRECISIONS, Preprocessing
from cardie_jax.wording import count

type Choice = str | Path | Iterable[str | Path] | Mapping[str, Any] | None
"""Names and paths, or objects by name. In a mapping, None stands for the built-in of that name."""
type OwnObjects = Mapping[str, Mapping[str, Any]]
"""The user's functions by name, under the keys models, conditions and enhancers."""

_MAX_SIDE = 8192


@dataclasses.dataclass(kw_only=True)
class InferenceSettings:
    """How a model is run. The defaults are those of a deployed one."""

    resize: str = "auto"
    """stretch; maker, for each model's own crop or letterbox; or auto, which stretches for a
    classifier and letterboxes for a detector."""
    size: Any = 0
    """The side, or the height and width as in 384x640, of the images that a Python function or an
    ONNX file of free size takes; without such a model, of the built-in ones. 0 is the usual."""
    classes: str = path_field()
    """The classes of your own model's outputs, in order: a list with commas between, a file of
    names, coco or imagenet. By default they come from an ONNX file's metadata."""
    mean: str = ""
    """Subtracted from RGB on [0, 1] for your own model: one number, or three with commas."""
    std: str = ""
    """Divides the pixels after that; 1/255 gives them on 0 to 255."""
    bgr: bool = False
    """Give your own model blue first and red last, as OpenCV stores them."""
    normalize: bool = True
    """Subtract the mean and divide by the deviation that the model was trained with."""
    batch_statistics: bool = False
    """Leave batch normalisation in training mode, as the paper's code does."""
    batch_size: int = 32
    """Images that are scored and saved together. Only batch statistics depend on it."""
    precision: str = "float32"
    """What the networks compute in: float32 or, faster on a GPU, tensorfloat32 or bfloat16."""
    confidence: float = 0.001
    """Detections with a lower score are dropped."""
    nms_iou: float = 0.0
    """The overlap above which the weaker of two detections is dropped; 0 means the maker's."""
    multi_label: bool = True
    """Let a box be reported for other classes than its best."""

    def check_protocol(self) -> None:
        """Refuses values that mean nothing."""
        require_choice("resize", self.resize, ("auto", "stretch", "maker"))
        require_choice("precision", self.precision, INFERENCE_PRECISIONS)
        require(self.batch_size > 0, "batch_size must be 1 or more.")
        frame_size(self.size)
        self.own_preprocessing("stretch")
        for name in "confidence", "nms_iou":
            require(0 <= getattr(self, name) < 1, f"{name} must be at least 0 and below 1.")

    @property
    def caveat(self) -> str:
        """A warning for the report if batch statistics are used; otherwise empty."""
        return self.batch_statistics * (
            "Batch normalisation used each batch's own statistics, as in Sanderson and Hasan's "
            "code. That hides darkness and fog from a CNN, and a deployed model does not do it."
        )

    def own_preprocessing(self, fit: Any) -> Preprocessing:
        """The `mean` and `std` of the user's own model, which is framed by `fit`."""
        mean, std = _channels("mean", self.mean or "0"), _channels("std", self.std or "1")
        require(min(std) > 0, "std must be above 0.")
        return Preprocessing(fit, 640 if fit == "letterbox" else 224, None, mean, std)

    def framing(self, maker: Preprocessing, size: tuple[int, int] | None = None) -> Framing:
        """The geometry for a model whose maker asks for `maker`, at its usual size or `size`."""
        height, width = size or (maker.size, maker.size)
        if self.resize == "maker" or (self.resize == "auto" and maker.fit == "letterbox"):
            return Framing(maker.fit, height, width, (maker.short_side or maker.size) / maker.size)
        return Framing("stretch", height, width)

    def suppression(self, makers_iou: float | None = None) -> dict[str, Any]:
        """The arguments of `non_max_suppression`."""
        iou = self.nms_iou or makers_iou or 0.7
        return {"confidence": self.confidence, "iou": iou, "multi_label": self.multi_label}


def frame_size(size: Any) -> tuple[int, int] | None:
    """The height and width in a setting such as 640 or 384x640; None for 0."""
    if (text := str(size).strip()) == "0":
        return None
    found = re.fullmatch(r"\(?(\d{1,9})(?:\s*[x×,]\s*(\d{1,9}))?\)?", text)
    sides = [int(side) for side in found.groups(found[1])] if found else [0, 0]
    require(
        min(sides) > 0 and max(sides) <= _MAX_SIDE,
        f"size {text!r} is no side from 1 to {_MAX_SIDE}: use size=640, or a height and a "
        "width as in size=384x640.",
    )
    return sides[0], sides[1]


def _channels(setting: str, value: Any) -> tuple[float, float, float]:
    """One number for each channel, from one or three numbers or fractions."""
    try:
        parts = [entry.partition("/") for entry in items(str(value))]
        numbers = [float(top) / float(bottom or 1) for top, _, bottom in parts]
        red, green, blue = np.broadcast_to(np.asarray_chkfinite(numbers), 3).tolist()
    except (ValueError, ZeroDivisionError) as error:
        fix = f"give one or three, as in {setting}=0.5"
        raise UserError(f"{setting} {value!r} is no list of numbers: {fix}.") from error
    return red, green, blue


@dataclasses.dataclass(init=False)
class SweepSettings(Settings):
    """The images, and the models, conditions and enhancers to cross."""

    files: LabelSettings = group(LabelSettings)
    inference: InferenceSettings = group(InferenceSettings)

    models: str = path_field()
    """Built-in names, ONNX files, or workdirs of train_classifier or of tune with adapt=norms,
    with commas between; by default resnet18, or yolov5n for boxes."""
    weights: str = path_field()
    """A weights file, or a folder with one for each named model; by default they are downloaded."""
    conditions: str = dataclasses.field(
        default="night,haze,dark,overexposed,fog,dark_rainy",
        metadata={"was": "dark,overexposed,fog,dark_rainy"},
    )
    """The conditions beside original, or none. fog:0.5 is half of the usual strength."""
    enhancers: str = path_field("equalize,retinex")
    """The enhancers beside none: equalize, retinex, auto_levels, auto_gamma, clahe, or any other
    operator of enhance, such as a look.json or a training's workdir."""
    network: Any = ""
    """Your own network, as file.py:Name, if an enhancer is a workdir that trained it."""
    scenes: str = path_field()
    """Your own scenes, which join those found, as in audit: a CSV file or a regular expression."""
    seed: int = 0
    """With an image's name, decides its night and its haze. It also deals the folds."""
    reuse: str = path_field(affects_results=False)
    """The workdir of another sweep over the same images, whose cells are not scored again."""


@dataclasses.dataclass(kw_only=True)
class TuneSettings:
    """What `tune` fits, and for how long."""

    adapt: str = "look"
    """look, for an enhancement in front of the model; or norms, to train the scales and offsets of
    a built-in network's normalisation layers."""
    local: bool = True
    """Give the look its local filter, and adapt it to each photo. Otherwise it is one colour
    mapping, which export can write as a .cube file."""
    gradients: bool = True
    """Use the model's gradients if it has any; otherwise only its outputs."""
    steps: int = 0
    """The steps of four photos in each fold's fit. 0 makes three passes over its photos under each
    condition, since more overfit: at most 600 steps, or 250 through the gradients of your own
    detector. A look gets at least 200 steps; under conditions it gets at least 80, as norms do. A
    look for a built-in detector learns from small crops, and takes 1.6 times as many."""
    folds: int = 2
    """The result is scored on each of this many parts of the scenes, fitted on the others."""

    def check_tuning(self) -> None:
        """Refuses values that mean nothing."""
        require_choice("adapt", self.adapt, ("look", "norms"))
        require(self.steps >= 0, "steps must be 0 or more.")


def require_folds(folds: int, units: int, noun: str) -> None:
    """Refuses a number of folds that so many images or scenes cannot fill."""
    require(folds >= 2, "folds must be 2 or more.")
    fix = f"set folds={units}" if units > 1 else "give images of several scenes"
    require(units >= folds, f"{count(units, noun)} cannot fill {folds} folds: {fix}.")


def split_choices(**choices: Choice) -> tuple[dict[str, Any], OwnObjects]:
    """A Python caller's models, conditions and enhancers, as settings and as objects by name."""
    settings: dict[str, Any] = {}
    own = {}
    for setting, choice in choices.items():
        require(not callable(choice), f"Give the function a name: {setting}={{'mine': function}}.")
        if isinstance(choice, Mapping):
            own[setting] = {name: value for name, value in choice.items() if value is not None}
            choice = [name for name in choice if name not in own[setting]]
        whole = choice is None or isinstance(choice, str | Path)
        settings[setting] = choice if whole else list(choice)  # type: ignore[arg-type]
    return settings, own
