"""The adverse study as a competent user would write it with ONNX Runtime, OpenCV and NumPy.

`python -m benchmarks.plain_adverse MODEL FOLDER` sweeps ResNet-18's ONNX file over a folder.
"""

import itertools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from PIL import Image

from benchmarks.plain_functions import equalize, retinex

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def _veil(x: np.ndarray, thickness: float) -> np.ndarray:
    return (x + thickness) / (x.max() + thickness)


def _rain(x: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(x)
    highlights = cv2.max(cv2.max(red, green), blue) > 0.75
    return cv2.copyTo(x, highlights.view(np.uint8), 1 - _veil(1 - x, 2))


CONDITIONS: list[Callable] = [
    lambda x: x,
    lambda x: x / 8,
    lambda x: np.minimum(2 * x, 1),
    lambda x: _veil(x, 10),
    _rain,
]


def load(path: str | Path) -> onnxruntime.InferenceSession:
    """A session whose idle threads leave the cores to the enhancers."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def read(path: Path) -> np.ndarray:
    """A photo as the paper resizes it."""
    return np.asarray(Image.open(path).resize((224, 224), Image.Resampling.BILINEAR))


def versions(path: Path) -> np.ndarray:
    """A photo's 15 cells, normalised and channels first."""
    clean, cells = read(path) / np.float32(255), []
    for degraded in (condition(clean) for condition in CONDITIONS):
        levels = (degraded * 255 + 1e-3).astype(np.uint8)
        cells += [degraded, *(f(levels) / np.float32(255) for f in (equalize, retinex))]
    planes = cv2.dnn.blobFromImages(cells)
    planes -= MEAN[:, None, None]
    planes /= STD[:, None, None]
    return planes


def sweep(session: onnxruntime.InferenceSession, folder: Path) -> np.ndarray:
    """The true class's rank, by cell and image, for the classes 0, 1, 2 and so on."""

    def ranks(path: Path, truth: int) -> np.ndarray:
        [logits] = session.run(None, {"x": versions(path)})
        return (logits > logits[:, [truth]]).sum(1)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        truths = itertools.cycle(range(1000))
        return np.stack(list(pool.map(ranks, sorted(folder.iterdir()), truths)), axis=1)


if __name__ == "__main__":
    sweep(load(sys.argv[1]), Path(sys.argv[2]))
