"""Paths on this machine and in object storage, behind pathlib's one interface."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

from cardie_jax.errors import UserError

_EXTRAS = {"gs://": "gcs", "s3://": "s3"}
_STORAGE_LIBRARIES = {"aiobotocore", "aiohttp", "botocore", "gcsfs", "google", "s3fs"}
_listed_stamps: dict[str, str] = {}
"""Remote files' stamps from their folder's last listing, which saves a request for each file."""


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


def is_storage_error(error: BaseException) -> bool:
    """Whether object storage failed, as in an outage or without credentials."""
    return type(error).__module__.partition(".")[0] in _STORAGE_LIBRARIES


def list_remote(folder: Any) -> dict[str, bool]:
    """Lists a folder in object storage: each entry's name, and True if it is a folder."""
    listed = folder.fs.ls(folder.path, detail=True, refresh=True)
    folder.fs.invalidate_cache()  # It would be searched from the start for every object.
    entries, prefix = {}, folder.path.rstrip("/") + "/"
    for info in listed:
        if name := f"{info['name']}/".removeprefix(prefix).rstrip("/"):
            entries[name] = info["type"] == "directory"
            _listed_stamps[prefix + name] = _remote_stamp(info)
    return entries


def read_range(path: Any, start: int, stop: int) -> bytes:
    """The bytes of a file from `start` up to `stop`, with one read or request."""
    if is_remote(path):
        return path.fs.cat_file(path.path, start=start, end=stop)
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        return file.read(stop - start)


def stamp(path: Path) -> str:
    """Text that changes whenever the file does; empty if there is no such file."""
    if is_remote(path) and (known := _listed_stamps.get(cast(Any, path).path)):
        return known
    try:
        status: Any = path.stat()
    except OSError:
        return ""
    if is_remote(path):
        return _remote_stamp(status.as_info())
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _remote_stamp(info: dict[str, Any]) -> str:
    return f"{info['size']}:{info.get('ETag') or info.get('etag')}"


def stamp_all(paths: Iterable[Path]) -> str:
    """A digest that changes whenever one of the files does."""
    return digest([(str(path), stamp(path)) for path in paths])


def digest(value: object) -> str:
    """A short fingerprint of nested strings and numbers, fit to be a file's name."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def cache_folder() -> Path:
    """The local cache folder, for files that can be made or downloaded again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cardie_jax"
