"""The one streaming pass that turns images into `Measurements`."""

import heapq
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from cardie_jax.auditing.measurements import Measurements
from cardie_jax.data.registration import phase_shift
from cardie_jax.data.source import Source
from cardie_jax.files.parallel import batched
from cardie_jax.files.srgb import as_dtype
from cardie_jax.imaging.color import AnyArray
from cardie_jax.imaging.hue import HueRule
from cardie_jax.imaging.measures.batches import FIT_SIDE, measure_batch
from cardie_jax.imaging.measures.descriptors import exact_median
from cardie_jax.imaging.measures.features import FEATURES
from cardie_jax.imaging.measures.naka_rushton import REASONS
from cardie_jax.imaging.measures.tone_sums import ToneSums
from cardie_jax.imaging.measures.variance import variance_parts
from cardie_jax.imaging.sampling import GRID, aligned_empty, pick_grid, pick_sample


class Sample(NamedTuple):
    """A choice of pixels, and what had to be measured on all of them."""

    pixels: Shaped[np.ndarray, "160 160 3"]
    size: tuple[int, ...]
    target: Shaped[np.ndarray, "128 128 3"] | None = None
    variances: Sequence[Float[AnyArray, " 2"]] = (np.full(2, np.nan),)
    """The `variance_parts` of the input and the target, if they were measured."""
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
    return Sample(
        pick_sample(image), image.shape[:2], pick_grid(target).copy(), variance_parts(image, target)
    )


def read_sample(source: Source, name: str) -> Sample:
    """Reads and reduces one of the source's images or pairs."""
    if not source.targets:
        photo = source.read(name, sample=True)
        return Sample(photo.pixels, photo.size, out_of_range=photo.out_of_range)
    before, after = source.read_pair(name)
    sample = sample_of(before.pixels, after.pixels)
    return sample._replace(out_of_range=before.out_of_range or after.out_of_range)


BATCH = 32

Shard = dict[str, np.ndarray]
"""Measures with a row for each image, and what the mean image needs of them."""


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
    return merge_shards([scan_shard(samples, hue, mean_of, fit_side)], mean_of, by_name=False)


def scan_shard(
    samples: Iterable[tuple[str, Sample]], hue: HueRule, mean_of: int, fit_side: int
) -> Shard:
    """The measures of some of a set's images; empty if there are none."""
    columns: dict[str, list[np.ndarray]] = defaultdict(list)
    total = np.zeros(GRID * GRID, np.int64)
    drawn: list[np.ndarray] = []
    for batch in batched(samples, BATCH):
        names, taken = zip(*batch, strict=True)
        targets = None if taken[0].target is None else _stack([s.target for s in taken])
        measured = measure_batch(_stack([s.pixels for s in taken]), targets, hue, fit_side)
        results = {name: np.asarray(array)[: len(batch)] for name, array in measured.items()}
        levels = results.pop("levels").reshape(len(batch), -1)
        total += levels.sum(axis=0, dtype=np.uint32)
        drawn = _draw([*drawn, *levels], mean_of)
        if targets is not None:
            results["shift"], results["peak"] = phase_shift(*results.pop("views").swapaxes(0, 1))
            sums = [
                np.sum(parts, 0, float) for parts in jax.device_get([s.variances for s in taken])
            ]
            results["delta_variance"] = np.ptp(sums, axis=1)
        results["image"] = np.array(names)
        results["out_of_range"] = np.array([s.out_of_range for s in taken])
        for name, values in results.items():
            columns[name].append(values.copy())
    shard = {name: np.concatenate(columns.pop(name)) for name in list(columns)}
    return shard and shard | {"total": total, "drawn": np.array(drawn)}


def merge_shards(shards: list[Shard], mean_of: int, *, by_name: bool = True) -> Measurements:
    """Joins shards exactly, emptying them as it goes, to hold each value only once."""
    if mean_of:
        mean_image = np.mean(_draw([row for s in shards for row in s["drawn"]], mean_of), axis=0)
    else:
        mean_image = np.sum([s["total"] for s in shards], axis=0) / sum(
            len(s["image"]) for s in shards
        )
    names = np.concatenate([shard["image"] for shard in shards])
    order = names.argsort() if by_name else slice(None)

    def take(column: str) -> np.ndarray:
        return np.concatenate([shard.pop(column) for shard in shards])[order]

    table = pd.DataFrame(
        {"image": take("image"), "median_luminance": exact_median(take("median_luminance"))}
    )
    thumbnails, sums, shifts = [take("thumbnails")], None, None
    if "gamma" in shards[0]:
        table = table.assign(gamma=take("gamma"), mu=take("mu"), fit_error=take("error"))
        table["fit_note"] = np.array(REASONS, object)[take("status")]
        table = table.assign(delta_variance=take("delta_variance"), input_psnr=take("input_psnr"))
        thumbnails.append(take("target_thumbnails"))
        sums, shifts = ToneSums(*map(take, ToneSums._fields)), (take("shift"), take("peak"))
    return Measurements(
        table=table.assign(**dict(zip(FEATURES, take("features").T, strict=True))),
        color_shares=take("color_shares"),
        mean_image=mean_image / 65535,
        thumbnails=tuple(thumbnails),
        digests=take("digests").view(np.uint64)[:, 0],
        tone_sums=sums,
        shifts=shifts,
        out_of_range=table["image"][take("out_of_range")].tolist(),
    )


def _stack(images: list) -> Shaped[np.ndarray, "batch h w 3"]:
    """In 8 bits if all have no more, and else in 16."""
    dtype = np.uint8 if all(image.dtype == np.uint8 for image in images) else np.uint16
    batch = aligned_empty((BATCH, *images[0].shape), dtype)
    for slot, image in zip(batch, images, strict=False):
        slot[:] = as_dtype(image, dtype)
    batch[len(images) :] = 0
    return batch


def _draw(planes: list[np.ndarray], count: int) -> list[np.ndarray]:
    """Eq. 1's K luminance planes, drawn by their content so that order does not matter."""
    return [plane.copy() for plane in heapq.nsmallest(count, planes, key=zlib.crc32)]  # type: ignore[arg-type]
