"""Descriptors, conditions and enhancers as a competent user would write them in PyTorch.

Each takes a whole batch of uint8 images, channels last, and has no loop over them.
"""

import math

import torch
from torch.nn import functional as F

from cardie_jax.imaging.color import LUMA


def describe(images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The median luminance of a 128×128 grid, and six colour shares."""
    if images.shape[1:3] != (128, 128):
        rows, columns = ((2 * torch.arange(128) + 1) * side // 256 for side in images.shape[1:3])
        images = images[:, rows[:, None], columns]
    red, green, blue = images.flatten(1, 2).float().unbind(-1)
    light = (LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue) / 255
    top = red.maximum(green).maximum(blue)
    chroma = top - red.minimum(green).minimum(blue)
    angle = torch.atan2(3**0.5 * (green - blue), 2 * red - green - blue)
    window = (angle * (3 / math.pi) + 0.50001).floor() % 6  # A hue on an edge is in the later one.
    window = torch.where((chroma > 1.5) & (10 * chroma > top), window, 6)
    return light.median(1).values, _histograms(window.int(), 7)[:, :6] / 128**2


def dark(images: torch.Tensor) -> torch.Tensor:
    """Three stops less."""
    return _levels(images * 2.0**-3)


def overexposed(images: torch.Tensor) -> torch.Tensor:
    """One stop more."""
    return _levels((images * 2.0).clamp_(max=255))


def fog(images: torch.Tensor) -> torch.Tensor:
    """A white veil."""
    return _levels(_veil(images, 10))


def dark_rainy(images: torch.Tensor) -> torch.Tensor:
    """A black veil that spares highlights."""
    return torch.where(_value(images)[..., None] > 191, images, 255 - _levels(_veil(~images, 2)))


def equalize(images: torch.Tensor) -> torch.Tensor:
    """`equalizeHist` on V."""
    value = _value(images).flatten(1).long()
    below = _histograms(value, 256).cumsum(1)
    above = below - below.gather(1, value.amin(1, keepdim=True))
    gains = (above * (255 / above[:, -1:])).round() / torch.arange(256).clamp(min=1)
    return _levels(images * gains.gather(1, value).view(*images.shape[:3], 1))


def retinex(images: torch.Tensor, sigma: int = 100) -> torch.Tensor:
    """The blur is two matrix products, many times faster than a separable convolution."""
    values = images.permute(0, 3, 1, 2).contiguous() + 1.0
    down, across = (_blur_matrix(side, sigma) for side in images.shape[1:3])
    ratio = values.div_(down @ values @ across.T).log_()
    low, high = ratio.amin((2, 3), keepdim=True), ratio.amax((2, 3), keepdim=True)
    return ratio.sub_(low).mul_(255 / (high - low)).byte().permute(0, 2, 3, 1).contiguous()


def auto_levels(images: torch.Tensor, clip: float = 0.005) -> torch.Tensor:
    """One stretch for all channels."""
    below = _histograms(images.flatten(1).int(), 256).cumsum(1)
    cut = int(clip * images[0].numel())
    low, high = (below <= cut).sum(1), (below < images[0].numel() - cut).sum(1)
    low, span = (part.float().view(-1, 1, 1, 1) for part in (low, high - low))
    return _levels((images - low).mul_(255 / span).clamp_(0, 255))


def auto_gamma(images: torch.Tensor) -> torch.Tensor:
    """The power that takes the mean luminance to a half."""
    values = images / 255
    mean = (values.mean((1, 2)) * torch.tensor(LUMA)).sum(1).view(-1, 1, 1, 1)
    return _levels(values.pow_(math.log(0.5) / mean.log()).mul_(255))


def clahe(images: torch.Tensor, limit: float = 2.0, tiles: int = 8) -> torch.Tensor:
    """CLAHE on V, for sides that `tiles` divides. `grid_sample` blends the tiles' curves."""
    count, height, width, _ = images.shape
    value = _value(images)
    tiled = value.view(count, tiles, height // tiles, tiles, -1).transpose(2, 3)
    area = height * width // tiles**2
    counts = _histograms(tiled.reshape(-1, area).int(), 256).clamp_(max=int(limit * area / 256))
    excess = area - counts.sum(1, keepdim=True)
    levels, step = torch.arange(256), 256 // (excess % 256).clamp(min=1)
    counts += excess // 256 + ((levels % step == 0) & (levels // step < excess % 256))
    curves = (counts.cumsum(1) * (255 / area)).round().view(count, 1, tiles, tiles, 256)
    y, x = ((2 * torch.arange(side) / side - 1) for side in (height, width))
    where = torch.stack(torch.broadcast_tensors((value + 0.5) / 128 - 1, x, y[:, None]), -1)
    target = F.grid_sample(curves, where[:, None], padding_mode="border", align_corners=False)
    target, value = target[:, 0, 0, ..., None], value[..., None]
    return _levels(torch.where(value > 0, images * (target / value), target))


def _value(images: torch.Tensor) -> torch.Tensor:
    red, green, blue = images.unbind(-1)
    return red.maximum(green).maximum(blue)


def _levels(values: torch.Tensor) -> torch.Tensor:
    return values.round_().byte()


def _veil(images: torch.Tensor, thickness: float) -> torch.Tensor:
    peak = images.amax((1, 2, 3), keepdim=True)
    return (images + 255.0 * thickness).mul_(255 / (peak + 255.0 * thickness))


def _histograms(rows: torch.Tensor, bins: int) -> torch.Tensor:
    offsets = bins * torch.arange(len(rows), dtype=rows.dtype)[:, None]
    return torch.bincount((rows + offsets).ravel(), minlength=bins * len(rows)).view(-1, bins)


def _blur_matrix(size: int, sigma: int) -> torch.Tensor:
    taps = torch.arange(-3 * sigma, 3 * sigma + 1)
    kernel = torch.softmax(-0.5 * (taps / sigma) ** 2, 0)
    mirrored = size - 1 - ((torch.arange(size)[:, None] + taps) % (2 * size - 2) - size + 1).abs()
    return torch.zeros(size, size).scatter_add_(1, mirrored, kernel.expand(size, -1))
