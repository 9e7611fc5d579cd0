"""The list of files that a run wrote in its workdir, which tells them from the user's files."""

import dataclasses
import hashlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Self

from cardie_jax.errors import UserError
from cardie_jax.files.versioned import read_versioned
from cardie_jax.files.writing import write_json

RUN_RECORD = "cardie_run.json"
"""The file that marks a workdir, and holds the settings of its run."""
LEDGER = ".cardie_files.json"
UNCHECKED = ""
"""The digest of a file from a release that kept no ledger. The user may have edited it."""

_VERSION = 1
_IMAGE_FOLDERS = {"images", "demo"}
_TRAINING_FILE = re.compile(
    r"(.*/)?(checkpoints/\d+[^/]*/.*|tensorboard/events\.out\.[^/]*|metrics\.csv)"
    r"|runs/.*/scores\.csv"
)
"""The files that a training writes as it goes, so that it can be resumed."""


@dataclasses.dataclass
class Ledger:
    """Files by their path below the workdir, each with a digest of its content.

    Attributes:
        files: The files of the last run.
        training: The output folders of a training that is running or was killed.
        replaced: The files of the run before, while the new ones are being moved into place.
        moving: The folders that the new files are being moved from.
    """

    files: dict[str, str] = dataclasses.field(default_factory=dict)
    training: list[str] = dataclasses.field(default_factory=list)
    replaced: dict[str, str] = dataclasses.field(default_factory=dict)
    moving: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def read(cls, root: Path) -> Self:
        """The ledger of the folder `root`; empty if no run has written there."""
        if not (root / LEDGER).exists():
            return cls(_without_ledger(root, read_record(root).get("writes", [])))
        return read_versioned(
            root / LEDGER, _VERSION, lambda saved: cls(**_inside(saved)), "choose another --workdir"
        )

    def write(self, root: Path) -> None:
        """Saves the ledger."""
        write_json(root / LEDGER, {"version": _VERSION, **vars(self)})


def written_in(root: Path) -> Collection[str]:
    """The files that a run wrote in `root`; if its ledger is damaged, all its likely outputs."""
    try:
        return Ledger.read(root).files.keys()
    except UserError:
        return _without_ledger(root, list(_IMAGE_FOLDERS)).keys()


def read_record(root: Path) -> dict[str, Any]:
    """The content of the folder's cardie_run.json; empty if it has none."""
    if not (root / RUN_RECORD).exists():
        return {}
    return read_versioned(
        root / RUN_RECORD,
        1,
        lambda saved: saved | {"task": str(saved["task"]), "config": dict(saved["config"])},
        "choose another --workdir",
    )


def file_digest(root: Path, name: str) -> str | None:
    """A digest of the file's content. None if it is no regular file, or is reached by a link."""
    path = root / name
    if not path.is_file() or path.resolve() != path:
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def files_below(root: Path, name: str = "") -> Iterator[str]:
    """The paths below `root` of the files and links at or in `name`, outside other workdirs."""
    path = root / name
    if path.is_symlink() or path.is_file():
        yield name
    elif path.is_dir() and not (name and (path / RUN_RECORD).exists()):
        for entry in sorted(path.iterdir(), key=str):
            yield from files_below(root, f"{name}/{entry.name}".lstrip("/"))


def training_files(root: Path, outputs: Collection[str]) -> list[str]:
    """The checkpoints, logs and saved scores in `outputs`."""
    names = (name for output in outputs for name in files_below(root, output))
    return list(filter(_TRAINING_FILE.fullmatch, names))


def _inside(saved: dict[str, Any]) -> dict[str, Any]:
    """The fields of a saved ledger, none of whose paths may lead out of its folder."""
    fields = {field.name: saved[field.name] for field in dataclasses.fields(Ledger)}
    for path in (Path(name) for names in fields.values() for name in names):
        if path.is_absolute() or ".." in path.parts:
            raise ValueError(path)
    return fields


def _without_ledger(root: Path, outputs: list[str]) -> dict[str, str]:
    """The files of a run that recorded only the names of its outputs.

    Such a run wrote its tables last, so a later file in a folder of images is the user's.
    """
    outputs = [Path(output).name for output in outputs]
    tables = [name for name in outputs if (root / name).is_file()]
    ended = max(((root / name).stat().st_mtime for name in tables), default=float("inf"))
    folders = _IMAGE_FOLDERS.intersection(outputs)
    images = (name for folder in folders for name in files_below(root, folder))
    earlier = [n for n in images if (root / n).is_file() and (root / n).stat().st_mtime <= ended]
    return dict.fromkeys([*tables, *earlier, *training_files(root, outputs)], UNCHECKED)
