"""The enhancers beside OpenCV, the sweep beside PyTorch with OpenCV, and the router's cost."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import safetensors.torch
import torch

from benchmarks import photos, plain_adverse
from benchmarks.harness import Row, Timing, time_call
from cardie_jax.analysis.router import Router
from cardie_jax.data.labelled import open_labelled
from cardie_jax.data.parallel import thread_map
from cardie_jax.imaging import enhancers
from cardie_jax.models.inference import predictor
from cardie_jax.models.pretrained import load_model
from cardie_jax.models.weight_files import fetch
from cardie_jax.models.zoo import IMAGENET, ZOO
from cardie_jax.tasks.grid import build_grid
from cardie_jax.tasks.sweep_settings import SweepSettings
from cardie_jax.tasks.sweeping import run_sweep

ROUTER = Path(__file__).parents[1] / "tests/analysis/router_v1.json"


def retinex() -> Iterator[Row]:
    """σ = 100, with the peer's images in threads."""
    timings = _both(enhancers.retinex, plain_adverse.retinex, count=16, levels=1)
    yield Row("Retinex, 16 × 480×640", "cv2.GaussianBlur", *timings, 15, 40)


def equalize() -> Iterator[Row]:
    """OpenCV's 8-bit HSV rounds by up to 6 levels."""
    timings = _both(enhancers.equalize, plain_adverse.equalize, count=64, levels=8)
    yield Row("Equalisation, 64 × 480×640", "OpenCV", *timings, 0.5, 1)


def sweep() -> Iterator[Row]:
    """ResNet-18 over 15 cells, from files to ranks, with both networks loaded beforehand."""
    on_gpu = torch.cuda.is_available() and jax.default_backend() == "gpu"
    count, size, must, goal = (1024, 128, 5, 10) if on_gpu else (32, 32, 2, None)
    files = sorted((photos.folder(count) / "inputs").iterdir())
    weights = safetensors.torch.load_file(
        fetch(ZOO["resnet18"].sources[0]), "cuda" if on_gpu else "cpu"
    )
    weights |= {
        k: v.to(memory_format=torch.channels_last) for k, v in weights.items() if v.ndim == 4
    }
    labels, run = list(np.arange(count) % 1000), _our_sweep(files, size)
    ranks = {}
    ours = time_call(lambda: ranks.update(ours=run()), 2)
    theirs = time_call(
        lambda: ranks.update(peer=plain_adverse.sweep(weights, files, labels, size)), 2
    )
    assert np.median(abs(ranks["ours"] - ranks["peer"])) <= 3  # Of 1,000 classes.
    yield Row(f"Sweep, 15 cells × {count} images", "PyTorch with OpenCV", ours, theirs, must, goal)


def router() -> Iterator[Row]:
    """Choosing an enhancer must cost under a tenth of the inference that follows."""
    images = jax.device_put(_photos(32, (224, 224)))
    choose, predict = (
        jax.jit(Router.load(ROUTER).choose),
        predictor(load_model("resnet18"), IMAGENET),
    )
    timings = time_call(lambda: choose(images)), time_call(lambda: predict(images), 3)
    yield Row("Router's choice, 32 × 224²", "our ResNet-18", *timings, 10)


def _photos(count: int, size: tuple[int, int]) -> np.ndarray:
    return np.stack([photos.make_pair(number, size)[0] for number in range(count)])


def _both(ours: Callable, theirs: Callable, count: int, levels: int) -> tuple[Timing, Timing]:
    """Times both, after checking that they agree within `levels`."""
    images = _photos(count, (480, 640))
    assert abs(np.asarray(ours(images[0]), int) - theirs(images[0])).max() <= levels
    on_device = jax.device_put(images)
    return time_call(lambda: ours(on_device)), time_call(
        lambda: list(thread_map(theirs, images)), 2
    )


def _our_sweep(files: list[Path], batch_size: int) -> Callable[[], np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame({"image": files, "label": np.arange(len(files)) % 1000})
        table.to_csv(labels := f"{folder}/labels.csv", index=False)
        settings = SweepSettings(inputs=str(files[0].parent), labels=labels, batch_size=batch_size)
        images = open_labelled(settings)
    grid = build_grid(settings, images)

    def run() -> np.ndarray:
        records = run_sweep(grid, images, settings, None)[0].records
        return np.stack([record["rank"] for record in records.values()])

    return run


BENCHMARKS = [retinex, equalize, sweep, router]
