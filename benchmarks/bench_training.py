"""Training steps and the input pipeline, beside PyTorch. A CPU gets smaller batches."""

import functools
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import jax
import numpy as np
import torch

from benchmarks import photos
from benchmarks.harness import Row, time_call
from cardie_jax.data import datasets
from cardie_jax.data.layouts import DatasetSettings
from cardie_jax.data.pipeline import CropSettings, training_stream
from cardie_jax.models.restorers import build_restorer
from cardie_jax.training.restoration import psnr_loss
from cardie_jax.training.sharding import batches, replicate
from cardie_jax.training.step import Batch, Optimizer, WeightedMean, initial_state, train_step
from tests.parity import torch_networks

RATE, CROP, PAIRS, STEPS = 1e-4, 256, 64, 8


def hdrnet() -> Iterator[Row]:
    """The full HDRNet: forward, backward and Adam."""
    size, side, must, goal = (16, 512, 2, 8) if _accelerated() else (4, CROP, 1, None)
    timings = _both_steps("hdrnet", torch_networks.hdrnet, size, side)
    yield Row(f"HDRNet step, {size} × {side}²", "PyTorch, grid_sample", *timings, must, goal)


def nafnet() -> Iterator[Row]:
    """NAFNet at width 32; ours is in bfloat16 on an accelerator."""
    size, side, must, goal = (16, CROP, 2, 4) if _accelerated() else (2, 64, None, None)
    timings = _both_steps("nafnet32", torch_networks.nafnet, size, side)
    yield Row(f"NAFNet-32 step, {size} × {side}²", "PyTorch eager, float32", *timings, must, goal)


def fed() -> Iterator[Row]:
    """Batches from 16-bit files with the memory cache off: alone, and through HDRNet's step."""
    folder, size = photos.folder(PAIRS, paired=True, suffix=".tif"), 16 if _accelerated() else 4
    with tempfile.TemporaryDirectory() as prepared, mock.patch.object(datasets, "CACHE_BYTES", 0):
        sides = {side: str(folder / side) for side in ("inputs", "targets")}
        images = datasets.open_dataset(DatasetSettings(**sides, data_dir=prepared))
        examples = training_stream(images, [1] * PAIRS, CropSettings(crop=CROP), 0)

        count = 20 * STEPS
        ours = time_call(lambda: _last(batches(examples, size, 0, count)), 1)
        theirs = time_call(functools.partial(_last, _torch_loader(folder, size, count)), 1)
        yield Row(f"{count} batches of {size} × {CROP}² pairs", "PyTorch DataLoader", ours, theirs)

        step, resident = _our_step("hdrnet"), _last(batches(examples, size, 0, 1))
        count = STEPS * (25 if _accelerated() else 2)
        ours = time_call(lambda: _last(map(step, batches(examples, size, 0, count))), 2)
        theirs = time_call(lambda: _last(map(step, itertools.repeat(resident, count))), 2)
        yield Row(f"{count} HDRNet steps from files", "a resident batch", ours, theirs, 0.8, 0.95)


BENCHMARKS = [hdrnet, nafnet, fed]


def _accelerated() -> bool:
    return jax.default_backend() != "cpu"


def _last(results: Iterable[Any]) -> Any:
    return functools.reduce(lambda _, result: result, results)


def _both_steps(name: str, network: Callable, size: int, side: int) -> tuple:
    pairs = np.stack([photos.make_pair(number, (side, side)) for number in range(size)], axis=1)
    batch = dict(zip(("input", "target"), pairs / np.float32(255), strict=True))
    ours = time_call(functools.partial(_our_step(name), jax.device_put(batch)))
    with torch.device("cuda" if _accelerated() else "cpu"):
        return ours, time_call(_torch_step(name, network, batch))


def _our_step(name: str) -> Callable[[Batch], jax.Array]:
    model, optimizer = build_restorer(name, precision="auto"), Optimizer(RATE)
    state = replicate(initial_state(model, WeightedMean(), optimizer))

    def step(batch: Batch) -> jax.Array:
        nonlocal state
        state, measured = train_step(state, batch, psnr_loss, optimizer)
        return measured

    return step


def _torch_step(name: str, network: Callable, batch: dict[str, np.ndarray]) -> Callable[[], float]:
    weights = jax.tree.map_with_path(_parameter, torch_networks.tensors(build_restorer(name)))
    optimizer = torch.optim.Adam(jax.tree.leaves(weights), RATE, fused=True)
    inputs, targets = (torch.tensor(side).permute(0, 3, 1, 2) for side in batch.values())

    def step() -> float:
        optimizer.zero_grad()
        errors = (network(weights, inputs) - targets).square().mean((1, 2, 3))
        (loss := 10 * torch.log10(errors + 1e-8).mean()).backward()
        optimizer.step()
        return loss.item()

    return step


def _parameter(path: tuple, tensor: torch.Tensor) -> Any:
    """A weight as PyTorch's own layers hold it: one for each block, and outputs first in memory."""
    if jax.tree_util.DictKey("blocks") in path:
        return [_parameter((), block) for block in tensor]
    order = {4: (3, 2, 0, 1), 2: (1, 0)}.get(tensor.ndim, range(tensor.ndim))
    laid_out = torch.empty_permuted(tensor.shape, tuple(order)).copy_(tensor.detach())
    return laid_out.requires_grad_()


class _TorchPairs(torch.utils.data.Dataset):
    def __init__(self, folder: Path, count: int) -> None:
        self.folder, self.count = folder, count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> np.ndarray:
        rng = np.random.default_rng(index)
        paths = (self.folder / side / f"{index % PAIRS:06}.tif" for side in ("inputs", "targets"))
        pair = [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH) for path in paths]
        top, left = rng.integers(np.subtract(pair[0].shape[:2], CROP - 1))
        flip = rng.choice((1, -1))
        return np.stack([side[top : top + CROP, left : left + CROP][:, ::flip] for side in pair])


def _torch_loader(folder: Path, size: int, count: int) -> torch.utils.data.DataLoader:
    return torch.utils.data.DataLoader(
        _TorchPairs(folder, size * count),
        size,
        shuffle=True,
        num_workers=min(torch.get_num_threads(), 16),
        persistent_workers=True,
        multiprocessing_context="spawn",  # Forking after JAX has started can hang.
    )
