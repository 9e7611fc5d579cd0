"""The adverse study as a competent user would write it with PyTorch and OpenCV.

`python -m benchmarks.plain_adverse WEIGHTS FOLDER` sweeps ResNet-18 over a folder.
"""

import itertools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch.nn import functional as F

from benchmarks.plain_functions import equalize, retinex

Weights = dict[str, torch.Tensor]

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _veil(x: torch.Tensor, thickness: float) -> torch.Tensor:
    return (x + thickness) / (x.amax((1, 2, 3), keepdim=True) + thickness)


CONDITIONS: list[Callable] = [
    lambda x: x,
    lambda x: x / 8,
    lambda x: (2 * x).clamp(max=1),
    lambda x: _veil(x, 10),
    lambda x: torch.where(x.amax(-1, keepdim=True) > 0.75, x, 1 - _veil(1 - x, 2)),
]


def load(path: str | Path) -> Weights:
    """On the GPU if there is one, and channels last."""
    weights = safetensors.torch.load_file(path, "cuda" if torch.cuda.is_available() else "cpu")
    kernels = {k: v for k, v in weights.items() if v.ndim == 4}
    return weights | {k: v.to(memory_format=torch.channels_last) for k, v in kernels.items()}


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
def sweep(weights: Weights, folder: Path, batch_size: int) -> np.ndarray:
    """The true class's rank, by cell and image, for the classes 0, 1, 2 and so on."""
    device = weights["fc.bias"].device
    mean, std = (torch.tensor(values, device=device) for values in (_MEAN, _STD))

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
            enhanced = (on_device(pool.map(f, levels)) for f in (equalize, retinex))
            cells += [ranks(x, truth) for x in (degraded, *enhanced)]
        return torch.stack(cells).cpu().numpy()

    with ThreadPoolExecutor(min(os.cpu_count(), 16)) as pool:
        read_ahead, batches = enumerate(pool.map(read, sorted(folder.iterdir()))), []
        while batch := dict(itertools.islice(read_ahead, batch_size)):
            batches.append(score(list(batch.values()), [number % 1000 for number in batch]))
    return np.concatenate(batches, axis=1)


if __name__ == "__main__":
    sweep(load(sys.argv[1]), Path(sys.argv[2]), 32)
