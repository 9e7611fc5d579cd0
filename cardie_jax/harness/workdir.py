"""A run's folder: it belongs to one config, and never holds the results of two."""

import contextlib
import importlib.metadata
import json
import platform
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from cardie_jax.errors import UserError, require
from cardie_jax.files.listing import RUN_RECORD
from cardie_jax.files.mirror import Mirror
from cardie_jax.files.paths import as_path, is_remote
from cardie_jax.files.writing import write_json
from cardie_jax.harness.cache import Cache
from cardie_jax.harness.settings import settings_of
from cardie_jax.harness.task import Task

_FORMAT = 1
_PACKAGES = ("cardie_jax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "pandas", "pyvips")


class Workdir:
    """Checks at once that `task` may use the folder, but touches it only at the first write.

    A run that fails on its settings therefore leaves the folder as it was. One in object
    storage is worked on in `root`, a local copy, which `with` keeps saving to `location`.
    """

    def __init__(self, root: str | Path, task: Task, *, overwrite: bool = False) -> None:
        self.location = as_path(root).resolve()
        require(not self.location.is_file(), f"The workdir {root} is a file: name a folder.")
        mirror = Mirror(self.location) if is_remote(root) else None
        self.root = mirror.local if mirror else self.location
        self._saving = mirror.pushing() if mirror else contextlib.nullcontext()
        self._task = task
        self._sources = [as_path(s.resolved) for s in settings_of(task) if s.is_path and s.value]
        self._previous = self._read_record()
        self._changes = self._differences()
        require(
            overwrite or not self._changes,
            f"{root} holds a run with other settings ({'; '.join(self._changes[:4])}): "
            "choose another --workdir, or add --overwrite.",
        )
        self._restart = overwrite
        for name in task.writes:
            self._check_free(self.location / name, overwrite)

    def __enter__(self) -> Self:
        self._saving.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._saving.__exit__(None, None, None)

    def cache(self, name: str) -> Cache:
        """A place for work that is checked before it is reused, whatever the config."""
        cache = Cache(self.root / ".cache" / name)
        cache.drop_outdated()
        return cache

    def __truediv__(self, name: str) -> Path:
        """The path of one of the task's outputs."""
        if Path(name).parts[0] not in self._task.writes:
            raise KeyError(f"{name} is not in {type(self._task).__name__}.writes")
        return self._claimed / name

    @cached_property
    def _claimed(self) -> Path:
        earlier = self._previous.get("writes", [])
        kept = [name for name in earlier if self._is_needed(self.location / name)]
        if self._restart:
            for name in set(earlier) - set(kept):
                _remove(self.root / Path(name).name)
        record = {
            "version": _FORMAT,
            "task": type(self._task).__name__,
            "config": {setting.name: setting.resolved for setting in settings_of(self._task)},
            "versions": _versions(),
            "writes": sorted({*self._task.writes, *kept}),
        }
        write_json(self.root / RUN_RECORD, record)
        return self.root

    def _read_record(self) -> dict[str, Any]:
        path = self.root / RUN_RECORD
        if not path.exists():
            return {}
        try:
            record = json.loads(path.read_bytes())
            version = record["version"]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged: choose another --workdir.") from error
        require(version == _FORMAT, f"{path} is of a later release: upgrade cardie_jax.")
        return record

    def _differences(self) -> list[str]:
        if not self._previous:
            return []
        if self._previous["task"] != type(self._task).__name__:
            return ["it was another command"]
        before = self._previous["config"]
        return [
            f"{s.name} was {before[s.name]!r}, not {s.resolved!r}"
            for s in settings_of(self._task)
            if s.affects_results and before.get(s.name, s.resolved) != s.resolved
        ]

    def _is_needed(self, output: Path) -> bool:
        """Whether a setting points at or into `output`, or at the earlier run as a whole."""
        whole = self.location in self._sources and output.name not in self._task.writes
        return whole or any(output in (source, *source.parents) for source in self._sources)

    def _check_free(self, output: Path, overwrite: bool) -> None:
        require(
            not self._is_needed(output),
            f"This run would write over its own input in {output}: choose another --workdir.",
        )
        if output.exists() and output.name not in self._previous.get("writes", []):
            fix = "" if output.is_dir() else ", or add --overwrite"
            require(
                overwrite and not output.is_dir(),
                f"{output} was not written by a run here: choose another --workdir{fix}.",
            )


def optional_workdir(
    root: str | Path | None, task: Task, overwrite: bool
) -> contextlib.AbstractContextManager[Workdir | None]:
    """The workdir of a call from Python, which writes nothing unless it is given a `root`."""
    return contextlib.nullcontext() if root is None else Workdir(root, task, overwrite=overwrite)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:  # A plain checkout has no metadata of its own.
        for found in importlib.metadata.distributions(name=name):
            versions.setdefault(name, found.version)
    return versions
