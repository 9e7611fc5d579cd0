"""The settings that `adverse` and `route` share."""

import dataclasses
from typing import Any

from cardie_jax.data.labelled_sets import LabelSettings
from cardie_jax.errors import require, require_choice
from cardie_jax.harness.settings import Settings, group, path_field
from cardie_jax.models.zoo import INFERENCE_PRECISIONS, Preprocessing


@dataclasses.dataclass(kw_only=True)
class InferenceSettings:
    """How a model is run. The defaults are those of a deployed one."""

    resize: str = "auto"
    """stretch; maker, for each model's own crop or letterbox; or auto, which stretches for a
    classifier and letterboxes for a detector."""
    size: int = 0
    """The side of the images that a Python function takes; 0 means 224, or 640 for a detector."""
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
        require(self.size >= 0, "size cannot be negative: use 0 for the usual one.")
        for name in "confidence", "nms_iou":
            require(0 <= getattr(self, name) < 1, f"{name} must be at least 0 and below 1.")

    @property
    def caveat(self) -> str:
        """What a reader of the scores has to know about this protocol."""
        return self.batch_statistics * (
            "Batch normalisation used each batch's own statistics, as in Sanderson and Hasan's "
            "code. That hides darkness and fog from a CNN, and a deployed model does not do it."
        )

    def framing(self, maker: Preprocessing) -> Preprocessing:
        """The geometry for a model whose maker asks for `maker`."""
        if self.resize == "maker" or (self.resize == "auto" and maker.fit == "letterbox"):
            return Preprocessing(maker.fit, maker.size, maker.short_side)
        return Preprocessing("stretch", maker.size)

    def suppression(self, makers_iou: float | None = None) -> dict[str, Any]:
        """The arguments of `non_max_suppression`."""
        iou = self.nms_iou or makers_iou or 0.7
        return {"confidence": self.confidence, "iou": iou, "multi_label": self.multi_label}


@dataclasses.dataclass(init=False)
class SweepSettings(Settings):
    """The images, and the models, conditions and enhancers to cross."""

    files: LabelSettings = group(LabelSettings)
    inference: InferenceSettings = group(InferenceSettings)

    models: str = path_field()
    """Names, or workdirs of train_classifier, with commas between; by default resnet18, or
    yolov5n for COCO annotations."""
    weights: str = path_field()
    """A weights file, or a folder with one for each named model; by default they are downloaded."""
    conditions: str = "dark,overexposed,fog,dark_rainy"
    """The conditions beside original. fog:0.5 is half of the paper's strength."""
    enhancers: str = path_field("equalize,retinex")
    """The enhancers beside none: equalize, retinex, auto_levels, auto_gamma or clahe."""
    reuse: str = path_field(affects_results=False)
    """The workdir of another sweep over the same images, whose cells are not scored again."""
