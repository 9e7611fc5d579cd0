"""The adverse study in PyTorch with its enhancers on the device, and ResNet-18's ONNX export."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch.nn import functional as F

from benchmarks.plain_adverse import MEAN, STD, read
from benchmarks.plain_functions import _blur_matrix

Weights = dict[str, torch.Tensor]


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


def export(weights: Weights, path: Path) -> Path:
    """Writes ResNet-18 as its users export it: channels first, with a free batch."""

    class Network(torch.nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return resnet18(weights, x.permute(0, 2, 3, 1))

    example = torch.zeros(1, 3, 224, 224, device=weights["fc.bias"].device)
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(Network().eval(), (example,), path, dynamo=False, **names)
    return path


def equalize(levels: torch.Tensor) -> torch.Tensor:
    """Flattens the histogram of V in each image of a batch."""
    value = levels.amax(-1).flatten(1).long()
    counts = levels.new_zeros(len(value), 256).scatter_add_(
        1, value, torch.ones_like(value).float()
    )
    below = counts.cumsum(1) - counts.gather(1, value.amin(1, keepdim=True))
    flat = (255 * below / below[:, -1:].clamp(min=1)).round().gather(1, value)
    return levels * (flat / value.clamp(min=1)).view(*levels.shape[:3], 1) / 255


def retinex(levels: torch.Tensor, blur: torch.Tensor) -> torch.Tensor:
    """Single-scale Retinex of square images, with the blur as two matrix products."""
    planes = levels.permute(0, 3, 1, 2) + 1
    ratios = (planes / (blur @ planes @ blur.T)).log()
    low, high = ratios.amin((2, 3), keepdim=True), ratios.amax((2, 3), keepdim=True)
    return (255 * (ratios - low) / (high - low)).floor().permute(0, 2, 3, 1) / 255


@torch.inference_mode()
def sweep(weights: Weights, folder: Path, batch_size: int) -> np.ndarray:
    """As `plain_adverse.sweep`."""
    device = weights["fc.bias"].device
    mean, std, blur = (torch.tensor(v, device=device) for v in (MEAN, STD, _blur_matrix(224, 100)))

    def ranks(x: torch.Tensor, truth: list[int]) -> torch.Tensor:
        logits = resnet18(weights, (x - mean) / std)
        return (logits > logits[range(len(truth)), truth][:, None]).sum(1)

    def score(images: list[np.ndarray], truth: list[int]) -> torch.Tensor:
        clean, cells = torch.from_numpy(np.stack(images)).to(device) / 255, []
        for degraded in (condition(clean) for condition in CONDITIONS):
            levels = (degraded * 255 + 1e-3).floor()
            cells += [ranks(x, truth) for x in (degraded, equalize(levels), retinex(levels, blur))]
        return torch.stack(cells)

    with ThreadPoolExecutor(min(os.cpu_count(), 16)) as pool:
        read_ahead, batches = enumerate(pool.map(read, sorted(folder.iterdir()))), []
        while batch := dict(itertools.islice(read_ahead, batch_size)):
            batches.append(score(list(batch.values()), [number % 1000 for number in batch]))
    return torch.cat(batches, dim=1).cpu().numpy()
