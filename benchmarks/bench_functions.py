"""The other public functions on a CPU, on one photo, on a batch and on 12 megapixels."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import hdbscan
import jax
import numpy as np
import pandas as pd
import torch

import cardie_jax as cardie
from benchmarks import plain_audit, plain_functions
from benchmarks.harness import Row, Timing, time_call
from benchmarks.photos import folder, make_pairs
from cardie_jax.enhancing.operators import load_operator
from cardie_jax.files.parallel import thread_map
from cardie_jax.imaging.operators.conditions import CONDITIONS
from cardie_jax.imaging.operators.enhancers import ENHANCERS
from cardie_jax.models.restoration.restorers import build_restorer
from tests.parity import torch_networks

SIZES = {"one photo": (1, (321, 481)), "32 photos": (32, (321, 481)), "12 MP": (1, (3000, 4000))}
_TARGETS = dict.fromkeys(["auto_levels", "auto_gamma", "clahe", "psnr"], (0.5, 1)) | {
    "retinex": (4, 10)
}
_OF_PAIRS = "psnr", "ssim"
_OTHERS = "reinhard", "reinhard_devlin", "add_noise", "luminance", "features", "local_variance"


def arrays() -> Iterator[Row]:
    """Called as a user would call them, with NumPy arrays."""
    for size, (count, shape) in SIZES.items():
        pairs = make_pairs(count, shape)
        for name in (*CONDITIONS, *ENHANCERS, *_OTHERS, *_OF_PAIRS):
            ours, args = getattr(cardie, name), pairs[: 1 + (name in _OF_PAIRS)]
            if name == "add_noise":
                ours = functools.partial(ours, jax.random.split(jax.random.key(0), count))
            timing = time_call(functools.partial(ours, *args))
            theirs = _fastest_loop(getattr(plain_functions, name), args)
            targets = _TARGETS.get(name, (None, None)) if size != "one photo" else (None, None)
            yield Row(f"`{name}`, {size}", "OpenCV, NumPy", timing, theirs, *targets)


def color_mappings() -> Iterator[Row]:
    """Frames of 1080p in memory, as `enhance` renders a video. FFmpeg gets a table of 33³ nodes."""
    frames = make_pairs(4, (1080, 1920))[0]
    look = cardie.Look.identity(jax.random.key(0), (640, 640), local=False)
    look = dataclasses.replace(look, weights=look.weights | {"bias": look.weights["bias"] + 0.1})
    cube = cardie.Cube.fit(lambda colors: np.asarray(look(colors[None]))[0], 33)
    with tempfile.NamedTemporaryFile(suffix=".cube") as file:
        Path(file.name).write_bytes(cube.to_bytes())
        filters = [plain_functions.lut3d(file.name, frames[0].shape, way) for way in (False, True)]
    theirs = min(time_call(lambda f=f: list(map(f, frames))) for f in filters).per(len(frames))
    for work, model, targets in (
        ("`curves`", build_restorer("curves"), (2, 4)),
        ("A look without its filter", look, (2, 4)),
        ("A .cube file", cube, (None, None)),
    ):
        operator = load_operator(model)
        render = functools.partial(operator.render, operator.decide(frames[0]))
        ours = time_call(lambda render=render: list(map(render, frames))).per(len(frames))
        yield Row(f"{work}, a frame of 1080p", "FFmpeg's `lut3d`", ours, theirs, *targets)


def reading() -> Iterator[Row]:
    """One file."""
    for work, root in {
        "a JPEG of 481×321": folder(100, paired=True),
        "a JPEG of 12 MP": folder(8, (3000, 4000), paired=True),
        "a 16-bit TIFF of 12 MP": folder(40, (3000, 4000), suffix=".tif"),
    }.items():
        path = min((root / "inputs").iterdir())
        timings = (
            time_call(functools.partial(f, path)) for f in (cardie.read_image, plain_audit.read)
        )
        yield Row(f"`read_image`, {work}", "OpenCV", *timings)


def restoring() -> Iterator[Row]:
    """Whole photos through the full networks."""
    for name, network, sizes, targets in (
        ("hdrnet", torch_networks.hdrnet, [(321, 481), (3000, 4000)], ()),
        ("nafnet32", torch_networks.nafnet, [(321, 481)], (1, 1.5)),
    ):
        model = build_restorer(name)
        theirs = functools.partial(_torch_restore, network, torch_networks.tensors(model))
        for size in sizes:
            photo = make_pairs(1, size)[0]
            ours = time_call(functools.partial(cardie.restore, model, photo), 2)
            peer = time_call(functools.partial(theirs, photo), 2)
            yield Row(f"`restore`, `{name}`, {size[1]}×{size[0]}", "PyTorch", ours, peer, *targets)


def tables() -> Iterator[Row]:
    """The search on real values, of which the peer tries one setting; and the weights."""
    rng = np.random.default_rng(0)
    values = rng.normal(rng.integers(4, size=(1000, 1)) * 4, size=(1000, 6))
    one = time_call(lambda: hdbscan.HDBSCAN(50).fit(values))
    ours = time_call(lambda: cardie.cluster(values), 1)
    yield Row(
        "`cluster`, 1,000 real rows", "200 times one `hdbscan` fit", ours, Timing(200 * one.best)
    )
    labels = rng.zipf(2, 10**6).clip(max=30)
    ours = time_call(lambda: cardie.sampling_weights(cardie.repeats(labels)))
    yield Row(
        "`repeats` and `sampling_weights`, a million",
        "pandas",
        ours,
        time_call(lambda: _weights(labels)),
    )


BENCHMARKS = [arrays, color_mappings, reading, restoring, tables]


def _fastest_loop(function: Callable, args: np.ndarray) -> Timing:
    rows = list(zip(*args, strict=True))
    loops = [map] if len(rows) == 1 else [map, thread_map]
    return min(
        time_call(lambda loop=loop: list(loop(lambda row: function(*row), rows))) for loop in loops
    )


@torch.inference_mode()
def _torch_restore(network: Callable, weights: dict, photos: np.ndarray) -> torch.Tensor:
    restored = network(weights, torch.from_numpy(photos).permute(0, 3, 1, 2) / 255)
    return restored.clamp_(0, 1).mul_(255).round_().byte()


def _weights(labels: np.ndarray) -> np.ndarray:
    shares = pd.Series(labels).value_counts(normalize=True, ascending=True).cumsum()
    repeats = np.where(np.isin(labels, shares.index[shares <= 0.2]), 3, 1)
    return repeats / repeats.sum()
