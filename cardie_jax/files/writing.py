"""Writes files so that they appear whole or not at all."""

import contextlib
import csv
import functools
import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from cardie_jax.files.paths import is_remote

_PATH_COLUMNS = ("image", "target", "output", "duplicate_of", "shared_with")
_FORMULA = r"^(?=[=+\-@\s])"


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a hidden path to write to, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:  # A full disk, for one, names no file.
        if error.errno is None or error.filename not in (None, str(partial)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Writes a whole file. An object in object storage appears whole by itself."""
    if is_remote(path):
        path.write_bytes(data)
        return
    with atomic(path) as partial:
        partial.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    """Writes strict JSON: a NaN is an error here rather than in the reader."""
    write_bytes(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Writes a CSV file in which no cell is a formula to a spreadsheet.

    A path that would be one gains "./", so it stays a valid path; other text gains "'".
    """
    guarded = {
        column: table[column].replace(
            _FORMULA, "./" if column in _PATH_COLUMNS else "'", regex=True
        )
        for column in table.select_dtypes(["str", "object"])
    }
    table = table.assign(**guarded)
    table.columns = pd.Index(pd.Series(table.columns).replace(_FORMULA, "'", regex=True))
    write = functools.partial(table.to_csv, index=False, lineterminator="\n", float_format="%.7g")
    text = write()
    if "\r" in text:  # Python's csv module quotes only the characters of the line terminator.
        text = write(quoting=csv.QUOTE_ALL)
    write_bytes(path, text.encode())
