"""A run's folder: it belongs to one config, and to one process at a time."""

import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from cardie_jax.errors import UserError, require
from cardie_jax.files.ledger import LEDGER, RUN_RECORD, read_record
from cardie_jax.files.mirror import Mirror, copy_folder
from cardie_jax.files.paths import as_path, is_remote
from cardie_jax.files.writing import write_json
from cardie_jax.harness.cache import Cache
from cardie_jax.harness.outputs import RESTART, SET_ASIDE, STAGING, Outputs
from cardie_jax.harness.settings import Setting, settings_of
from cardie_jax.harness.task import Task

_LOGS = RUN_RECORD, "metrics.csv", "tensorboard/"
_PACKAGES = ("cardie_jax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "pandas", "pyvips")


class Workdir:
    """Locks the folder and checks that `task` may use it. The run follows in a `with` block.

    The results replace the earlier run's when the block succeeds; otherwise those stay as they
    were. Only a training's checkpoints and logs outlast a failure, so that it can resume.

    `own` holds a Python caller's objects by setting. They are not recorded, but paths among them
    are protected as inputs.

    Attributes:
        location: The folder in which the results end up.
        root: That folder or, if it is in object storage, the local copy that is saved to it.
    """

    def __init__(
        self,
        root: str | Path,
        task: Task,
        *,
        overwrite: bool = False,
        own: Mapping[str, Any] | None = None,
    ) -> None:
        self.location, self._task = as_path(root).resolve(), task
        self._resumes = set(task.resumes).intersection(task.writes)
        require(not self.location.is_file(), f"The workdir {root} is a file: name a folder.")
        self.root = copy_folder(self.location) if is_remote(root) else self.location
        with contextlib.ExitStack() as stack:
            stack.enter_context(_locked(self.root, root))
            mirror = Mirror(self.location) if is_remote(root) else None
            self._outputs = Outputs(self.root, mirror.users_objects() if mirror else ())
            self._previous = read_record(self.root)
            self._restarts = self._check_settings(root, overwrite)
            self._kept = self._check_inputs(task.replace(**own or {}))
            self._outputs.require_replaceable(task.writes, self._resumes)
            if mirror:
                stack.enter_context(mirror.pushing())
            self._closing = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._closing:
            self._closing.callback(self._outputs.discard, STAGING)
            training = vars(self).get("_training_folder")
            if training == self.root:
                self._outputs.end_training()
            if failure is None:
                write_json(self.root / STAGING / RUN_RECORD, self._record)
                resumed = self._resumes if training == self.root else ()
                folders = [RESTART] * (training == self.root / RESTART) + [STAGING]
                self._outputs.commit(folders, {*self._kept, *resumed})

    def __truediv__(self, name: str) -> Path:
        """The path at which to write one of the task's outputs, valid until the run ends."""
        output = Path(name).parts[0]
        if output not in self._task.writes:
            raise KeyError(f"{name} is not in {type(self._task).__name__}.writes")
        if output in self._resumes:
            return self._training_folder / name
        (self.root / STAGING).mkdir(exist_ok=True)
        return self.root / STAGING / name

    def cache(self, name: str) -> Cache:
        """A cache in the workdir. Its entries outlast a change of config."""
        cache = Cache(self.root / ".cache" / name)
        cache.drop_outdated()
        return cache

    def with_final_paths(self, text: str) -> str:
        """The text, with each output's path as it will be after the run."""
        for folder in self.root / STAGING, self.root / RESTART, self.root:
            text = text.replace(str(folder), str(self.location))
        return text

    @property
    def notes(self) -> list[str]:
        """Notices about the folder, to print after the run."""
        if not self._outputs.set_aside:
            return []
        return [
            "The results that an earlier release wrote here could not be checked for edits, so "
            f"they were moved to {self.location / SET_ASIDE}, which you may delete."
        ]

    @cached_property
    def _training_folder(self) -> Path:
        """The folder of the outputs that a run resumes from."""
        if not self._restarts:
            self._outputs.begin_training(self._resumes)
            write_json(self.root / RUN_RECORD, self._record)
            return self.root
        if self._restarts == "anew":
            self._outputs.discard(RESTART)
        write_json(self.root / RESTART / RUN_RECORD, self._record)
        return self.root / RESTART

    @cached_property
    def _record(self) -> dict[str, Any]:
        before = self._previous.get("config", {})
        return {
            "version": 1,
            "task": type(self._task).__name__,
            "config": {
                s.name: before[s.name]
                if s.name in before and s.equals(before[s.name])
                else s.stored
                for s in settings_of(self._task)
            },
            "versions": _versions(),
            "writes": sorted({*self._task.writes, *self._kept}),
        }

    def _check_settings(self, shown: str | Path, overwrite: bool) -> str:
        """How the run replaces the earlier one: "anew", "resumed", or "" if it carries that on."""
        if overwrite:
            return "anew" if self._previous else ""
        if (restart := read_record(self.root / RESTART)) and not self._differences(restart):
            return "resumed"
        changes = self._differences(self._previous) if self._previous else []
        if changes and all(name.startswith(_LOGS) for name in self._outputs.names):
            return "anew"  # The earlier run failed before it had a result or a checkpoint.
        require(
            not changes,
            f"{shown} holds a run with other settings ({'; '.join(changes[:4])}): "
            "choose another --workdir, or add --overwrite.",
        )
        return ""

    def _differences(self, record: dict[str, Any]) -> list[str]:
        if record["task"] != type(self._task).__name__:
            return ["it was another command"]
        before = record["config"] if (self.root / LEDGER).exists() else self._upgraded(record)
        return [
            f"{s.name} was {before[s.name]!r}, not {s.stored!r}"
            for s in settings_of(self._task)
            if s.affects_results and s.name in before and not s.equals(before[s.name])
        ]

    def _upgraded(self, record: dict[str, Any]) -> dict[str, Any]:
        """The settings of a run of release 0.1, with each default that has changed as today's."""
        return record["config"] | {
            s.name: s.value
            for s in settings_of(self._task)
            if s.value == s.field.default
            and record["config"].get(s.name) == s.field.metadata.get("was", s.value)
        }

    def _check_inputs(self, with_own: Task) -> set[str]:
        """Refuses a run that would replace an input. Returns the earlier outputs that it reads."""
        earlier = {Path(name).parts[0] for name in self._outputs.names} - {RUN_RECORD}
        read: set[str] = set()
        for setting in *settings_of(self._task), *settings_of(with_own):
            paths = setting.paths()
            require(
                not (self.location in paths and self._means_earlier_run(setting, earlier)),
                f"{setting.name} names the run in {self.location}, which this one would replace: "
                "choose another --workdir.",
            )
            for path in [*paths, *(_link_targets(paths) if earlier else [])]:
                if self.location in path.parents:
                    read.add(path.relative_to(self.location).parts[0])
        for name in read.intersection(self._task.writes):
            require(
                name in self._resumes and not self._restarts,
                f"This run would write over its own input in {self.location / name}: "
                "choose another --workdir.",
            )
        return read & earlier

    def _means_earlier_run(self, setting: Setting, earlier: set[str]) -> bool:
        """Whether a setting that names the workdir reads results there that are to be replaced.

        It may instead be a built-in name, or the folder of images that also holds the results.
        """
        if not self._restarts or setting.name in ("inputs", "targets"):
            return False
        same_command = self._previous["task"] == type(self._task).__name__
        unchanged = setting.equals(self._previous["config"].get(setting.name))
        return not unchanged and (not same_command or "checkpoints" in earlier)


@contextlib.contextmanager
def _locked(root: Path, shown: str | Path) -> Iterator[None]:
    """Holds the folder's lock. Folders that are made for it go again if they stay empty."""
    made = [folder for folder in (root, *root.parents) if not folder.exists()]
    root.mkdir(parents=True, exist_ok=True)
    path = root.with_suffix(".lock") if is_remote(shown) else root / ".cardie.lock"
    try:
        lock = FileLock(path, blocking=False).acquire()
    except Timeout:
        raise UserError(
            f"Another run is using {shown}: wait for it to end, or choose another --workdir."
        ) from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if made and list(root.iterdir()) == [path]:
                    path.unlink()
                for folder in made:
                    folder.rmdir()


def _link_targets(paths: Iterable[Path]) -> Iterator[Path]:
    """Where the links in the local folders among `paths` lead."""
    folders = [str(path) for path in paths if not is_remote(path)]
    seen = set(folders)
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in (entry for entry in entries if not entry.name.startswith(".")):
                real = os.path.realpath(entry) if entry.is_symlink() else entry.path
                if entry.is_symlink():
                    yield Path(real)
                if real not in seen and (entry.is_symlink() or entry.is_dir()):
                    seen.add(real)
                    folders.append(real)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:  # A plain checkout has no metadata of its own.
        for found in importlib.metadata.distributions(name=name):
            versions.setdefault(name, found.version)
    return versions
