"""Shares work between the processes of a job. With one process, all of it is a plain loop.

Every process runs the same command and must make these calls in the same order. Only the lead,
process 0, reads and writes results, so the hosts need no common disk.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from cardie_jax.errors import UserError
from cardie_jax.imaging.sampling import bucket, pad_to

T = TypeVar("T")
R = TypeVar("R")


class ShareDone(BaseException):
    """Ends a process that is not the lead, successfully, once its share of the work is done."""


def is_lead() -> bool:
    """Whether this is the process that writes."""
    return jax.process_index() == 0


def continue_on_lead() -> None:
    """Marks the point from which the lead works alone."""
    if not is_lead():
        raise ShareDone


def from_lead(function: Callable[[], R]) -> R:
    """Calls `function` on the lead alone, and gives its result to every process."""
    return _gather(function if is_lead() else lambda: None)[0]


def map_shards(function: Callable[[T], R], shards: Sequence[T]) -> Iterator[R]:
    """Like `map` on every process, but each shard is worked on by only one of them."""
    count, me = jax.process_count(), jax.process_index()
    for start in range(0, len(shards), count):
        dealt = shards[start : start + count]
        yield from _gather(lambda: function(dealt[me]) if me < len(dealt) else None)[: len(dealt)]  # noqa: B023


def _gather(function: Callable[[], Any]) -> list[Any]:
    """Every process's result. A user's mistake that one of them meets stops them all."""
    if jax.process_count() == 1:
        return [function()]
    try:
        own = function()
    except (UserError, OSError) as error:
        own = UserError(str(error))
    # As bytes, because JAX would narrow float64 and int64 on the way.
    data = np.frombuffer(pickle.dumps(own), np.uint8)
    longest = int(multihost_utils.process_allgather(np.int32(len(data))).max())
    rows = multihost_utils.process_allgather(pad_to(data, bucket(longest)))
    results = [pickle.loads(row.tobytes()) for row in rows]
    for result in results:
        if isinstance(result, UserError):
            raise result
    return results
