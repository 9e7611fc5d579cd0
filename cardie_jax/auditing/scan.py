"""The one streaming pass that turns images into `Measurements`."""

import heapq
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import simplejpeg
from jaxtyping import Bool, Int, Shaped

from cardie_jax.auditing.measurements import Measurements, PairMeasures, Previews
from cardie_jax.auditing.pair_measures import is_blank, measure_pairs, pick_windows
from cardie_jax.data.source import Source
from cardie_jax.files.srgb import as_dtype
from cardie_jax.imaging.hue import HueRule
from cardie_jax.imaging.measures.batches import FIT_SIDE, Side, measure_batch
from cardie_jax.imaging.measures.descriptors import exact_median
from cardie_jax.imaging.measures.features import FEATURES
from cardie_jax.imaging.measures.naka_rushton import REASONS
from cardie_jax.imaging.measures.sketches import Sketches, digests, sketch
from cardie_jax.imaging.measures.variance import host_variance
from cardie_jax.imaging.picture import bounding_box, picture_mask
from cardie_jax.imaging.sampling import GRID, aligned_empty, pick_grid, pick_sample


class Sample(NamedTuple):
    """A choice of an image's pixels, and the measures that need all of them."""

    pixels: Shaped[np.ndarray, "160 160 3"]
    size: tuple[int, ...]
    """The height and width of the picture, without its bars."""
    target: Shaped[np.ndarray, "128 128 3"] | None = None
    windows: Sequence[Shaped[np.ndarray, "3 48 48"]] = ()
    """For a pair, the `pick_windows` of the input and of the target."""
    delta_variance: float = np.nan
    """How much the local variances of the input and the target differ, if that was measured."""
    out_of_range: bool = False

    @property
    def grid(self) -> Shaped[np.ndarray, "128 128 3"]:
        """The pixels that descriptors see."""
        return self.pixels[:GRID, :GRID]


type Fetch = Callable[[Iterable[str]], list[Sample]]
"""Gives the samples of images by name."""


def sample_of(
    image: Shaped[np.ndarray, "h w 3"],
    target: Shaped[np.ndarray, "h w 3"] | None = None,
    mask: Bool[np.ndarray, "h w"] | None = None,
) -> Sample:
    """Reduces the pixels that `mask` marks; by default, those between any black bars."""
    sides = [image] if target is None else [image, target]
    if mask is None and (masks := [m for m in map(picture_mask, sides) if m is not None]):
        shared = np.logical_and.reduce(masks)
        mask = shared if shared.any() else None
    box = bounding_box(mask)
    sample = Sample(pick_sample(image, mask), image[box].shape[:2])
    if target is None:
        return sample
    grid = pick_grid(target) if mask is None else pick_sample(target, mask)[:GRID, :GRID]
    return sample._replace(target=grid.copy(), windows=[pick_windows(s[box]) for s in sides])


def read_sample(source: Source, name: str) -> Sample:
    """Reads and reduces one of the source's images or pairs. Eq. 5 needs the full resolution."""
    if not source.targets:
        photo = source.read(name, sample=True)
        return Sample(photo.pixels, photo.size, out_of_range=photo.out_of_range)
    before, after = source.read_pair(name)
    box = bounding_box(before.mask)
    return sample_of(before.pixels, after.pixels, before.mask)._replace(
        delta_variance=abs(host_variance(after.pixels[box]) - host_variance(before.pixels[box])),
        out_of_range=before.out_of_range or after.out_of_range,
    )


BATCH = 32

type Shard = dict[str, np.ndarray]
"""Measures with a row for each image, the sums for the mean image, and sheets of previews."""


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
    batches = (scan_batch(batch, hue, mean_of, fit_side) for batch in batched(samples, BATCH))
    shard = join_batches(batches, mean_of)
    merged = MergedShards(len(shard["image"]), mean_of)
    merged.add(shard, np.arange(len(shard["image"])))
    return merged.measurements()


def scan_batch(
    batch: Sequence[tuple[str, Sample]], hue: HueRule, mean_of: int, fit_side: int
) -> Shard:
    """The measures of up to `BATCH` named samples; empty if there are none."""
    if not batch:
        return {}
    names, samples = zip(*batch, strict=True)
    results, sides = _measure(samples, hue, fit_side)
    levels = sides[0].levels.reshape(len(batch), -1)
    return {
        **{name: values.copy() for name, values in results.items()},
        "image": np.array(names),
        "slot": np.arange(len(batch)),
        "total": np.asarray(levels.sum(axis=0, dtype=np.uint32)),
        "drawn": np.array(_draw(list(levels), mean_of)),
        "sheets": np.array([_sheet(sides)]),
    }


def join_batches(batches: Iterable[Shard], mean_of: int) -> Shard:
    """One shard from the results of `scan_batch`; empty if they all are."""
    columns: dict[str, list[np.ndarray]] = defaultdict(list)
    total = np.zeros(GRID * GRID, np.int64)
    drawn: list[np.ndarray] = []
    for sheet, batch in enumerate(filter(None, batches)):
        total += batch.pop("total")
        drawn = _draw([*drawn, *batch.pop("drawn")], mean_of)
        for name, values in (batch | {"sheet": np.full(len(batch["slot"]), sheet)}).items():
            columns[name].append(values)
    shard = {name: np.concatenate(columns.pop(name)) for name in list(columns)}
    return shard and shard | {"total": total, "drawn": np.array(drawn)}


def _measure(samples: Sequence[Sample], hue: HueRule, fit_side: int) -> tuple[Shard, list[Side]]:
    """The columns of one batch, and its sides on the host."""
    targets = None if samples[0].target is None else _stack([s.target for s in samples])
    results, sides = jax.tree.map(
        lambda array: np.asarray(array)[: len(samples)],
        measure_batch(_stack([s.pixels for s in samples]), targets, hue, fit_side),
    )
    blank = [is_blank(side) for side in sides]
    results |= {
        "sizes": np.array([s.size for s in samples]),
        "input_digests": digests(sides[0].grids),
        "blank": np.any(blank, axis=0),
        "out_of_range": np.array([s.out_of_range for s in samples]),
    }
    # A target is the cleaner view of its scene, and the one that several inputs may share.
    levels = np.where(blank[-1][:, None, None], sides[0].levels, sides[-1].levels)
    results |= sketch(levels, results["sizes"])._asdict()
    if targets is not None:
        windows = [_stack([s.windows[side] for s in samples])[: len(samples)] for side in (0, 1)]
        results |= measure_pairs(sides, windows)._asdict()
        results["delta_variance"] = np.array([s.delta_variance for s in samples])
    return results, sides


def _sheet(sides: list[Side]) -> bytes:
    """One JPEG with a row for each image: its preview, then its target's."""
    previews = np.concatenate([side.previews for side in sides], axis=2)
    rows = previews.reshape(-1, *previews.shape[2:])
    return simplejpeg.encode_jpeg(rows, quality=80, colorsubsampling="420", fastdct=True)


class MergedShards:
    """Joins shards exactly, as they arrive, so that each value is held only once.

    Args:
        images: The most rows that there can be.
        mean_of: Eq. 1's K, the number of images in the mean image; 0 for all.
    """

    def __init__(self, images: int, mean_of: int) -> None:
        self._mean_of, self._filled = mean_of, np.zeros(images, bool)
        self._columns: Shard = {"image": np.empty(images, object)}
        self._total = np.zeros(GRID * GRID, np.int64)
        self._drawn: list[np.ndarray] = []
        self._sheets: list[bytes] = []

    def add(self, shard: Shard, rows: Int[np.ndarray, " m"]) -> None:
        """Puts a shard's images in `rows`."""
        shard = shard | {"sheet": shard["sheet"] + len(self._sheets)}
        self._sheets += shard.pop("sheets").tolist()
        self._total += shard.pop("total")
        self._drawn = _draw([*self._drawn, *shard.pop("drawn")], self._mean_of)
        for name, values in shard.items():
            if name not in self._columns:
                self._columns[name] = np.empty((len(self._filled), *values.shape[1:]), values.dtype)
            self._columns[name][rows] = values
        self._filled[rows] = True

    def measurements(self) -> Measurements:
        """The rows that were filled. It empties the columns, so it can be called only once."""
        rows = slice(None) if self._filled.all() else self._filled
        mean_image = np.mean(self._drawn, 0) if self._mean_of else self._total / self._filled.sum()
        columns = {name: self._columns.pop(name)[rows] for name in list(self._columns)}
        return _measurements(columns, mean_image, self._sheets)


def _measurements(columns: Shard, mean_image: np.ndarray, sheets: list[bytes]) -> Measurements:
    take = columns.__getitem__
    table = pd.DataFrame(
        {"image": take("image"), "median_luminance": exact_median(take("median_luminance"))}
    )
    pairs = None
    if "gamma" in columns:
        table = table.assign(gamma=take("gamma"), mu=take("mu"), fit_error=take("error"))
        table["fit_note"] = np.array(REASONS, object)[take("status")]
        table = table.assign(delta_variance=take("delta_variance"), input_psnr=take("input_psnr"))
        pairs = PairMeasures(*map(take, PairMeasures._fields))
    return Measurements(
        table=table.assign(**dict(zip(FEATURES, take("features").T, strict=True))),
        color_shares=take("color_shares"),
        mean_image=mean_image / 65535,
        sizes=take("sizes"),
        digests=take("input_digests"),
        blank=take("blank"),
        sketches=Sketches(*map(take, Sketches._fields)),
        previews=Previews(sheets, take("sheet"), take("slot")),
        pairs=pairs,
        out_of_range=table["image"][take("out_of_range")].tolist(),
    )


def _stack(images: list) -> Shaped[np.ndarray, "batch h w 3"]:
    """A full batch, padded with zeros: of uint8 if every image is, and otherwise of uint16."""
    dtype = np.uint8 if all(image.dtype == np.uint8 for image in images) else np.uint16
    batch = aligned_empty((BATCH, *images[0].shape), dtype)
    for slot, image in zip(batch, images, strict=False):
        slot[:] = as_dtype(image, dtype)
    batch[len(images) :] = 0
    return batch


def _draw(planes: list[np.ndarray], count: int) -> list[np.ndarray]:
    """Eq. 1's K luminance planes, drawn by their content so that order does not matter."""
    return [plane.copy() for plane in heapq.nsmallest(count, planes, key=zlib.crc32)]
