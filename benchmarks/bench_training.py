"""Training steps and their feeding, beside PyTorch. A CPU gets smaller batches."""

import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import pandas as pd
import torch

from benchmarks import photos, plain_training
from benchmarks.harness import Row, Timing, time_call, time_command, time_process
from cardie_jax.data import prepared
from cardie_jax.data.crops import CropSettings, Stream
from cardie_jax.data.layouts import DatasetSettings
from cardie_jax.imaging.devices import on_cpu
from cardie_jax.models.restoration.restorers import build_restorer
from cardie_jax.models.restoration.tiling import restore
from cardie_jax.training import feeding
from cardie_jax.training.restoration import RestorerLoss
from cardie_jax.training.step import (
    Batch,
    Optimizer,
    Stepper,
    WeightedMean,
    initial_state,
    replicate,
    scatter,
)
from tests.parity import torch_networks

CROP, PAIRS, STEPS = 256, 64, 4


def hdrnet() -> Iterator[Row]:
    """The full HDRNet: forward, backward and Adam. On a GPU both sides multiply in TF32."""
    size, side, must, goal = (4, CROP, 1, None) if on_cpu() else (16, 512, 2, 8)
    batch, network, peer = _batch(size, side), torch_networks.hdrnet, "PyTorch, `grid_sample`"
    if not on_cpu():
        network, peer = torch.compile(network, dynamic=False), "`torch.compile`"
    timings = _time_ours("hdrnet", batch), _time_torch("hdrnet", network, batch)
    yield Row(f"HDRNet step, {size} × {side}²", peer, *timings, must, goal)


def nafnet() -> Iterator[Row]:
    """NAFNet at width 32: both sides in float32 on a CPU, and in bfloat16 on an accelerator."""
    size, side = (2, 128) if on_cpu() else (16, CROP)
    batch, block, peer = _batch(size, side), torch_networks.naf_block, "PyTorch, float32"
    if not on_cpu():  # A block is compiled once for each width; the whole network takes far longer.
        block, peer = torch.compile(block, dynamic=False), "`torch.compile`, bfloat16"
    unlimited = torch._dynamo.config.patch(recompile_limit=64, fail_on_recompile_limit_hit=True)
    with unlimited, mock.patch.object(torch_networks, "naf_block", block):
        theirs = _time_torch("nafnet32", torch_networks.nafnet, batch, bfloat16=not on_cpu())
    work = f"NAFNet-32 step, {size} × {side}²"
    yield Row(work, peer, _time_ours("nafnet32", batch), theirs, 1, 1.5)


def tone_training() -> Iterator[Row]:
    """Whole commands on LOL's pairs if `$CARDIE_DATA` has them, and else on synthetic pairs."""
    sides = [Path(os.environ.get("CARDIE_DATA", ""), "lol", side) for side in ("low", "high")]
    if not sides[0].is_dir():
        sides = [photos.folder(100, paired=True) / side for side in ("inputs", "targets")]

    def run(preset: str, *settings: str) -> tuple[Timing, float]:
        with tempfile.TemporaryDirectory() as scratch:
            flags = [
                f"--config.{s}" for s in (f"inputs={sides[0]}", f"targets={sides[1]}", *settings)
            ]
            command = "-m", "cardie_jax.main", f"--config={preset}", f"--workdir={scratch}/run"
            timing = time_process(*command, *flags, scratch=Path(scratch))
            return timing, pd.read_csv(f"{scratch}/run/metrics.csv")["validation_psnr"].max()

    theirs, level = run("train_hdrnet_small")
    for work, settings, targets in [
        ("`train_tone` with `network=curves`", ["network=curves"], (3, 10)),
        ("`train_tone`, with every trial and any denoiser", [], (None, None)),
    ]:
        ours, reached = run("train_tone", *settings)
        note = f"validation PSNR {reached:.2f} against {level:.2f} dB"
        yield Row(work, "`train_hdrnet_small`", ours, theirs, *targets, note)


def tone_model() -> Iterator[Row]:
    """A 600×400 photo. Set `$IAT_CHECKOUT` to cuiziteng/Illumination-Adaptive-Transformer."""
    photo, theirs = photos.make_pairs(1, (400, 600))[0][0], None
    if checkout := os.environ.get("IAT_CHECKOUT"):
        theirs = time_call(functools.partial(plain_training.iat(Path(checkout)), photo))
    for name in "curves", "curves_denoise":
        ours = time_call(functools.partial(restore, build_restorer(name), photo))
        yield Row(f"`restore`, `{name}`, 600×400", "IAT in PyTorch", ours, theirs, 10, 30)


def fed() -> Iterator[Row]:
    """Steps on 16-bit files: as by default, and as for a set too large for any memory."""
    size, runs = (4, {"hdrnet": 16}) if on_cpu() else (16, {"hdrnet": 256, "nafnet32": 40})
    folder = photos.folder(PAIRS, paired=True, suffix=".tif")
    with tempfile.TemporaryDirectory() as folder_of_sets:
        sides = {side: str(folder / side) for side in ("inputs", "targets")}
        settings = DatasetSettings(**sides, data_dir=folder_of_sets)
        held, streamed = _batches(settings, size, held=True), _batches(settings, size, held=False)
        for name, count in runs.items():
            step, resident = _our_step(name), _last(held(1))
            theirs = _time_steps(step, functools.partial(itertools.repeat, resident), count)
            for work, batches in {
                "from files": held,
                "from files, none in memory": streamed,
            }.items():
                ours = _time_steps(step, batches, count)
                yield Row(
                    f"{count} `{name}` steps {work}", "a resident batch", ours, theirs, 0.8, 0.95
                )
        if on_cpu():
            loader = plain_training.loader(folder, 160, size, CROP)
            timings = (
                time_call(lambda: _last(streamed(160)), 1),
                time_call(lambda: _last(loader), 1),
            )
            yield Row(f"160 batches of {size} × {CROP}² pairs", "PyTorch's `DataLoader`", *timings)


def command() -> Iterator[Row]:
    """The peer only trains. Ours also prepares, splits, clusters, validates, saves and reports."""
    root, size, steps = photos.folder(100, paired=True), 4, 300
    with tempfile.TemporaryDirectory() as scratch:
        torch.save(_torch_weights("hdrnet"), weights := f"{scratch}/weights.pt")
        plain = "-m", "benchmarks.plain_training", "hdrnet", weights, root
        theirs = time_process(*plain, steps, size, CROP)
    folders = {side: root / side for side in ("inputs", "targets")}
    ours = time_command("train_hdrnet", **folders, steps=steps, batch_size=size, evaluations=3)
    yield Row(f"`train_hdrnet`, {steps} steps of {size} × {CROP}²", "a PyTorch loop", ours, theirs)


BENCHMARKS = [hdrnet, nafnet, tone_training, tone_model, fed, command]


def _last(results: Iterable[Any]) -> Any:
    return functools.reduce(lambda _, result: result, results)


def _batch(size: int, side: int) -> dict[str, np.ndarray]:
    pairs = photos.make_pairs(size, (side, side)).astype(np.uint16) * 257
    return {"input": pairs[0], "target": pairs[1], "key": np.zeros((size, 2), np.uint32)}


def _batches(settings: DatasetSettings, size: int, *, held: bool) -> Callable[[int], Iterator]:
    with mock.patch.object(prepared, "CACHE_BYTES", prepared.CACHE_BYTES * held):
        stream = Stream(prepared.open_dataset(settings), [1] * PAIRS, CropSettings(crop=CROP), 0)
    room = feeding.spare_bytes(CROP, 0) * held

    def batches(count: int) -> Iterator[Batch]:
        with mock.patch.object(feeding, "spare_bytes", lambda *_: room):
            yield from feeding.batches(stream, size, 0, count)

    return batches


def _time_steps(step: Callable, batches: Callable[[int], Iterable], count: int) -> Timing:
    _last(map(step, batches(2)))
    return time_call(lambda: _last(map(step, batches(count))), 1)


def _time_ours(name: str, batch: dict[str, np.ndarray]) -> Timing:
    step, resident = _our_step(name), scatter(batch)
    return time_call(lambda: [step(resident) for _ in range(STEPS)], 3).per(STEPS)


def _our_step(name: str) -> Stepper:
    model, optimizer = build_restorer(name, precision="auto"), Optimizer(1e-4)
    return Stepper(
        replicate(initial_state(model, WeightedMean(), optimizer)), RestorerLoss(), optimizer
    )


def _time_torch(name: str, network: Callable, batch: dict, **options: bool) -> Timing:
    with torch.device("cpu" if on_cpu() else "cuda"):
        step = plain_training.stepper(network, *_torch_weights(name), **options)
        pair = [torch.tensor(batch[side] / np.float32(65535)) for side in ("input", "target")]
        return time_call(lambda: [step(*pair) for _ in range(STEPS)][-1].item(), 3).per(STEPS)


def _torch_weights(name: str) -> tuple[dict, list[torch.Tensor]]:
    """The weights by name, and in a list."""
    tensors = torch_networks.tensors(build_restorer(name, precision="auto"))
    weights = jax.tree.map_with_path(_parameter, tensors)
    return weights, jax.tree.leaves(weights)


def _parameter(path: tuple, tensor: torch.Tensor) -> Any:
    """A weight as PyTorch's own layers hold it: one for each block, and outputs first in memory."""
    if jax.tree_util.DictKey("blocks") in path:
        return [_parameter((), block) for block in tensor]
    order = {4: (3, 2, 0, 1), 2: (1, 0)}.get(tensor.ndim, range(tensor.ndim))
    laid_out = torch.empty_permuted(tensor.shape, tuple(order)).copy_(tensor.detach())
    return laid_out.requires_grad_()
