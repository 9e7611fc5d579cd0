"""Replaces one run's files by the next run's, and never touches a file of the user's.

A run writes into a hidden folder. Only when it has succeeded do its files take the place of the
earlier run's, and only of those that the ledger lists and that are unchanged since.
"""

import contextlib
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from cardie_jax.errors import UserError
from cardie_jax.files.ledger import (
    RUN_RECORD,
    UNCHECKED,
    Ledger,
    file_digest,
    files_below,
    training_files,
)
from cardie_jax.files.parallel import thread_map

STAGING = ".partial"
"""Holds a run's files until it has succeeded."""
RESTART = ".restart"
"""Holds the checkpoints of a training that is to replace an earlier run, and survives a stop."""
SET_ASIDE = ".replaced"
"""Keeps the replaced files that could not be checked for edits."""


class Outputs:
    """The files of the runs in the folder `root`, which the caller has locked.

    Args:
        root: The folder, with no link in its path.
        elsewhere: The user's files that belong to the folder but are not on this disk.
    """

    def __init__(self, root: Path, elsewhere: Collection[str] = ()) -> None:
        self.root, self._elsewhere = root, elsewhere
        self.set_aside = False
        self._ledger = Ledger.read(root)
        if self._ledger.moving:
            self._move_into_place()
        if self._ledger.training:
            self.end_training()
        self.discard(STAGING)

    @property
    def names(self) -> Collection[str]:
        """The files that the last run wrote."""
        return self._ledger.files.keys()

    def require_replaceable(self, outputs: Collection[str], resumed: Collection[str]) -> None:
        """Refuses, before any work, a run whose `outputs` would meet a file of the user's."""
        ours = [name for name in self.names if _output(name) in outputs]
        used = set(map(_output, ours))
        for name in [*self._elsewhere, *(n for o in outputs for n in files_below(self.root, o))]:
            if _output(name) in outputs and _output(name) not in used and not _is_hidden(name):
                raise self._refusal(_output(name))
        self._require_unchanged({*ours, *training_files(self.root, resumed)})

    def begin_training(self, outputs: Collection[str]) -> None:
        """Notes that a training will now write in `outputs`."""
        self._ledger.training = sorted(outputs)
        self._ledger.write(self.root)

    def end_training(self) -> None:
        """Lists the files that the training has left."""
        outputs = self._ledger.training
        others = {n: d for n, d in self._ledger.files.items() if _output(n) not in outputs}
        self._ledger = Ledger(others | _digests(self.root, training_files(self.root, outputs)))
        self._ledger.write(self.root)

    def commit(self, folders: list[str], kept: Collection[str]) -> None:
        """Puts the files of `folders` in place of the last run's, other than the outputs `kept`."""
        new: dict[str, str] = {}
        for folder in (self.root / name for name in folders):
            new |= _digests(folder, files_below(folder))
        self._require_unchanged(new.keys() - {RUN_RECORD})
        staying = {n: d for n, d in self._ledger.files.items() if _output(n) in kept}
        going = {n: d for n, d in self._ledger.files.items() if n not in staying}
        self._ledger = Ledger(staying | new, replaced=going, moving=folders)
        self._ledger.write(self.root)
        self._move_into_place()

    def discard(self, folder: str) -> None:
        """Deletes one of the hidden folders."""
        shutil.rmtree(self.root / folder, ignore_errors=True)

    def _move_into_place(self) -> None:
        """Finishes a commit. If this is cut short, the next run in the folder calls it again."""
        ledger = self._ledger
        waiting = {n: self.root / f / n for f in ledger.moving for n in files_below(self.root / f)}
        going = [name for name in ledger.replaced if name in waiting or name not in ledger.files]
        for name, found in _digests(self.root, going).items():
            if ledger.replaced[name] == UNCHECKED:
                _move(self.root / name, self.root / SET_ASIDE / name)
                self.set_aside = True
            elif ledger.replaced[name] == found:
                (self.root / name).unlink()
        self._remove_empty_folders(going)
        for name, path in waiting.items():
            if name == RUN_RECORD or not self._obstacle(name):
                _move(path, self.root / name)
        for folder in ledger.moving:
            self.discard(folder)
        self._ledger = Ledger(ledger.files)
        self._ledger.write(self.root)

    def _remove_empty_folders(self, removed: Iterable[str]) -> None:
        folders = {folder for name in removed for folder in Path(name).parents[:-1]}
        for folder in sorted(folders, reverse=True):
            with contextlib.suppress(OSError):
                (self.root / folder).rmdir()

    def _require_unchanged(self, names: Collection[str]) -> None:
        """Refuses unless each of `names` is free, or holds just what the last run wrote there."""
        found = _digests(self.root, (name for name in names if name in self.names))
        for name in sorted(names):
            unchanged = name in found and self._ledger.files[name] in (found[name], UNCHECKED)
            if not unchanged and (obstacle := self._obstacle(name)):
                raise self._refusal(obstacle)

    def _obstacle(self, name: str) -> str:
        """The file that lies at `name` or in the place of one of its folders; empty if none."""
        for folder in Path(name).parents[:-1]:
            if (self.root / folder).is_symlink() or (self.root / folder).is_file():
                return folder.as_posix()
        path = self.root / name
        return name if path.exists() or path.is_symlink() or name in self._elsewhere else ""

    def _refusal(self, name: str) -> UserError:
        cause = "was changed after a run wrote it" if name in self.names else "is not a run's own"
        return UserError(
            f"{self.root / name} {cause}, and this run would replace it: move it away, or choose "
            "another --workdir."
        )


def _digests(root: Path, names: Iterable[str]) -> dict[str, str]:
    """The digest of each of `names` that is a regular file."""
    found = thread_map(lambda name: (name, file_digest(root, name)), names, ahead=64)
    return {name: digest for name, digest in found if digest}


def _output(name: str) -> str:
    """The entry of the workdir that is or holds the file."""
    return name.partition("/")[0]


def _is_hidden(name: str) -> bool:
    return Path(name).name.startswith(".")


def _move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.replace(destination)
