"""Brings batches to the devices.

A GPU takes a step of a small network faster than a host can cut and send its crops. So a set that
fits stays in each device's memory, and only the random draws travel. The batches are the same.
"""

import contextlib
import functools
from collections.abc import Generator, Iterator, Mapping
from itertools import batched
from typing import NamedTuple

import grain
import jax
import numpy as np
from jaxtyping import Array, Int, Shaped, UInt32

from cardie_jax.data.crops import Cropper, Draws, Examples, Stream, extras
from cardie_jax.errors import require
from cardie_jax.files.hosts import from_lead
from cardie_jax.files.parallel import thread_map, usual_threads
from cardie_jax.imaging.color import AnyArray
from cardie_jax.imaging.devices import on_cpu
from cardie_jax.imaging.sampling import pad_to
from cardie_jax.training.step import Batch, replicate, scatter

_CUT_TOGETHER = 8
"""Batches that share the cost of one call to the device."""
_MAX_PIXELS = 2**31 - 1
"""The most pixels that an int32 can address."""


class Resident(NamedTuple):
    """A set's photos end to end, for each of its views."""

    pixels: Mapping[str, Shaped[AnyArray, "pixels 3"]]
    places: Int[AnyArray, "images 3"]
    """Each photo's first pixel, height and width."""


def batches(stream: Stream, size: int, start: int, stop: int) -> Generator[Batch]:
    """The batches of the steps from `start` to `stop`.

    Each process makes its own share. A step sees the same examples on any number of devices.
    """
    devices, share = jax.device_count(), size // jax.process_count()
    require(size % devices == 0, f"batch_size={size} must be a multiple of the {devices} devices.")
    positions = range(start * size + jax.process_index() * share, stop * size, size)
    room = from_lead(lambda: spare_bytes(stream.cropper.crop, len(positions))) if positions else 0
    if room and (photos := _load(stream.images, room)):
        yield from _from_device(stream, positions, share, photos)
    else:
        yield from _from_host(stream, positions, share)


def _from_host(stream: Stream, positions: range, share: int) -> Iterator[dict]:
    threads = usual_threads()
    shares = grain.MapDataset.source(positions).map(lambda position: stream.read(position, share))
    ahead = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    with contextlib.closing(iter(shares.to_iter_dataset(ahead))) as read:
        yield from map(scatter, read)


def _from_device(stream: Stream, positions: range, share: int, photos: Resident) -> Iterator[dict]:
    columns = replicate(stream.columns)
    for group in batched(positions, _CUT_TOGETHER):
        draws = np.stack([stream.draws(position, share) for position in group], axis=1)
        padded = scatter(pad_to(draws, share, _CUT_TOGETHER))
        yield from _cut(photos, columns, padded, stream.cropper)[: len(group)]


def spare_bytes(crop: int, steps: int) -> int:
    """The bytes that the photos may take on a device: a quarter of an accelerator's memory.

    A CPU holds them only for small crops, whose cost on the host is mostly Python's, and only for
    enough steps to repay the compilation.
    """
    if on_cpu():
        return 1 << 29 if crop <= 64 and steps >= 200 else 0
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0) // 4


@functools.lru_cache(maxsize=1)  # The runs of a study share their photos.
def _load(images: Examples, budget: int) -> Resident | None:
    """Returns None if the photos will not fit in `budget` bytes, estimated from those read."""
    scenes, places, pixels, used = [], [], 0, 0
    for views in thread_map(images.__getitem__, range(len(images))):
        height, width, _ = next(iter(views.values())).shape
        scenes.append(views)
        places.append((pixels, height, width))
        pixels, used = pixels + height * width, used + sum(view.nbytes for view in views.values())
        if pixels > _MAX_PIXELS or used > budget * min(2 * len(scenes) / len(images), 1):
            return None
    joined = {
        name: replicate(np.concatenate([views[name].reshape(-1, 3) for views in scenes]))
        for name in scenes[0]
    }
    return Resident(joined, replicate(np.array(places, np.int32)))


@jax.jit(static_argnames="cropper")
def _cut(
    photos: Resident, columns: dict[str, Array], steps: UInt32[Array, "n steps 9"], cropper: Cropper
) -> list[dict]:
    def batch(draws: Draws) -> dict:
        first, heights, widths = photos.places[draws[:, 0]].T
        rows = first[:, None] + widths[:, None] * cropper.pick(heights, draws, 0)
        at = rows[:, :, None] + cropper.pick(widths, draws, 1)[:, None]
        return {name: pixels[at] for name, pixels in photos.pixels.items()} | extras(columns, draws)

    cut = jax.vmap(batch, in_axes=1)(steps)
    return [{name: values[step] for name, values in cut.items()} for step in range(steps.shape[1])]
