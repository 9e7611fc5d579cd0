"""Finished pieces of work on disk, so that a run that is stopped or repeated need not redo them."""

import functools
import hashlib
import importlib.metadata
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cardie_jax.files.paths import digest
from cardie_jax.files.writing import write_bytes

type Arrays = dict[str, np.ndarray]

_LIBRARIES = "jax", "flax", "numpy", "pillow", "pyvips-binary", "rawpy", "simplejpeg"
"""The libraries whose version can change a pixel or a score."""


class Cache:
    """Named arrays under keys that describe the data. The cache adds the code to every key.

    Args:
        folder: Where the entries lie. With None, nothing is stored.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    def get(self, key: object) -> Arrays:
        """The entry under `key`; empty if it is missing, damaged, or made by other code."""
        return _read(self._folder / _file_name(key)) if self._folder else {}

    def put(self, key: object, arrays: Arrays) -> None:
        """Stores an entry whole, in place of any under the same key."""
        if self._folder:
            np.savez(data := io.BytesIO(), allow_pickle=False, **arrays)
            write_bytes(self._folder / _file_name(key), data.getvalue())

    def discard(self, key: object) -> None:
        """Deletes the entry under `key`."""
        if self._folder:
            (self._folder / _file_name(key)).unlink(missing_ok=True)

    def entries(self) -> Iterator[Arrays]:
        """Every whole entry that this code made, in a fixed order."""
        paths = sorted(self._folder.glob(f"{code_digest()}-*.npz")) if self._folder else []
        return filter(None, map(_read, paths))

    def drop_outdated(self) -> None:
        """Deletes the entries that other code made."""
        for path in self._folder.glob("*.npz") if self._folder else []:
            if not path.name.startswith(code_digest()):
                path.unlink(missing_ok=True)


@functools.cache
def code_digest() -> str:
    """A fingerprint of the package's source, and of the libraries that compute for it."""
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(path.read_bytes())
    found = (d for name in _LIBRARIES for d in importlib.metadata.distributions(name=name))
    return digest((source.hexdigest(), [distribution.version for distribution in found]))


def _file_name(key: object) -> str:
    return f"{code_digest()}-{digest(key)}.npz"


def _read(path: Path) -> Arrays:
    try:
        return dict(np.load(io.BytesIO(path.read_bytes())))
    except FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile:
        return {}
