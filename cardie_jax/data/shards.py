"""Scans a source in shards, which processes share and which a later run need not read again."""

import dataclasses
import hashlib
import itertools
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from cardie_jax.analysis.measurements import Measurements
from cardie_jax.data.hosts import from_lead, is_lead, map_shards
from cardie_jax.data.listing import Skipped
from cardie_jax.data.parallel import attempts, batched, progress, require_some, ticking, usable
from cardie_jax.data.samples import Sample
from cardie_jax.data.scan import BATCH, Shard, merge_shards, scan_shard
from cardie_jax.data.source import Source
from cardie_jax.data.writing import atomic
from cardie_jax.imaging.hue import HueRule

SHARD = 256
_VERSION = 1
"""Goes up whenever a measure changes, so that the images of older shards are read again."""


def scan_source(
    source: Source,
    read: Callable[[str], Sample],
    hue: HueRule,
    *,
    mean_of: int,
    fit_side: int,
    store: Path | None = None,
) -> Measurements | None:
    """Like `scan`, sorted by name, and the same with any processes or saved shards.

    A shard in `store` is used if none of its files has changed or gone. Otherwise all of it is
    read again, because only its sum is known of the mean image. Only the lead gets the result.
    """
    settings = source.settings
    key = repr(
        (_VERSION, dataclasses.astuple(hue), mean_of, fit_side, settings.linear, settings.register)
    )
    shards: list[Shard] = []

    def plan() -> list[list[str]]:
        shards.extend(_load(store, key, source) if store else [])
        done = {name for shard in shards for name in shard["image"].tolist()}
        return list(batched((name for name in source.names if name not in done), SHARD))

    def work(mine: Sequence[list[str]]) -> Iterator[tuple[Shard, list[Skipped]]]:
        stamps: dict[str, bytes] = {}

        def stamp_and_read(name: str) -> Sample:
            stamps[name] = source.stamp(name)  # First, so that no edit is missed.
            return read(name)

        results = attempts(
            stamp_and_read,
            itertools.chain(*mine),
            strict=settings.strict,
            threads=settings.threads,
            ahead=BATCH,
        )
        for names in mine:
            skipped: list[Skipped] = []
            samples = usable(zip(names, ticking(results, bar), strict=False), skipped)
            if shard := scan_shard(samples, hue, mean_of, fit_side):
                shard["key"] = np.array(key)
                shard["stamps"] = np.array([stamps.pop(name) for name in shard["image"]])
            yield shard, skipped

    waiting, failures = from_lead(plan), []
    with progress(None, "Reading", sum(map(len, waiting))) as bar:
        for number, (shard, skipped) in enumerate(map_shards(work, waiting), 1):
            bar.update(max(min(number * SHARD, bar.total) - bar.n, 0))
            failures += skipped
            if shard and is_lead():
                shards.append(_save(store, shard) if store else shard)
    require_some(failures, len(source.names))
    source.skipped += failures
    return merge_shards(shards, mean_of) if is_lead() else None


def _save(store: Path, shard: Shard) -> Shard:
    name = hashlib.sha256(shard["image"].tobytes()).hexdigest()[:16]
    with atomic(store / f"{name}.npz") as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **shard)
    return shard


def _load(store: Path, key: str, source: Source) -> Iterator[Shard]:
    """The shards that still hold, each image in one at most; deletes the others."""
    unclaimed = set(source.names)
    for path in sorted(store.glob("*.npz")):
        try:
            with np.load(path) as file:
                shard = dict(file)
            names = shard["image"].tolist()
            holds = shard["key"] == key and unclaimed.issuperset(names)
        except (zipfile.BadZipFile, EOFError, ValueError, KeyError):
            holds = False
        if holds and shard["stamps"].tolist() == [source.stamp(name) for name in names]:
            unclaimed.difference_update(names)
            yield shard
        else:
            path.unlink()
