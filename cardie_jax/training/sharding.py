"""Data parallelism: every device holds the whole model and a slice of each batch."""

import functools
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")


def replicate(tree: T) -> T:
    """Puts a copy on every device. All processes must pass the same values."""
    return jax.make_array_from_process_local_data(_sharding(), jax.device_get(tree))


def local(tree: T) -> T:
    """A replicated tree as this process's first device holds it."""
    return jax.tree.map(lambda leaf: leaf.addressable_data(0), tree)


def scatter(tree: T) -> T:
    """Deals this process's part of a batch to its devices."""
    return jax.make_array_from_process_local_data(_sharding("batch"), tree)


@functools.cache
def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), "batch"), PartitionSpec(*axes))
