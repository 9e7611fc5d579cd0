"""The pretrained models by name: their preprocessing, and the addresses of their weights.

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
        sources: Its weight files, as URLs or `hf://owner/repository/file`, with `#` and the
            SHA-256 where that is known.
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
"""The precisions that these models can compute in."""
LETTERBOX_GREY = 114
IMAGENET = Preprocessing("crop", 224, 256, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_IMAGENET_V2 = dataclasses.replace(IMAGENET, short_side=232)
_PLACES = "https://places2.csail.mit.edu/models_places365"
_SHA256 = {
    "timm/resnet18.tv_in1k": "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
    "timm/resnet50.tv_in1k": "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    "timm/vgg16.tv_in1k": "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    "google/vit-base-patch16-224": (
        "1cea07110a4a47edc51420b2dda6f3b8b58e7256e8f44b4ea6aa9696162ccb5d"
    ),
    "yolov5n": "4f180cf23ba0717ada0badd6c685026d73d48f184d00fc159c2641284b2ac0a3",
    "yolov5m": "61d933360ba5a7733a36764996c800287d973889d875227f5beedd2473a97a56",
    "yolov8n": "f59b3d833e2ff32e194b5bb8e08d211dc7c5bdf144b90d2c8412c47ccfc83b36",
    "yolov8m": "5d4a90cdc7a21786cc59cd19778e9eafff836df9e2da32524737c7ee6efe4fe5",
}


def hub_source(repository: str) -> str:
    """The safetensors file of a model on the Hugging Face hub."""
    return f"hf://{repository}/model.safetensors#{_SHA256[repository]}"


def torchvision_source(stem: str) -> str:
    """One of torchvision's files, whose names end with the start of their SHA-256."""
    return f"https://download.pytorch.org/models/{stem}.pth#{stem.rpartition('-')[2]}"


def _torchvision(
    family: str, source: str, preprocessing: Preprocessing = IMAGENET, **options: Any
) -> ModelInfo:
    url = source if "://" in source else torchvision_source(source)
    return ModelInfo(family, options, preprocessing, (url,))


def _yolo(version: int, size: str, release: str, *, anchors: bool = False) -> ModelInfo:
    known = _SHA256.get(release.rpartition("/")[2], "")
    return ModelInfo(
        family=f"yolov{version}",
        options={"version": version, "size": size, "anchors": anchors},
        preprocessing=Preprocessing("letterbox", 640),
        sources=(f"https://github.com/ultralytics/{release}.pt#{known}".rstrip("#"),),
        task="detection",
        num_classes=80,
        nms_iou=0.65 if anchors else 0.7,
    )


ZOO: dict[str, ModelInfo] = {
    "resnet18": _torchvision("resnet", hub_source("timm/resnet18.tv_in1k"), depth=18),
    "resnet50": _torchvision("resnet", hub_source("timm/resnet50.tv_in1k"), depth=50),
    "resnet101": _torchvision("resnet", "resnet101-63fe2227", depth=101),
    "resnet50_v2": _torchvision("resnet", "resnet50-11ad3fa6", _IMAGENET_V2, depth=50),
    "resnet101_v2": _torchvision("resnet", "resnet101-cd907fc2", _IMAGENET_V2, depth=101),
    "googlenet": _torchvision("googlenet", "googlenet-1378be20"),
    "vit_b16": ModelInfo(
        family="vit",
        options={"patch": 16, "epsilon": 1e-12},
        preprocessing=Preprocessing("stretch", mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5)),
        sources=(hub_source("google/vit-base-patch16-224"),),
    ),
    "vit_b32": _torchvision("vit", "vit_b_32-d86f8d99", patch=32),
    "yolov5n": _yolo(5, "n", "yolov5/releases/download/v7.0/yolov5n", anchors=True),
    "yolov5m": _yolo(5, "m", "yolov5/releases/download/v7.0/yolov5m", anchors=True),
    "yolov5nu": _yolo(5, "n", "assets/releases/download/v8.3.0/yolov5nu"),
    "yolov5mu": _yolo(5, "m", "assets/releases/download/v8.3.0/yolov5mu"),
    "yolov8n": _yolo(8, "n", "assets/releases/download/v8.3.0/yolov8n"),
    "yolov8m": _yolo(8, "m", "assets/releases/download/v8.3.0/yolov8m"),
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
