"""Scores a grid on every image, a batch at a time, on any number of hosts, and resumes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from tqdm import tqdm

from cardie_jax.analysis.scenes import join_groups
from cardie_jax.auditing.scenes import CurationSettings
from cardie_jax.auditing.survey import survey
from cardie_jax.data.labelled_sets import LabelledSet
from cardie_jax.errors import require
from cardie_jax.files.hosts import continue_on_lead, from_lead, is_lead, map_shards
from cardie_jax.files.listing import Skipped, skipped_table
from cardie_jax.files.parallel import (
    attempts,
    progress,
    require_some,
    usable,
    usual_threads,
)
from cardie_jax.files.paths import as_path, digest
from cardie_jax.harness.cache import Cache
from cardie_jax.harness.workdir import Workdir
from cardie_jax.robustness.grid import Framings, Grid
from cardie_jax.robustness.results import Cell, CellScores, Sweep
from cardie_jax.robustness.settings import SweepSettings


class ScoredBatch(NamedTuple):
    """The results so far for one batch."""

    reasons: list[str]
    """For each image, why it could not be used; empty if it could."""
    records: dict[Cell, CellScores]
    """Each cell's arrays, with a row for each image that could be used."""

    def after(self, saved: ScoredBatch) -> ScoredBatch:
        """This batch with the `saved` cells, which have a row for every image."""
        read = [not reason for reason in self.reasons]
        earlier = {
            cell: {field: values[read] for field, values in record.items()}
            for cell, record in saved.records.items()
            if any(read)
        }
        return ScoredBatch(self.reasons, earlier | self.records)


class BatchCache:
    """Keeps each batch in a file named after its images, and each cell there under `Grid.key`.

    A changed image, label, weight or router therefore never meets a stale score. Cells that the
    workdir `reuse` holds are taken over. A batch with an unreadable image is not saved, since the
    fault may pass while the file stays the same.
    """

    def __init__(
        self, grid: Grid, images: LabelledSet, workdir: Workdir | None, reuse: str
    ) -> None:
        self._grid, self._images = grid, images
        self._own = workdir.cache("sweep") if workdir else Cache(None)
        folder = as_path(reuse) / ".cache/sweep" if reuse else None
        require(not folder or folder.is_dir(), f"There is no {folder}: reuse a sweep's workdir.")
        self._reused = Cache(folder)
        self._stamps: dict[str, str] = {}

    def load(self, names: Sequence[str]) -> ScoredBatch:
        """All that is saved of a batch. The images are stamped now, before they are read."""
        stamps = digest([(name, self._images.stamp(name)) for name in names])
        self._stamps[names[0]] = stamps
        taken = self._reused.get(stamps)
        records = _unpack(taken | self._own.get(stamps), self._keys(names))
        known = ScoredBatch([""] * len(names), records)
        if taken:
            self.save(names, known)
        return known

    def save(self, names: Sequence[str], scored: ScoredBatch) -> None:
        """Adds to the file of a batch that has been loaded."""
        if any(scored.reasons):
            return
        keys, stamps = self._keys(names), self._stamps[names[0]]
        arrays = self._own.get(stamps)
        for cell in filter(keys.get, scored.records):
            arrays |= {f"{keys[cell]}.{field}": v for field, v in scored.records[cell].items()}
        self._own.put(stamps, arrays)

    def _keys(self, names: Sequence[str]) -> dict[Cell, str]:
        truths = [self._images.labels.truths[name] for name in names]
        return {cell: self._grid.key(cell, truths) for cell in self._grid.cells}


def _unpack(arrays: dict[str, np.ndarray], keys: dict[Cell, str]) -> dict[Cell, CellScores]:
    by_key: dict[str, CellScores] = defaultdict(dict)
    for name, array in arrays.items():
        key, _, field = name.partition(".")
        by_key[key][field] = array
    return {cell: by_key[key] for cell, key in keys.items() if key in by_key}


def run_sweep(
    grid: Grid, images: LabelledSet, settings: SweepSettings, workdir: Workdir | None
) -> tuple[Sweep, pd.DataFrame]:
    """The sweep and the rows of skipped.csv. Only the lead process returns."""
    curation = CurationSettings(scenes=settings.scenes)
    own = pd.Series(curation.own_scenes(pd.Series(images.names), images.folder), images.names)
    names, records, failed = score_grid(grid, images, settings, workdir)
    truths = [images.labels.truths[name] for name in names]
    groups = _groups(images, names, settings, workdir.cache("survey") if workdir else Cache(None))
    groups["scene"] = join_groups(groups["scene"].to_numpy(), own[names].to_numpy())
    return Sweep(groups, truths, records), skipped_table(images.labels.skipped + failed)


def _groups(
    images: LabelledSet, names: list[str], settings: SweepSettings, cache: Cache
) -> pd.DataFrame:
    """Each image's scene and cluster, as `audit` finds them."""
    key = [(name, images.stamp(name)) for name in names]
    if not (found := cache.get(key)):
        table = survey(names, images.read, threads=settings.files.threads).images
        found = {"scene": table["scene"].to_numpy(), "cluster": table["cluster"].to_numpy(str)}
        cache.put(key, found)
    return pd.DataFrame({"image": names, **found})


def score_grid(
    grid: Grid, images: LabelledSet, settings: SweepSettings, workdir: Workdir | None
) -> tuple[list[str], dict[Cell, CellScores], list[Skipped]]:
    """The images that could be read, each cell's record of them, and the images that could not."""
    batches = list(batched(images.names, settings.inference.batch_size))
    cache = BatchCache(grid, images, workdir, settings.reuse)
    done: list[ScoredBatch] = []

    def plan() -> list[tuple[int, list[Cell]]]:
        done.extend(map(cache.load, batches))
        missing = [[cell for cell in grid.cells if cell not in known.records] for known in done]
        return [(number, cells) for number, cells in enumerate(missing) if cells]

    def work(jobs: Sequence[tuple[int, list[Cell]]]) -> Iterator[ScoredBatch]:
        names = (name for number, _ in jobs for name in batches[number])
        read = _read(grid, images, names, settings)
        loaded = ((dict(zip(batches[n], read, strict=False)), cells) for n, cells in jobs)
        return grid.map_batches(lambda job: _score(grid, images, bar, *job), loaded)

    todo = from_lead(plan)
    with progress(None, "Scoring", sum(len(batches[n]) * len(cells) for n, cells in todo)) as bar:
        for (number, _), new in zip(todo, map_shards(work, todo), strict=True):
            if is_lead():
                done[number] = new.after(done[number])
                cache.save(batches[number], done[number])
    continue_on_lead()
    return _assemble(grid, images, done)


def _read(
    grid: Grid, images: LabelledSet, names: Iterable[str], settings: SweepSettings
) -> Iterator[Framings | Skipped]:
    """Reads and frames about a batch ahead of the scoring."""
    threads = settings.files.threads or usual_threads()
    return attempts(
        lambda name: grid.frame(images.read(name)),
        names,
        strict=settings.files.strict,
        threads=threads,
        ahead=settings.inference.batch_size // threads + 1,
    )


def _score(
    grid: Grid,
    images: LabelledSet,
    bar: tqdm,
    read: dict[str, Framings | Skipped],
    cells: list[Cell],
) -> ScoredBatch:
    photos = dict(usable(read.items(), []))
    truths, records = [images.labels.truths[name] for name in photos], {}
    for cell, record in grid.score(photos, truths, cells if photos else []):
        records[cell] = record
        bar.update(len(read) * jax.process_count())  # The other hosts keep pace.
    return ScoredBatch([r.reason if isinstance(r, Skipped) else "" for r in read.values()], records)


def _assemble(
    grid: Grid, images: LabelledSet, done: list[ScoredBatch]
) -> tuple[list[str], dict[Cell, CellScores], list[Skipped]]:
    reasons = dict(zip(images.names, (r for part in done for r in part.reasons), strict=True))
    failed = [Skipped(name, reason) for name, reason in reasons.items() if reason]
    require_some(failed, len(reasons))
    names = [name for name, reason in reasons.items() if not reason]
    parts = [part.records for part in done if part.records]
    records = {
        cell: {field: np.concatenate([p[cell][field] for p in parts]) for field in parts[0][cell]}
        for cell in grid.cells
    }
    return names, records, failed
