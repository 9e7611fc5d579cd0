"""The adverse study as a competent user would write it with PyTorch and OpenCV."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from cardie_jax.data.parallel import batched, thread_map
from cardie_jax.models.zoo import IMAGENET

Weights = dict[str, torch.Tensor]


def equalize(image: np.ndarray) -> np.ndarray:
    """`equalizeHist` on V."""
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    hsv[..., 2] = cv2.equalizeHist(hsv[..., 2])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def retinex(image: np.ndarray, sigma: int = 100) -> np.ndarray:
    """Single-scale Retinex with `GaussianBlur`, in float32."""
    values = image.astype(np.float32) + 1
    ratio = cv2.log(values / cv2.GaussianBlur(values, (6 * sigma + 1,) * 2, sigma))
    stretched = [cv2.normalize(c, None, 0, 255, cv2.NORM_MINMAX) for c in cv2.split(ratio)]
    return cv2.merge(stretched).astype(np.uint8)


def _veil(x: torch.Tensor, thickness: float) -> torch.Tensor:
    return (x + thickness) / (x.amax((1, 2, 3), keepdim=True) + thickness)


CONDITIONS: list[Callable] = [
    lambda x: x,
    lambda x: x / 8,
    lambda x: (2 * x).clamp(max=1),
    lambda x: _veil(x, 10),
    lambda x: torch.where(x.amax(-1, keepdim=True) > 0.75, x, 1 - _veil(1 - x, 2)),
]


def resnet18(w: Weights, x: torch.Tensor) -> torch.Tensor:
    """torchvision's network, channels last."""

    def unit(x: torch.Tensor, conv: str, norm: str, stride: int) -> torch.Tensor:
        kernel = w[f"{conv}.weight"]
        statistics = (w[f"{norm}.{k}"] for k in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

    x = F.max_pool2d(unit(x.permute(0, 3, 1, 2), "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for block in (f"layer{stage}.{index}." for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}downsample.0.weight" in w else 1
        y = unit(x, f"{block}conv1", f"{block}bn1", stride).relu_()
        if stride == 2:
            x = unit(x, f"{block}downsample.0", f"{block}downsample.1", 2)
        x = unit(y, f"{block}conv2", f"{block}bn2", 1).add_(x).relu_()
    return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])


@torch.inference_mode()
def sweep(weights: Weights, files: list[Path], labels: list[int], batch_size: int) -> np.ndarray:
    """The true class's rank, by cell and image. Each file is decoded once."""
    device = weights["fc.bias"].device
    mean, std = (torch.tensor(values, device=device) for values in (IMAGENET.mean, IMAGENET.std))

    def read(path: Path) -> np.ndarray:
        return np.asarray(Image.open(path).resize((224, 224), Image.Resampling.BILINEAR))

    def on_device(images: object) -> torch.Tensor:
        return torch.from_numpy(np.stack(list(images))).to(device) / 255

    def ranks(x: torch.Tensor, truth: list[int]) -> torch.Tensor:
        logits = resnet18(weights, (x - mean) / std)
        return (logits > logits[range(len(truth)), truth][:, None]).sum(1)

    def score(images: list[np.ndarray], truth: list[int]) -> np.ndarray:
        clean, cells = on_device(images), []
        for degraded in (condition(clean) for condition in CONDITIONS):
            levels = (degraded * 255 + 1e-3).byte().cpu().numpy()
            enhanced = (on_device(thread_map(f, levels)) for f in (equalize, retinex))
            cells += [ranks(x, truth) for x in (degraded, *enhanced)]
        return torch.stack(cells).cpu().numpy()

    batches = batched(thread_map(read, files), batch_size), batched(labels, batch_size)
    return np.concatenate(list(map(score, *batches)), axis=1)
