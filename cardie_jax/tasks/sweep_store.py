"""A sweep's finished batches on disk."""

import io
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cardie_jax.analysis.sweep import Cell, Record
from cardie_jax.data.labelled import Labelled
from cardie_jax.data.paths import as_path, digest
from cardie_jax.data.writing import write_bytes
from cardie_jax.errors import require
from cardie_jax.tasks.grid import Grid
from cardie_jax.tasks.workdir import Workdir

_FORMAT = 1


class Scored(NamedTuple):
    """What is known of one batch."""

    reasons: list[str]
    """For each image, why it could not be used; empty if it could."""
    records: dict[Cell, Record]


class Store:
    """Keeps each batch in a file named after its images, and each cell there under `Grid.key`.

    A changed image, label, weight or router therefore never meets a stale score. Whatever the
    workdir `reuse` holds of the same cells is taken over.
    """

    def __init__(self, grid: Grid, images: Labelled, workdir: Workdir | None, reuse: str) -> None:
        self._grid, self._images = grid, images
        self._own = workdir.cache("sweep") if workdir else None
        self._reused = as_path(reuse) / ".cache/sweep" if reuse else None
        self._files: dict[str, str] = {}

    def load(self, names: list[str]) -> Scored:
        """All that is saved of a batch. The images are stamped now, before they are read."""
        if self._reused and not self._files:
            require(self._reused.is_dir(), f"There is no {self._reused}: reuse a sweep's workdir.")
        stamps = [(name, self._images.stamp(name)) for name in names]
        file = self._files[names[0]] = f"{digest((_FORMAT, stamps))}.npz"
        taken = _read(self._reused, file)
        known = _unpack(taken | _read(self._own, file), self._keys(names))
        if taken:
            self.save(names, known)
        return known

    def save(self, names: list[str], scored: Scored) -> None:
        """Adds to the file of a batch that has been loaded."""
        if self._own is None:
            return
        keys, file = self._keys(names), self._files[names[0]]
        arrays = _read(self._own, file) | {"reasons": np.array(scored.reasons)}
        for cell in filter(keys.get, scored.records):
            arrays |= {f"{keys[cell]}.{field}": v for field, v in scored.records[cell].items()}
        np.savez(data := io.BytesIO(), allow_pickle=False, **arrays)
        write_bytes(self._own / file, data.getvalue())

    def _keys(self, names: list[str]) -> dict[Cell, str]:
        truths = [self._images.labels.truths[name] for name in names]
        return {cell: self._grid.key(cell, truths) for cell in self._grid.cells}


def _read(folder: Path | None, file: str) -> dict[str, np.ndarray]:
    """Nothing, from a file that is missing or damaged: its batch is then scored again."""
    try:
        return dict(np.load(io.BytesIO((folder / file).read_bytes()))) if folder else {}
    except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile):
        return {}


def _unpack(arrays: dict[str, np.ndarray], keys: dict[Cell, str]) -> Scored:
    by_key: dict[str, Record] = defaultdict(dict)
    for name, array in arrays.items():
        key, _, field = name.partition(".")
        by_key[key][field] = array
    records = {cell: by_key[key] for cell, key in keys.items() if key in by_key}
    return Scored(list(map(str, arrays.get("reasons", []))), records)
