"""The pretrained models by name: what they expect, and where their weights are.

This module is only a table, and imports no network.
"""

import dataclasses
from typing import Any, Literal

from cardie_jax.errors import require_choice


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How a model's maker prepares an image for evaluation, with bilinear resizing.

    Attributes:
        fit: `crop` scales the short side to `short_side` and takes the centre; `stretch` ignores
            the aspect ratio; `letterbox` scales the long side and centres it on `LETTERBOX_GREY`.
        size: The side of the square that the model takes.
        mean: Subtracted from pixels in [0, 1].
        std: Divides them after that.
    """

    fit: Literal["crop", "stretch", "letterbox"]
    size: int = 224
    short_side: int | None = None
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[float, float, float] = (1, 1, 1)


@dataclasses.dataclass(frozen=True)
class ModelInfo:
    """A pretrained model.

    Attributes:
        family: The architecture, by which a study groups its models.
        options: The arguments that build this member of the family.
        sources: Its weight files, as URLs or `hf://owner/repository/file`.
        nms_iou: For a detector, the overlap at which its maker measured its mAP.
    """

    family: str
    options: dict[str, Any]
    preprocessing: Preprocessing
    sources: tuple[str, ...]
    task: Literal["classification", "detection", "attributes"] = "classification"
    num_classes: int = 1000
    nms_iou: float | None = None


INFERENCE_PRECISIONS = "float32", "tensorfloat32", "bfloat16"
"""What these models can compute in."""
LETTERBOX_GREY = 114
IMAGENET = Preprocessing("crop", 224, 256, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_IMAGENET_V2 = dataclasses.replace(IMAGENET, short_side=232)
_PLACES = "http://places2.csail.mit.edu/models_places365"


def _torchvision(
    family: str, source: str, preprocessing: Preprocessing = IMAGENET, **options: Any
) -> ModelInfo:
    url = source if "://" in source else f"https://download.pytorch.org/models/{source}.pth"
    return ModelInfo(family, options, preprocessing, (url,))


def _yolo(version: int, size: str, release: str, *, anchors: bool = False) -> ModelInfo:
    return ModelInfo(
        family=f"yolov{version}",
        options={"version": version, "size": size, "anchors": anchors},
        preprocessing=Preprocessing("letterbox", 640),
        sources=(f"https://github.com/ultralytics/{release}.pt",),
        task="detection",
        num_classes=80,
        nms_iou=0.65 if anchors else 0.7,
    )


ZOO: dict[str, ModelInfo] = {
    "resnet18": _torchvision("resnet", "hf://timm/resnet18.tv_in1k/model.safetensors", depth=18),
    "resnet50": _torchvision("resnet", "hf://timm/resnet50.tv_in1k/model.safetensors", depth=50),
    "resnet101": _torchvision("resnet", "hf://timm/resnet101.tv_in1k/model.safetensors", depth=101),
    "resnet50_v2": _torchvision("resnet", "resnet50-11ad3fa6", _IMAGENET_V2, depth=50),
    "resnet101_v2": _torchvision("resnet", "resnet101-cd907fc2", _IMAGENET_V2, depth=101),
    "googlenet": _torchvision("googlenet", "googlenet-1378be20"),
    "vit_b16": ModelInfo(
        family="vit",
        options={"patch": 16, "epsilon": 1e-12},
        preprocessing=Preprocessing("stretch", mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5)),
        sources=("hf://google/vit-base-patch16-224/model.safetensors",),
    ),
    "vit_b32": _torchvision("vit", "vit_b_32-d86f8d99", patch=32),
    "yolov5n": _yolo(5, "n", "yolov5/releases/download/v7.0/yolov5n", anchors=True),
    "yolov5m": _yolo(5, "m", "yolov5/releases/download/v7.0/yolov5m", anchors=True),
    "yolov5nu": _yolo(5, "n", "assets/releases/download/v8.3.0/yolov5nu"),
    "yolov5mu": _yolo(5, "m", "assets/releases/download/v8.3.0/yolov5mu"),
    "yolov8n": _yolo(8, "n", "assets/releases/download/v0.0.0/yolov8n"),
    "yolov8m": _yolo(8, "m", "assets/releases/download/v0.0.0/yolov8m"),
    "places365": ModelInfo(
        family="places365",
        options={},
        preprocessing=dataclasses.replace(IMAGENET, fit="stretch", short_side=None),
        sources=(
            f"{_PLACES}/wideresnet18_places365.pth.tar",
            f"{_PLACES}/W_sceneattribute_wideresnet18.npy",
        ),
        task="attributes",
        num_classes=365,
    ),
}


def model_info(name: str) -> ModelInfo:
    """The entry for `name`, or an error that lists the names."""
    require_choice("model", name, ZOO)
    return ZOO[name]
