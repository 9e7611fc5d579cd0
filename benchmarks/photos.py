"""Folders of real photos of any number and size, made once and kept under runs/benchmarks."""

import functools
import os
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import skimage.data

from cardie_jax.files.parallel import thread_map

_ROOT = Path("runs/benchmarks")


@functools.cache
def originals() -> list[np.ndarray]:
    """The BSDS photos in $CARDIE_DATA, or else those that scikit-image ships; uint8 RGB."""
    files = sorted(Path(os.environ.get("CARDIE_DATA", ""), "bsds").glob("*.jpg"))
    shipped = (
        skimage.data.astronaut,
        skimage.data.coffee,
        skimage.data.chelsea,
        skimage.data.rocket,
    )
    return [cv2.imread(str(f), cv2.IMREAD_COLOR_RGB) for f in files] or [load() for load in shipped]


def make_pair(
    number: int, size: tuple[int, int] | None = (321, 481)
) -> tuple[np.ndarray, np.ndarray]:
    """A random crop under a random light, and the crop itself. Without `size`, sizes vary."""
    rng = np.random.default_rng(number)
    photo = originals()[number % len(originals())]
    height, width = (np.array(photo.shape[:2]) * rng.uniform(0.6, 1)).astype(int)
    top, left = rng.integers(0, np.subtract(photo.shape[:2], (height, width)) + 1)
    crop = photo[top : top + height, left : left + width][:, :: rng.choice([1, -1])]
    target = cv2.resize(crop, (size or tuple(rng.integers(200, 700, 2).tolist()))[::-1])
    light = rng.uniform(0.4, 1.2) * rng.uniform(0.85, 1.15, 3)
    return cv2.multiply(target, (*light, 0)), target


def make_pairs(count: int, size: tuple[int, int]) -> np.ndarray:
    """The inputs and the targets of the first `count` pairs."""
    return np.stack([make_pair(number, size) for number in range(count)], axis=1)


def labels(root: Path) -> Path:
    """A table that gives the inputs of a `folder` the classes 0, 1, 2 and so on."""
    names = sorted(file.name for file in (root / "inputs").iterdir())
    table = pd.DataFrame({"image": names, "label": np.arange(len(names)) % 1000})
    table.to_csv(root / "labels.csv", index=False)
    return root / "labels.csv"


def folder(
    count: int,
    size: tuple[int, int] | None = (321, 481),
    *,
    paired: bool = False,
    suffix: str = ".jpg",
) -> Path:
    """A folder with `inputs`, and `targets` if `paired`: JPEGs, or 16-bit TIFFs for ".tif"."""
    root = _ROOT / f"{count}-{'x'.join(map(str, size or ['mixed']))}-{1 + paired}{suffix}"
    sides = [root / side for side in ("inputs", "targets")[: 1 + paired]]

    def write(number: int) -> None:
        for side, pixels in zip(sides, make_pair(number, size), strict=False):
            side.mkdir(parents=True, exist_ok=True)
            pixels = pixels.astype(np.uint16) * 257 if suffix == ".tif" else pixels
            options = (
                [cv2.IMWRITE_TIFF_COMPRESSION, 1]
                if suffix == ".tif"
                else [cv2.IMWRITE_JPEG_QUALITY, 92]
            )
            cv2.imwrite(str(side / f"{number:06}{suffix}"), pixels[..., ::-1], options)

    if not (root / "done").exists():
        list(thread_map(write, range(count)))
        (root / "done").touch()
    return root
