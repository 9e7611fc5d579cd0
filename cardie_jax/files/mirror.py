"""A folder in object storage, worked on through a copy on this machine.

Objects cannot be renamed, so a manifest, written last, says which ones make a whole folder.
"""

import contextlib
import hashlib
import json
import logging
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cardie_jax.errors import UserError, require
from cardie_jax.files.parallel import progress, thread_map
from cardie_jax.files.paths import as_path, cache_folder, is_remote, stamp_all
from cardie_jax.files.versioned import read_versioned
from cardie_jax.files.writing import atomic, write_json

MANIFEST = ".cardie_manifest.json"
SECONDS_BETWEEN_PUSHES = 30.0
LAST_PUSH_WAITS = 2.0, 10.0, 30.0
"""The seconds to wait before each new try of a run's last push."""
_VERSION = 1
_UNFINISHED = re.compile(r"(^|/)(\.[^/]*)?\.partial(/|$)|orbax-checkpoint-tmp")
"""Hidden files and folders whose names end in .partial, and checkpoints still being written."""
_UNSAVED = ".unsaved.partial"
"""Marks a copy that may be ahead of object storage, and holds the manifests it has seen there."""

type Versions = dict[str, list[int]]
"""The size and modification time of each file, by its path below the folder."""


def copy_folder(remote: Path, purpose: str = "workdirs") -> Path:
    """The local copy's folder. Each `purpose` has its own, so a reader cannot disturb a writer."""
    name = hashlib.sha256(str(remote).rstrip("/").encode()).hexdigest()[:16]
    return (cache_folder() / purpose / name).resolve()


class Mirror:
    """Brings the local copy, `self.local`, up to date with `remote`.

    A copy whose last push failed is kept as it is, unless another machine has saved since.
    """

    def __init__(self, remote: Path, purpose: str = "workdirs") -> None:
        self._remote: Any = remote
        self.local = copy_folder(remote, purpose)
        self._storage: Any = remote.fs  # type: ignore[attr-defined]
        self._stored = self._pending = self._read_manifest()
        unsaved = self.local / _UNSAVED
        self._ahead = unsaved.exists() and self._stored in json.loads(unsaved.read_bytes())
        if self._ahead:
            return
        here = self._versions()
        for outdated in here.keys() - self._stored.keys():
            (self.local / outdated).unlink()
        for folder in sorted(self.local.rglob("*"), reverse=True):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
        self._each(self._download, [n for n in self._stored if self._stored[n] != here.get(n)])

    def users_objects(self) -> set[str]:
        """The names of the objects that the manifest lacks. It also downloads edited objects."""
        prefix = self._remote.path.rstrip("/") + "/"
        found = self._storage.find(prefix, detail=True)
        self._storage.invalidate_cache()
        objects = {name.removeprefix(prefix): info for name, info in found.items()}
        if self._ahead:
            return objects.keys() - self._stored.keys() - self._versions().keys()
        saved = {n: info.get("LastModified") or info.get("mtime") for n, info in objects.items()}
        edited = [
            name
            for name in objects.keys() & self._stored.keys()
            if objects[name]["size"] != self._stored[name][0] or saved[name] > saved[MANIFEST]
        ]
        self._each(self._download, edited)
        return objects.keys() - self._stored.keys()

    def push(self) -> None:
        """Uploads the changed files, then the manifest, and then deletes the removed files."""
        with self._snapshot() as (versions, frozen):
            if versions == self._stored:
                return
            require(
                self._read_manifest() in (self._stored, self._pending),
                f"Another machine is saving to {self._remote}, so this run's results stay in "
                f"{self.local}: choose another --workdir.",
            )
            changed = [name for name in versions if versions[name] != self._stored.get(name)]
            self._each(
                lambda n: self._storage.put_file(frozen / n, (self._remote / n).path), changed
            )
        self._pending = versions
        self._mark_unsaved()
        (self._remote / MANIFEST).write_text(json.dumps({"version": _VERSION, "files": versions}))
        gone, self._stored = self._stored.keys() - versions.keys(), versions
        self._each(lambda name: (self._remote / name).unlink(missing_ok=True), list(gone))

    @contextlib.contextmanager
    def pushing(self) -> Iterator[None]:
        """Pushes periodically while the block runs, and once more when it ends or fails."""
        ended = threading.Event()

        def keep_pushing() -> None:
            while not ended.wait(SECONDS_BETWEEN_PUSHES):
                self._try_push()

        self._mark_unsaved()
        thread = threading.Thread(target=keep_pushing, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self._last_push()

    def _try_push(self) -> Exception | None:
        try:
            self.push()
        except Exception as error:  # The libraries' errors for an outage share no base class.
            logging.warning("Could not save to %s, and will try again: %s", self._remote, error)
            return error
        return None

    def _last_push(self) -> None:
        for wait in (0, *LAST_PUSH_WAITS):
            time.sleep(wait)
            if (error := self._try_push()) is None:
                (self.local / _UNSAVED).unlink()
                return
            if isinstance(error, UserError):
                raise error
        raise UserError(
            f"The run could not be saved to {self._remote} ({error}). It is kept on this machine: "
            "run the same command again to save it."
        )

    def _mark_unsaved(self) -> None:
        write_json(self.local / _UNSAVED, [self._stored, self._pending])

    @contextlib.contextmanager
    def _snapshot(self) -> Iterator[tuple[Versions, Path]]:
        """Hard links to the changed files, which outlive a checkpoint replaced meanwhile."""
        self.local.mkdir(parents=True, exist_ok=True)
        while True:
            with tempfile.TemporaryDirectory(dir=self.local.parent) as folder:
                try:
                    versions = self._versions()
                    for name in (n for n in versions if versions[n] != self._stored.get(n)):
                        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                        os.link(self.local / name, Path(folder, name))
                    steady = versions.keys() <= self._versions().keys()
                except FileNotFoundError:
                    continue
                if steady:
                    yield versions, Path(folder)
                    return

    def _versions(self) -> Versions:
        files = {
            p.relative_to(self.local).as_posix(): p for p in self.local.rglob("*") if not p.is_dir()
        }
        whole = {n: p.stat() for n, p in files.items() if not _UNFINISHED.search(n)}
        return {name: [status.st_size, status.st_mtime_ns] for name, status in whole.items()}

    def _read_manifest(self) -> Versions:
        def inside(saved: dict[str, Any]) -> Versions:
            if any(name.startswith("/") or ".." in name.split("/") for name in saved["files"]):
                raise ValueError
            return saved["files"]

        self._storage.invalidate_cache()
        path = self._remote / MANIFEST
        return read_versioned(path, _VERSION, inside, "use another folder") if path.exists() else {}

    def _download(self, name: str) -> None:
        with atomic(self.local / name) as partial:
            self._storage.get_file((self._remote / name).path, str(partial))
            os.utime(partial, ns=(self._stored[name][1],) * 2)

    @staticmethod
    def _each(action: Any, names: list[str]) -> None:
        list(thread_map(action, names, threads=8))


def local_folder(folder: str | Path) -> Path:
    """A run's folder on this machine: itself, or a fresh copy of one in object storage."""
    return Mirror(as_path(folder), "copies").local if is_remote(folder) else as_path(folder)


def local_weights(setting: str) -> Path | None:
    """The local path of a weights setting, downloaded if it is remote; None if it is empty."""
    if not is_remote(setting):
        return as_path(setting) if setting else None
    remote = as_path(setting)
    return _download_files([remote]) / remote.name if remote.is_file() else download_folder(remote)


def download_folder(remote: Path) -> Path:
    """A local copy of the files, without subfolders, that another program put in `remote`."""
    return _download_files(sorted((path for path in remote.iterdir() if path.is_file()), key=str))


def _download_files(files: list[Any]) -> Path:
    folder = cache_folder() / "downloads" / stamp_all(files)
    for path in progress(files, "Downloading", len(files), "files"):
        if not (folder / path.name).exists():
            with atomic(folder / path.name) as partial:
                path.fs.get_file(path.path, str(partial))
    return folder
