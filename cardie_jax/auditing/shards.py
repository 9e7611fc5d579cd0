"""Scans a source in shards, which processes share and which a later run need not read again."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from cardie_jax.auditing.measurements import Measurements
from cardie_jax.auditing.profile import Profile, ProfileSettings, fit_profile
from cardie_jax.auditing.scan import (
    BATCH,
    MergedShards,
    Sample,
    Shard,
    join_batches,
    read_sample,
    scan,
    scan_batch,
)
from cardie_jax.data.source import Source
from cardie_jax.files.hosts import from_lead, is_lead, map_shards
from cardie_jax.files.listing import Skipped
from cardie_jax.files.parallel import (
    attempt,
    progress,
    refuse_skipped,
    require_some,
    thread_map,
    usable,
    usual_threads,
)
from cardie_jax.harness.cache import Cache
from cardie_jax.imaging.hue import HueRule

SHARD = 256


def scan_source(
    source: Source,
    read: Callable[[str], Sample],
    hue: HueRule,
    *,
    mean_of: int,
    fit_side: int,
    cache: Cache,
) -> Measurements | None:
    """Like `scan`, sorted by name, and the same with any processes or saved shards.

    A shard in `cache` is used if none of its files has changed or gone. Otherwise all of it is
    read again, because only its sum is known of the mean image. Only the lead gets the result.
    """
    settings = source.settings
    key = repr((dataclasses.astuple(hue), mean_of, fit_side, source.reading_key))
    merged = MergedShards(len(source.names), mean_of)
    waiting_rows = {name: row for row, name in enumerate(source.names)}

    def keep(shard: Shard) -> None:
        rows = np.array([waiting_rows.pop(name) for name in shard["image"].tolist()])
        merged.add({name: shard[name] for name in shard.keys() - {"key", "stamps"}}, rows)

    def plan() -> list[Sequence[str]]:
        for shard in _load(cache, key, source):
            keep(shard)
        return list(itertools.batched(waiting_rows, SHARD))

    def scan_names(names: Sequence[str]) -> tuple[Shard, list[Skipped]]:
        """Reads and measures in one thread, since handing samples over costs a third more."""
        stamps = {name: source.stamp(name) for name in names}  # First, so no edit is missed.
        skipped: list[Skipped] = []
        samples = list(usable(((name, attempt(read, name)) for name in names), skipped))
        refuse_skipped(skipped, settings.strict)
        batch = scan_batch(samples, hue, mean_of, fit_side)
        return batch and batch | {"stamps": np.array([stamps[n] for n, _ in samples])}, skipped

    def work(mine: Sequence[Sequence[str]]) -> Iterator[tuple[Shard, list[Skipped]]]:
        threads = settings.threads or usual_threads()
        size = min(BATCH, -(-len(source.names) // threads))
        groups = [list(itertools.batched(names, size)) for names in mine]
        results = thread_map(scan_names, itertools.chain(*groups), threads=threads)
        for group in groups:
            batches, skipped = [], []
            for names, (batch, unread) in zip(group, results, strict=False):
                batches.append(batch)
                skipped += unread
                bar.update(len(names))
            shard = join_batches(batches, mean_of)
            yield shard and shard | {"key": np.array(key)}, skipped

    waiting, failures = from_lead(plan), []
    with progress(None, "Reading", sum(map(len, waiting))) as bar:
        for number, (shard, skipped) in enumerate(map_shards(work, waiting), 1):
            bar.update(max(min(number * SHARD, bar.total) - bar.n, 0))
            failures += skipped
            if shard and is_lead():
                cache.put(shard["image"].tolist(), shard)
                keep(shard)
    require_some(failures, len(source.names))
    source.skipped += failures
    return merged.measurements() if is_lead() else None


def _load(cache: Cache, key: str, source: Source) -> Iterator[Shard]:
    """The shards that still hold, each image in one at most; deletes the others."""
    unclaimed = set(source.names)
    for shard in cache.entries():
        names = shard["image"].tolist()
        holds = shard["key"] == key and unclaimed.issuperset(names)
        if holds and shard["stamps"].tolist() == [source.stamp(name) for name in names]:
            unclaimed.difference_update(names)
            yield shard
        else:
            cache.discard(names)


_REMEMBERED = 512


class Samples:
    """A source's samples. The first few are remembered, so a small set is decoded only once."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._remembered: dict[str, Sample] = {}

    def __iter__(self) -> Iterator[tuple[str, Sample]]:
        return self.source.map(self._read, "Reading", ahead=BATCH)

    def scan(self, hue: HueRule, mean_of: int, fit_side: int, cache: Cache) -> Measurements | None:
        """Measures the source on all processes, and keeps the finished shards in `cache`."""
        return scan_source(
            self.source, self._read, hue, mean_of=mean_of, fit_side=fit_side, cache=cache
        )

    def fetch(self, names: Iterable[str]) -> list[Sample]:
        """The samples of images that were read before."""
        return list(thread_map(self._read, names, threads=self.source.settings.threads))

    def _read(self, name: str) -> Sample:
        sample = self._remembered.get(name) or read_sample(self.source, name)
        if len(self._remembered) < _REMEMBERED:
            self._remembered[name] = sample
        return sample


def scan_with_profile(
    samples: Iterable[tuple[str, Sample]],
    settings: ProfileSettings,
    saved: Profile | None = None,
) -> tuple[Measurements, Profile]:
    """Scans the samples, and fits a profile to them unless one is `saved`."""
    hue = (saved.settings if saved else settings).hue
    measured = scan(samples, hue, mean_of=settings.mean_of)
    return measured, saved or fit_profile(measured, settings)[0]
