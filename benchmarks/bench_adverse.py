"""The enhancers beside OpenCV, the sweep beside its peers, and the cost of a router or look."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from flax import nnx

from benchmarks import photos, plain_adverse, plain_functions, torch_adverse
from benchmarks.harness import Row, Timing, time_call, time_command, time_process
from cardie_jax.data.labelled_sets import open_labelled
from cardie_jax.enhancing.look import Look
from cardie_jax.enhancing.router import Router
from cardie_jax.files.parallel import thread_map
from cardie_jax.imaging.devices import on_cpu
from cardie_jax.imaging.operators import enhancers
from cardie_jax.models.inference import predictor
from cardie_jax.models.pretrained import build_model, load_model
from cardie_jax.models.weights.weight_files import fetch
from cardie_jax.models.zoo import IMAGENET, ZOO
from cardie_jax.robustness.grid import build_grid
from cardie_jax.robustness.settings import SweepSettings
from cardie_jax.robustness.sweeping import score_grid

ROUTER = Path(__file__).parents[1] / "tests/enhancing/router_v1.json"
_PAPER = "dark,overexposed,fog,dark_rainy"
_PEER = "ONNX Runtime with OpenCV"


def retinex() -> Iterator[Row]:
    """σ = 100, with the peer's images in threads."""
    timings = _both(enhancers.retinex, plain_functions.retinex, count=16, levels=1)
    yield Row("Retinex, 16 × 480×640", "NumPy's matrix products", *timings, 4, 10)


def equalize() -> Iterator[Row]:
    """OpenCV's 8-bit HSV rounds by up to 6 levels."""
    timings = _both(enhancers.equalize, plain_functions.equalize, count=64, levels=8)
    yield Row("Equalisation, 64 × 480×640", "OpenCV", *timings, 0.5, 1)


def sweep() -> Iterator[Row]:
    """ResNet-18 over 15 cells, from files to ranks, with both networks loaded beforehand."""
    if on_cpu():
        root = photos.folder(16)
        peer = functools.partial(plain_adverse.sweep, plain_adverse.load(_onnx()), root / "inputs")
        yield Row("Sweep, 15 cells × 16 images", _PEER, *_agreeing(_our_sweep(root), peer), 1, 2)
        return
    import torch

    root, weights = photos.folder(1024), torch_adverse.load(_weights())
    peer = functools.partial(torch_adverse.sweep, weights, root / "inputs", 128)
    for precision in "tensorfloat32", "float32":
        rounds = precision == "tensorfloat32"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = rounds
        timings = _agreeing(_our_sweep(root, batch_size=128, precision=precision), peer)
        yield Row(f"Sweep, 15 cells × 1,024 images, {precision}", "PyTorch", *timings, 2, 4)


def own_model() -> Iterator[Row]:
    """The sweep with the user's ONNX file, beside that file alone on batches that are ready."""
    root, session = photos.folder(16), plain_adverse.load(_onnx())
    mean, std = (",".join(map(str, values)) for values in (IMAGENET.mean, IMAGENET.std))
    run = _our_sweep(root, models=str(_onnx()), mean=mean, std=std)
    batches = list(map(plain_adverse.versions, (root / "inputs").iterdir()))
    alone = time_call(lambda: [session.run(None, {"x": batch}) for batch in batches], 2)
    work = "Sweep of an ONNX model, 15 cells × 16 images"
    yield Row(work, "that model alone", time_call(run, 2), alone, 0.8, 0.95)


def command() -> Iterator[Row]:
    """The sweep as whole processes. Ours also finds scenes and clusters, and writes a report."""
    root = photos.folder(32)
    files = {"inputs": root / "inputs", "labels": photos.labels(root)}
    ours = time_command("adverse", **files, conditions=_PAPER)
    theirs = time_process("-m", "benchmarks.plain_adverse", _onnx(), root / "inputs")
    yield Row("`adverse`, 15 cells × 32 images", _PEER, ours, theirs)


def look() -> Iterator[Row]:
    """Deciding and rendering with the local filter. Neither time depends on the weights."""
    frame = jax.device_put(photos.make_pairs(1, (640, 640))[0])
    fitted = Look.identity(jax.random.key(0), (640, 640))
    detect = predictor(build_model("yolov5n", rngs=nnx.Rngs(0)), None)
    timings = time_call(lambda: fitted(frame)), time_call(lambda: detect(frame))
    yield Row("A look with its local filter, 640²", "our YOLOv5n", *timings, 5, 20)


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


@functools.cache
def _onnx() -> Path:
    path = Path(tempfile.gettempdir()) / "cardie-benchmark-resnet18.onnx"
    return torch_adverse.export(torch_adverse.load(_weights()), path)


def _agreeing(ours: Callable, theirs: Callable) -> tuple[Timing, Timing]:
    """Times two sweeps, and checks that their ranks agree."""
    ranks = {}
    timings = [time_call(lambda f=f: ranks.update({f: f()}), 2) for f in (ours, theirs)]
    assert np.median(abs(ranks[ours] - ranks[theirs])) <= 3  # Of 1,000 classes.
    return timings[0], timings[1]


def _both(ours: Callable, theirs: Callable, count: int, levels: int) -> tuple[Timing, Timing]:
    """Times both, after checking that they agree within `levels`."""
    images = photos.make_pairs(count, (480, 640))[0]
    assert abs(np.asarray(ours(images[0]), int) - theirs(images[0])).max() <= levels
    on_device = jax.device_put(images)
    return time_call(lambda: ours(on_device)), time_call(
        lambda: list(thread_map(theirs, images)), 2
    )


def _our_sweep(root: Path, **options: object) -> Callable[[], np.ndarray]:
    files = {"inputs": str(root / "inputs"), "labels": str(photos.labels(root))}
    settings = SweepSettings(**files, conditions=_PAPER, **options)
    images = open_labelled(settings.files)
    grid = build_grid(settings, images)

    def run() -> np.ndarray:
        records = score_grid(grid, images, settings, None)[1]
        return np.stack([record["rank"] for record in records.values()])

    return run


BENCHMARKS = [retinex, equalize, sweep, own_model, command, router, look]
