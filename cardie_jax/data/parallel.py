"""Threaded, streaming work on files, with progress."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from tqdm import tqdm

from cardie_jax.data.decoders import UnreadableImage
from cardie_jax.data.listing import Skipped
from cardie_jax.errors import UserError, require

T = TypeVar("T")
R = TypeVar("R")


def thread_map(
    function: Callable[[T], R], items: Iterable[T], *, threads: int = 0, ahead: int = 2
) -> Iterator[R]:
    """Like `map`, in threads, holding at most `ahead` results per thread.

    Threads, because forking after JAX has started can hang, and decoders release the GIL.
    `threads=0` means one per core, up to 16.
    """
    threads = threads or min(cores(), 16)
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_images(
    function: Callable[[str], R],
    names: Sequence[str],
    skipped: list[Skipped],
    *,
    label: str,
    strict: bool = False,
    threads: int = 0,
    ahead: int = 2,
) -> Iterator[tuple[str, R]]:
    """Yields each name with its result, in order, and adds unreadable images to `skipped`.

    Raises:
        UserError: If no image could be used or, with `strict`, at the first that could not.
    """
    failures: list[Skipped] = []
    with progress(None, label, len(names)) as bar:
        yield from usable_results(function, names, failures, bar, strict, threads, ahead)
    require_some(failures, len(names))
    skipped += failures


def usable_results(
    function: Callable[[str], R],
    names: Sequence[str],
    skipped: list[Skipped],
    bar: tqdm,
    strict: bool,
    threads: int,
    ahead: int,
) -> Iterator[tuple[str, R]]:
    """`map_images` for a part of a set, in which every image may be unreadable."""

    def attempt(name: str) -> R | UnreadableImage:
        try:
            return function(name)
        except UnreadableImage as error:
            return UnreadableImage(str(error))  # Without the traceback, which holds the file.

    results = thread_map(attempt, names, threads=threads, ahead=ahead)
    for name, result in zip(names, results, strict=True):
        bar.update()
        if isinstance(result, UnreadableImage):
            skipped.append(Skipped(name, str(result)))
            refuse_skipped(skipped[-1:], strict)
        else:
            yield name, result


def require_some(failures: list[Skipped], images: int) -> None:
    """Stops a run in which no image could be used."""
    if failures and len(failures) == images:
        raise UserError("No image could be used. {}: {}.".format(*failures[0]))


def progress(items: Iterable[T] | None, label: str, total: int, unit: str = "images") -> tqdm:
    """A progress bar for work that turns out to be long; in a log file it updates seldom."""
    delay, interval = (1, 0.1) if sys.stderr.isatty() else (10, 10)
    return tqdm(
        items, label, total, leave=False, unit=f" {unit}", delay=delay, mininterval=interval
    )


def refuse_skipped(skipped: list[Skipped], strict: bool) -> None:
    """Stops a strict run that would leave a file out."""
    for image, reason in skipped[:1]:
        require(not strict, f"{image}: {reason}. Mend it, or drop strict to skip it.")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Consecutive lists of `size` items; the last may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
