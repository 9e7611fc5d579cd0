"""Shares work between the processes of a job. With one process, all of it is a plain loop.

Every process runs the same command and must make these calls in the same order. Only the lead,
process 0, reads and writes results, so the hosts need no common disk.
"""

import contextlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from cardie_jax.errors import UserError, require
from cardie_jax.imaging.devices import on_cpu
from cardie_jax.imaging.sampling import bucket, pad_to


class ShareDone(BaseException):
    """Ends a process that is not the lead, successfully, once its share of the work is done."""


def join_job(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Joins a job at `coordinator` or, without one, the TPU slice or Slurm job that JAX detects."""
    settings: dict[str, Any] = {}
    if coordinator is not None:
        require(
            processes is not None and process_id in range(processes) and ":" in coordinator,
            "Give --coordinator=HOST:PORT with --processes=N and a --process_id from 0 to N-1.",
        )
        settings = {"num_processes": processes, "process_id": process_id}
        settings["cluster_detection_method"] = "deactivate"
        if coordinator.startswith(("127.", "localhost:")):  # The default is every interface.
            settings["coordinator_bind_address"] = coordinator
    jax.distributed.initialize(coordinator, **settings)
    # The first exchange sets up connections, and must not be kept waiting. Gloo announces them.
    with _without_stdout() if on_cpu() else contextlib.nullcontext():
        _gather(lambda: None)


def is_lead() -> bool:
    """Whether this is the process that writes."""
    return jax.process_index() == 0


def continue_on_lead() -> None:
    """Marks the point from which the lead works alone, for as long as it likes."""
    if jax.process_count() > 1:
        jax.distributed.shutdown()
    if not is_lead():
        raise ShareDone


def from_lead[R](function: Callable[[], R]) -> R:
    """Calls `function` on the lead alone, and gives its result to every process."""
    return _gather(function if is_lead() else lambda: None)[0]


def map_shards[T, R](
    work: Callable[[Sequence[T]], Iterator[R]], shards: Sequence[T]
) -> Iterator[R]:
    """The result of each shard, in order and on every process.

    `work` gets this process's shards all at once, so that it can read ahead, and yields a result
    for each.
    """
    count = _processes()
    mine = work(shards[jax.process_index() :: count])
    for start in range(0, len(shards), count):
        yield from _gather(lambda: next(mine, None))[: len(shards) - start]


@contextlib.contextmanager
def _without_stdout() -> Iterator[None]:
    """Discards what C++ code prints, which `contextlib.redirect_stdout` cannot reach."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "wb") as original, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 1)


def _processes() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def _gather(function: Callable[[], Any]) -> list[Any]:
    """Every process's result. A user's mistake that one of them meets stops them all."""
    if _processes() == 1:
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
