"""The one streaming pass that turns images into `Measurements`."""

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Shaped, UInt16

from cardie_jax.analysis.measurements import Measurements
from cardie_jax.data.parallel import batched
from cardie_jax.data.source import Source
from cardie_jax.data.srgb import as_dtype
from cardie_jax.imaging.batch_measures import FIT_SIDE, measure_batch
from cardie_jax.imaging.descriptors import exact_median
from cardie_jax.imaging.features import FEATURES
from cardie_jax.imaging.hue import HueRule
from cardie_jax.imaging.naka_rushton import Fit
from cardie_jax.imaging.sampling import GRID, pick_grid, pick_sample
from cardie_jax.imaging.tone_sums import ToneSums
from cardie_jax.imaging.variance import local_variance_any_size

BATCH = 32


class Sample(NamedTuple):
    """The little that is kept of an image, or a pair, once it has been decoded."""

    pixels: Shaped[np.ndarray, "160 160 3"]
    size: tuple[int, ...]
    target: Shaped[np.ndarray, "128 128 3"] | None = None
    delta_variance: float = np.nan
    out_of_range: bool = False

    @property
    def grid(self) -> Shaped[np.ndarray, "128 128 3"]:
        """The pixels that descriptors see."""
        return self.pixels[:GRID, :GRID]


Fetch = Callable[[Iterable[str]], list[Sample]]
"""Gives the samples of images by name."""


def sample_of(
    image: Shaped[np.ndarray, "h w 3"], target: Shaped[np.ndarray, "h w 3"] | None = None
) -> Sample:
    """Reduces decoded pixels; Eq. 5 is measured here, at full resolution."""
    if target is None:
        return Sample(pick_sample(image), image.shape[:2])
    change = abs(local_variance_any_size(target) - local_variance_any_size(image))
    return Sample(pick_sample(image), image.shape[:2], pick_grid(target), change)


def read_sample(source: Source, name: str) -> Sample:
    """Reads and reduces one of the source's images or pairs."""
    if not source.targets:
        photo = source.read(name, sample=True)
        return Sample(photo.pixels, photo.size, out_of_range=photo.out_of_range)
    before, after = source.read_pair(name)
    sample = sample_of(before.pixels, after.pixels)
    return sample._replace(out_of_range=before.out_of_range or after.out_of_range)


def scan(
    samples: Iterable[tuple[str, Sample]],
    hue: HueRule,
    *,
    mean_of: int = 0,
    fit_side: int = FIT_SIDE,
) -> Measurements:
    """Measures named samples in batches of one shape, holding only a batch at a time.

    Args:
        samples: At least one; all with a target, or none.
        hue: The rule for colour shares.
        mean_of: Eq. 1's K, the number of images in the mean image; 0 for all.
        fit_side: Each fit sees the square of this many pixels.
    """
    mean_image = _MeanImage(mean_of)
    rows, arrays = [], defaultdict(list)
    for batch in batched(samples, BATCH):
        rows += [(name, sample.delta_variance, sample.out_of_range) for name, sample in batch]
        inputs = _stack([sample.pixels for _, sample in batch])
        targets = None if batch[0][1].target is None else _stack([s.target for _, s in batch])
        measured = measure_batch(inputs, targets, hue, fit_side)
        results = jax.tree.map(lambda array: np.asarray(array)[: len(batch)], measured)  # noqa: B023
        mean_image.add(results.pop("levels").reshape(len(batch), -1))
        for key, value in results.items():
            arrays[key].append(jax.tree.map(np.copy, value))
    joined = {key: jax.tree.map(_join, *arrays.pop(key)) for key in list(arrays)}
    return _measurements(rows, joined, mean_image.result())


def _stack(images: list) -> UInt16[np.ndarray, "batch h w 3"]:
    batch = np.zeros((BATCH, *images[0].shape), np.uint16)
    for slot, image in zip(batch, images, strict=False):
        slot[:] = as_dtype(image, np.uint16)
    return batch


def _join(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts)


class _MeanImage:
    """Eq. 1 in integers. The K images are drawn by their content, so order does not matter."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._drawn: list[tuple[bytes, bytes]] = []
        self._total, self._count = np.zeros(GRID * GRID, np.int64), 0

    def add(self, levels: UInt16[np.ndarray, "n p"]) -> None:
        self._total += levels.sum(axis=0, dtype=np.uint32)
        self._count += len(levels)
        for data in map(np.ndarray.tobytes, levels if self._limit else []):
            heapq.heappush(self._drawn, (hashlib.sha1(data).digest(), data))
            if len(self._drawn) > self._limit:
                self._total -= np.frombuffer(heapq.heappop(self._drawn)[1], np.uint16)
                self._count -= 1

    def result(self) -> np.ndarray:
        return self._total / self._count / 65535


def _measurements(rows: list[tuple], arrays: dict, mean_image: np.ndarray) -> Measurements:
    names, delta_variance, out_of_range = zip(*rows, strict=True)
    median, shares = arrays["descriptors"]
    columns: dict[str, Any] = {"image": names, "median_luminance": exact_median(median)}
    sums: ToneSums | None = arrays.get("tone_sums")
    if sums is not None:
        fit: Fit = arrays["fit"]
        columns |= {"gamma": fit.gamma, "mu": fit.mu, "fit_error": fit.error}
        columns |= {"fit_note": fit.reason, "delta_variance": delta_variance}
        columns |= {"input_psnr": arrays["input_psnr"]}
    table = pd.DataFrame(columns | dict(zip(FEATURES, arrays["features"].T, strict=True)))
    clipped = table["image"][list(out_of_range)].tolist()
    digests = arrays["digests"].view(np.uint64)[:, 0]
    return Measurements(
        table,
        shares,
        mean_image,
        arrays["thumbnails"],
        digests,
        sums,
        arrays.get("shifts"),
        clipped,
    )
