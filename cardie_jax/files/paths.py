"""Paths on this machine and in object storage, behind pathlib's one interface."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

from cardie_jax.errors import UserError

_EXTRAS = {"gs://": "gcs", "s3://": "s3"}


def is_remote(path: str | Path) -> bool:
    """Whether `path` is in object storage."""
    return str(path).startswith(tuple(_EXTRAS))


def as_path(path: str | Path) -> Path:
    """The path that a user wrote: local, `gs://` or `s3://`."""
    if not is_remote(path):
        return (path if isinstance(path, Path) else Path(path)).expanduser()
    if not isinstance(path, str):
        return path
    try:
        from upath import UPath

        remote: Any = UPath(str(path))
        remote.fs  # noqa: B018 (loads the protocol's package)
    except ImportError as error:
        extra = _EXTRAS[str(path)[:5]]
        raise UserError(f"{path} needs the {extra} extra: pip install '.[{extra}]'.") from error
    return cast(Path, remote)


def stamp(path: Path) -> str:
    """Text that changes whenever the file does; empty if there is no such file."""
    try:
        status: Any = path.stat()
    except OSError:
        return ""
    if is_remote(path):
        info = status.as_info()
        return f"{status.st_size}:{info.get('ETag') or info.get('etag')}"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def stamp_all(paths: Iterable[Path]) -> str:
    """A digest that changes whenever one of the files does."""
    return digest([(str(path), stamp(path)) for path in paths])


def digest(value: object) -> str:
    """A short fingerprint of nested strings and numbers, fit to be a file's name."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def cache_folder() -> Path:
    """Where this machine keeps what can be made or fetched again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cardie_jax"
