"""Data parallelism: every device holds the whole model and a slice of each batch."""

import contextlib
from collections.abc import Generator
from typing import TypeVar

import grain
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cardie_jax.errors import require
from cardie_jax.training.step import Batch

T = TypeVar("T")


def replicate(tree: T) -> T:
    """Puts a copy on every device. All processes must pass the same values."""
    return jax.make_array_from_process_local_data(_sharding(), jax.device_get(tree))


def local(tree: T) -> T:
    """A replicated tree as this process's first device holds it."""
    return jax.tree.map(lambda leaf: leaf.addressable_data(0), tree)


def batches(
    examples: grain.MapDataset, size: int, start: int, stop: int
) -> Generator[Batch, None, None]:
    """The batches of the steps from `start` to `stop`, read ahead in threads.

    Each process reads its own share. A step sees the same examples on any number of devices.
    """
    devices, processes = jax.device_count(), jax.process_count()
    require(size % devices == 0, f"batch_size={size} must be a multiple of the {devices} devices.")
    shares = examples[start * size : stop * size].batch(size // processes)
    mine = shares[jax.process_index() :: processes]
    threads = min(2 * jax.local_device_count() + 2, 16)
    ahead = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads)
    sharding = _sharding("batch")
    with contextlib.closing(iter(mine.to_iter_dataset(ahead))) as stream:
        for batch in stream:
            yield jax.make_array_from_process_local_data(sharding, batch)


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), "batch"), PartitionSpec(*axes))
