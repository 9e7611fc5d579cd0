"""A folder in object storage, worked on through a copy on this machine.

Objects cannot be renamed, so a manifest, written last, says which ones make a whole folder.
"""

import contextlib
import hashlib
import json
import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cardie_jax.errors import UserError, require
from cardie_jax.files.parallel import progress, thread_map
from cardie_jax.files.paths import as_path, cache_folder, is_remote, stamp_all
from cardie_jax.files.writing import atomic

MANIFEST = ".cardie_manifest.json"
SECONDS_BETWEEN_PUSHES = 30.0
_FORMAT = 1
_UNFINISHED = (".partial", "orbax-checkpoint-tmp")

Versions = dict[str, list[int]]
"""The size and modification time of each file, by its path below the folder."""


class Mirror:
    """Brings the local copy, `self.local`, up to date with `remote`.

    Each `purpose` has a copy of its own, so that reading a run cannot disturb its writer.
    """

    def __init__(self, remote: Path, purpose: str = "workdirs") -> None:
        self._remote: Any = remote
        name = hashlib.sha256(str(remote).rstrip("/").encode()).hexdigest()[:16]
        self.local = (cache_folder() / purpose / name).resolve()
        self._storage: Any = remote.fs  # type: ignore[attr-defined]
        self._storage.invalidate_cache()
        self._stored = self._read_manifest()
        here = self._versions()
        for outdated in here.keys() - self._stored.keys():
            (self.local / outdated).unlink()
        for folder in sorted(self.local.rglob("*"), reverse=True):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
        self._each(self._download, [n for n in self._stored if self._stored[n] != here.get(n)])

    def push(self) -> None:
        """Uploads what has changed, then the manifest, and only then deletes what is gone."""
        with self._snapshot() as (versions, frozen):
            changed = [name for name in versions if versions[name] != self._stored.get(name)]
            self._each(
                lambda n: self._storage.put_file(frozen / n, (self._remote / n).path), changed
            )
        if versions != self._stored:
            (self._remote / MANIFEST).write_text(
                json.dumps({"version": _FORMAT, "files": versions})
            )
            gone, self._stored = self._stored.keys() - versions.keys(), versions
            self._each(lambda name: (self._remote / name).unlink(missing_ok=True), list(gone))

    @contextlib.contextmanager
    def pushing(self) -> Iterator[None]:
        """Pushes now and then while the block runs, and when it ends in any way."""
        ended = threading.Event()

        def keep_pushing() -> None:
            while not ended.wait(SECONDS_BETWEEN_PUSHES):
                try:
                    self.push()
                except OSError as error:
                    logging.warning(
                        "Could not save to %s, and will try again: %s", self._remote, error
                    )

        thread = threading.Thread(target=keep_pushing, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self.push()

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
        whole = {
            n: p.stat() for n, p in files.items() if not any(mark in n for mark in _UNFINISHED)
        }
        return {name: [status.st_size, status.st_mtime_ns] for name, status in whole.items()}

    def _read_manifest(self) -> Versions:
        if not (path := self._remote / MANIFEST).exists():
            return {}
        damaged = f"{path} is damaged: use another folder."
        try:
            saved = json.loads(path.read_bytes())
            version = saved["version"]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(damaged) from error
        require(version == _FORMAT, f"{self._remote} is of a later release: upgrade cardie_jax.")
        inside = all((self.local / n).resolve().is_relative_to(self.local) for n in saved["files"])
        require(inside, damaged)
        return saved["files"]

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
    """The file or folder that a setting names, if it names one, on this machine."""
    if not is_remote(setting):
        return as_path(setting) if setting else None
    remote = as_path(setting)
    return _download([remote]) / remote.name if remote.is_file() else download_folder(remote)


def download_folder(remote: Path) -> Path:
    """A local copy of the files, without subfolders, that another program put in `remote`."""
    return _download(sorted((path for path in remote.iterdir() if path.is_file()), key=str))


def _download(files: list[Any]) -> Path:
    folder = cache_folder() / "downloads" / stamp_all(files)
    for path in progress(files, "Downloading", len(files), "files"):
        if not (folder / path.name).exists():
            with atomic(folder / path.name) as partial:
                path.fs.get_file(path.path, str(partial))
    return folder
