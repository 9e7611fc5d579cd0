"""Training crops from large photos that are not in memory, on one core."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import torch

from benchmarks import photos
from benchmarks.harness import Row, time_call
from cardie_jax.data import prepared
from cardie_jax.data.crops import CropSettings, Stream
from cardie_jax.data.layouts import DatasetSettings

PAIRS, CROP, BATCH, BATCHES, SUB_IMAGE = 4, 256, 16, 8, 480
SIDES = "inputs", "targets"


class SubImages(torch.utils.data.Dataset):
    """BasicSR's way: photos are cut into PNG files of 480², and each crop comes from one."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.pairs = []
        for file in sorted((root / "inputs").iterdir()):
            pair = [cv2.imread(str(root / side / file.name), -1) for side in SIDES]
            for corner in range(0, 2400, SUB_IMAGE):  # A few are enough to time.
                window = np.s_[corner : corner + SUB_IMAGE, corner : corner + SUB_IMAGE]
                self.pairs.append([f"{folder}/{side}{file.stem}-{corner}.png" for side in SIDES])
                for path, image in zip(self.pairs[-1], pair, strict=True):
                    cv2.imwrite(path, image[window], [cv2.IMWRITE_PNG_COMPRESSION, 3])

    def __len__(self) -> int:
        return BATCH * BATCHES

    def __getitem__(self, index: int) -> list[np.ndarray]:
        top, left = np.random.default_rng(index).integers(SUB_IMAGE - CROP, size=2)
        pair = (cv2.imread(path, -1) for path in self.pairs[index % len(self.pairs)])
        return [image[top : top + CROP, left : left + CROP, ::-1].copy() for image in pair]


def crops() -> Iterator[Row]:
    """Both read from the system's file cache, in the calling thread."""
    for bits, suffix in (8, ".jpg"), (16, ".tif"):
        root = photos.folder(PAIRS, (3000, 4000), paired=True, suffix=suffix)
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(prepared, "CACHE_BYTES", 0):
            loader = torch.utils.data.DataLoader(SubImages(root, Path(folder)), BATCH)
            theirs = time_call(functools.partial(_count, loader), 2)
            sides = {side: str(root / side) for side in SIDES}
            images = prepared.open_dataset(DatasetSettings(**sides, data_dir=folder))
            for kind, spread in ("crops", False), ("spread crops", True):
                stream = Stream(images, [1] * PAIRS, CropSettings(crop=CROP, spread=spread), 0)
                ours = time_call(functools.partial(_read, stream), 2)
                work = f"{BATCH * BATCHES} {kind} of {CROP}² from {bits}-bit pairs of 12 MP"
                yield Row(work, "PNG sub-images and a `DataLoader`", ours, theirs, 2, 4)


BENCHMARKS = [crops]


def _count(loader: torch.utils.data.DataLoader) -> int:
    return sum(1 for _ in loader)


def _read(stream: Stream) -> None:
    for number in range(BATCHES):
        stream.read(number * BATCH, BATCH)
