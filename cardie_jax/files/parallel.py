"""Threaded, streaming work on files, with progress."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from tqdm import tqdm

from cardie_jax.errors import UserError, require
from cardie_jax.files.listing import Skipped
from cardie_jax.files.stored_image import UnreadableImage


def thread_map[T, R](
    function: Callable[[T], R], items: Iterable[T], *, threads: int = 0, ahead: int = 2
) -> Iterator[R]:
    """Like `map`, in threads, holding at most `ahead` results per thread.

    Threads, because forking after JAX has started can hang, and decoders release the GIL.
    `threads=0` means `usual_threads()`.
    """
    threads = threads or usual_threads()
    pool, burst = ThreadPoolExecutor(threads), ahead * threads // 4
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead * threads:
                wait([pending[burst]])  # Waking for each result costs much beside a quick job.
                yield from (pending.popleft().result() for _ in range(burst + 1))
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_images[R](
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
    results = attempts(function, names, strict=strict, threads=threads, ahead=ahead)
    yield from usable(zip(names, progress(results, label, len(names)), strict=True), failures)
    require_some(failures, len(names))
    skipped += failures


def attempt[R](function: Callable[[str], R], name: str) -> R | Skipped:
    """An image's result, or a `Skipped` if it is unreadable."""
    try:
        return function(name)
    except UnreadableImage as error:
        return Skipped(name, str(error))


def attempts[R](
    function: Callable[[str], R], names: Iterable[str], *, strict: bool, threads: int, ahead: int
) -> Iterator[R | Skipped]:
    """Yields the `attempt` of each image, made in threads. `strict` raises at a `Skipped`."""

    for result in thread_map(partial(attempt, function), names, threads=threads, ahead=ahead):
        if isinstance(result, Skipped):
            refuse_skipped([result], strict)
        yield result


def usable[R](
    results: Iterable[tuple[str, R | Skipped]], skipped: list[Skipped]
) -> Iterator[tuple[str, R]]:
    """Yields the named results of `attempts` that succeeded, and adds the others to `skipped`."""
    for name, result in results:
        if isinstance(result, Skipped):
            skipped.append(result)
        else:
            yield name, result


def require_some(failures: list[Skipped], images: int) -> None:
    """Stops a run in which no image could be used."""
    if failures and len(failures) == images:
        raise UserError("No image could be used. {}: {}.".format(*failures[0]))


def progress[T](items: Iterable[T] | None, label: str, total: int, unit: str = "images") -> tqdm:
    """A progress bar that appears after a second, and only in a terminal or notebook."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(items, label, total, leave=False, unit=f" {unit}", delay=1, disable=not watched)


def refuse_skipped(skipped: list[Skipped], strict: bool) -> None:
    """Stops a strict run that would leave a file out."""
    for image, reason in skipped[:1]:
        require(not strict, f"{image}: {reason}. Mend it, or set strict=False to skip it.")


def usual_threads() -> int:
    """The default number of threads: one for each core that this process may use, up to 16."""
    return min(os.process_cpu_count() or 1, 16)
