"""Scores a grid on every image, a batch at a time, on any number of hosts, and resumes."""

from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np
import pandas as pd
from tqdm import tqdm

from cardie_jax.analysis.sweep import Cell, Sweep
from cardie_jax.data.hosts import continue_on_lead, from_lead, is_lead, map_shards
from cardie_jax.data.labelled import Labelled
from cardie_jax.data.listing import Skipped, skipped_table
from cardie_jax.data.parallel import (
    attempts,
    batched,
    progress,
    require_some,
    usable,
    usual_threads,
)
from cardie_jax.tasks.grid import Framings, Grid
from cardie_jax.tasks.sweep_settings import SweepSettings
from cardie_jax.tasks.sweep_store import Scored, Store
from cardie_jax.tasks.workdir import Workdir


def run_sweep(
    grid: Grid, images: Labelled, settings: SweepSettings, workdir: Workdir | None
) -> tuple[Sweep, pd.DataFrame]:
    """The sweep and the rows of skipped.csv. Only the lead process returns."""
    batches = list(batched(images.names, settings.batch_size))
    store = Store(grid, images, workdir, settings.reuse)
    done: list[Scored] = []

    def plan() -> list[tuple[int, list[Cell]]]:
        done.extend(map(store.load, batches))
        missing = [[cell for cell in grid.cells if cell not in known.records] for known in done]
        return [(number, cells) for number, cells in enumerate(missing) if cells]

    def work(jobs: Sequence[tuple[int, list[Cell]]]) -> Iterator[Scored]:
        names = (name for number, _ in jobs for name in batches[number])
        read = _read(grid, images, names, settings)
        for number, cells in jobs:
            yield _score(grid, images, dict(zip(batches[number], read, strict=False)), cells, bar)

    todo = from_lead(plan)
    with progress(None, "Scoring", sum(len(batches[n]) * len(cells) for n, cells in todo)) as bar:
        for (number, _), new in zip(todo, map_shards(work, todo), strict=True):
            if is_lead():
                done[number] = Scored(new.reasons, done[number].records | new.records)
                store.save(batches[number], done[number])
    continue_on_lead()
    return _assemble(grid, images, done)


def _read(
    grid: Grid, images: Labelled, names: Iterable[str], settings: SweepSettings
) -> Iterator[Framings | Skipped]:
    """Reads and frames about a batch ahead of the scoring."""
    threads = settings.threads or usual_threads()
    return attempts(
        lambda name: grid.frame(images.read(name)),
        names,
        strict=settings.strict,
        threads=threads,
        ahead=settings.batch_size // threads + 1,
    )


def _score(
    grid: Grid, images: Labelled, read: dict[str, Framings | Skipped], cells: list[Cell], bar: tqdm
) -> Scored:
    photos = dict(usable(read.items(), []))
    truths, records = [images.labels.truths[name] for name in photos], {}
    for cell, record in grid.score(list(photos.values()), truths, cells if photos else []):
        records[cell] = record
        bar.update(len(read) * jax.process_count())  # The other hosts keep pace.
    return Scored([r.reason if isinstance(r, Skipped) else "" for r in read.values()], records)


def _assemble(grid: Grid, images: Labelled, done: list[Scored]) -> tuple[Sweep, pd.DataFrame]:
    reasons = dict(zip(images.names, (r for part in done for r in part.reasons), strict=True))
    failed = [Skipped(name, reason) for name, reason in reasons.items() if reason]
    require_some(failed, len(reasons))
    names = [name for name, reason in reasons.items() if not reason]
    parts = [part.records for part in done if part.records]
    records = {
        cell: {field: np.concatenate([p[cell][field] for p in parts]) for field in parts[0][cell]}
        for cell in grid.cells
    }
    skipped = skipped_table(images.labels.skipped + failed)
    return Sweep(names, [images.labels.truths[name] for name in names], records), skipped
