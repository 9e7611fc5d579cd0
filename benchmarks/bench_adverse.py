"""The enhancers beside OpenCV, the sweep beside PyTorch with OpenCV, and the router's cost."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

from benchmarks import photos, plain_adverse, plain_functions
from benchmarks.harness import Row, Timing, time_call, time_command, time_process
from cardie_jax.data.labelled_sets import open_labelled
from cardie_jax.enhancing.router import Router
from cardie_jax.files.parallel import thread_map
from cardie_jax.imaging.devices import on_cpu
from cardie_jax.imaging.operators import enhancers
from cardie_jax.models.inference import predictor
from cardie_jax.models.pretrained import load_model
from cardie_jax.models.weights.weight_files import fetch
from cardie_jax.models.zoo import IMAGENET, ZOO
from cardie_jax.robustness.grid import build_grid
from cardie_jax.robustness.settings import SweepSettings
from cardie_jax.robustness.sweeping import run_sweep

ROUTER = Path(__file__).parents[1] / "tests/enhancing/router_v1.json"


def retinex() -> Iterator[Row]:
    """σ = 100, with the peer's images in threads."""
    timings = _both(enhancers.retinex, plain_functions.retinex, count=16, levels=1)
    yield Row("Retinex, 16 × 480×640", "cv2.GaussianBlur", *timings, 15, 40)


def equalize() -> Iterator[Row]:
    """OpenCV's 8-bit HSV rounds by up to 6 levels."""
    timings = _both(enhancers.equalize, plain_functions.equalize, count=64, levels=8)
    yield Row("Equalisation, 64 × 480×640", "OpenCV", *timings, 0.5, 1)


def sweep() -> Iterator[Row]:
    """ResNet-18 over 15 cells, from files to ranks, with both networks loaded beforehand.

    On a GPU, PyTorch's convolutions round to TensorFloat-32 by default, and ours do not.
    """
    count, size, must, goal = (32, 32, 2, None) if on_cpu() else (1024, 128, 5, 10)
    root, weights, ranks = photos.folder(count), plain_adverse.load(_weights()), {}
    peer = functools.partial(plain_adverse.sweep, weights, root / "inputs", size)
    theirs = time_call(lambda: ranks.update(peer=peer()), 2)
    for precision in ("float32",) if on_cpu() else ("tensorfloat32", "float32"):
        run = _our_sweep(root, size, precision)
        ours = time_call(lambda run=run: ranks.update(ours=run()), 2)
        assert np.median(abs(ranks["ours"] - ranks["peer"])) <= 3  # Of 1,000 classes.
        work = f"Sweep, 15 cells × {count:,} images, {precision}"
        yield Row(work, "PyTorch with OpenCV", ours, theirs, must, goal)


def command() -> Iterator[Row]:
    """The same as whole processes. Ours also saves each batch, and writes tables and a report."""
    for count in 32, 320:
        root = photos.folder(count)
        ours = time_command("adverse", inputs=root / "inputs", labels=photos.labels(root))
        theirs = time_process("-m", "benchmarks.plain_adverse", _weights(), root / "inputs")
        yield Row(f"`adverse`, 15 cells × {count} images", "PyTorch with OpenCV", ours, theirs)


def router() -> Iterator[Row]:
    """Choosing an enhancer must cost under a tenth of the inference that follows."""
    images = jax.device_put(photos.make_pairs(32, (224, 224))[0])
    choose, predict = (
        jax.jit(Router.load(ROUTER).choose),
        predictor(load_model("resnet18"), IMAGENET),
    )
    timings = time_call(lambda: choose(images)), time_call(lambda: predict(images), 3)
    yield Row("Router's choice, 32 × 224²", "our ResNet-18", *timings, 10)


def _weights() -> Path:
    return fetch(ZOO["resnet18"].sources[0])


def _both(ours: Callable, theirs: Callable, count: int, levels: int) -> tuple[Timing, Timing]:
    """Times both, after checking that they agree within `levels`."""
    images = photos.make_pairs(count, (480, 640))[0]
    assert abs(np.asarray(ours(images[0]), int) - theirs(images[0])).max() <= levels
    on_device = jax.device_put(images)
    return time_call(lambda: ours(on_device)), time_call(
        lambda: list(thread_map(theirs, images)), 2
    )


def _our_sweep(root: Path, batch_size: int, precision: str) -> Callable[[], np.ndarray]:
    files = {"inputs": str(root / "inputs"), "labels": str(photos.labels(root))}
    settings = SweepSettings(**files, batch_size=batch_size, precision=precision)
    images = open_labelled(settings)
    grid = build_grid(settings, images)

    def run() -> np.ndarray:
        records = run_sweep(grid, images, settings, None)[0].records
        return np.stack([record["rank"] for record in records.values()])

    return run


BENCHMARKS = [retinex, equalize, sweep, command, router]
