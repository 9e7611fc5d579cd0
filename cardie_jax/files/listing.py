"""Finds the images below a folder."""

import os
from collections import deque
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cardie_jax.errors import require
from cardie_jax.files.decoders import IMAGE_SUFFIXES, NO_VIDEOS, is_video
from cardie_jax.files.ledger import RUN_RECORD, written_in
from cardie_jax.files.paths import as_path, is_remote, list_remote

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


class Skipped(NamedTuple):
    """A file that was left out, and why."""

    image: str
    reason: str


def skipped_table(skipped: Iterable[Skipped]) -> pd.DataFrame:
    """The rows of skipped.csv."""
    return pd.DataFrame(sorted(skipped), columns=Skipped._fields)


def list_images(
    root: str | Path, exclude: Collection[Path] = (), *, videos: bool = False
) -> tuple[list[str], list[Skipped]]:
    """The images' sorted paths below `root`, and the files and folders that were skipped.

    Links are followed, but each folder is visited once, under its real name if it has one here.
    Hidden files, system folders, the folders in `exclude`, and the files that a run wrote in a
    workdir at or below `root` are ignored. Videos are listed with `videos`, and otherwise skipped.
    """
    root = as_path(root)
    if is_remote(root):
        root.fs.invalidate_cache()  # type: ignore[attr-defined]
    require(root.is_dir(), f"{root} is not a folder: give the folder that holds the images.")
    seen = {*root.resolve().parents, *(path.resolve() for path in exclude)} - {root.resolve()}
    names: list[str] = []
    skipped: list[Skipped] = []
    written: set[str] = set()
    folders = deque([""])
    while folders:
        folder = folders.popleft()
        if (real := (root / folder).resolve()) in seen:
            continue
        seen.add(real)
        try:
            entries = _visible_entries(real)
        except OSError as error:
            skipped.append(Skipped(folder, f"the folder cannot be opened ({error.strerror})"))
            continue
        if RUN_RECORD in entries:
            written.update(folder + name for name in written_in(real))
        for entry, (is_folder, is_link) in entries.items():
            name = folder + entry
            if is_folder:
                (folders.append if is_link else folders.appendleft)(name + "/")
            elif (split_suffix(name)[1] or is_video(name)) and name not in written:
                if (printable := name.encode(errors="backslashreplace").decode()) != name:
                    skipped.append(Skipped(printable, "the name is not valid UTF-8: rename it"))
                elif is_video(name) and not videos:
                    skipped.append(Skipped(name, NO_VIDEOS))
                else:
                    names.append(name)
    cause = "".join(f" ({name}: {reason})" for name, reason in skipped[:1])
    require(
        names,
        f"There are no images in {root}{cause}: give a folder of JPEG, PNG, TIFF or raw files.",
    )
    return sorted(names), skipped


def split_suffix(name: str) -> tuple[str, str]:
    """Splits off an image format's extension, if `name` ends with one."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix) if (dot + suffix).lower() in IMAGE_SUFFIXES else (name, "")


def _visible_entries(folder: Path) -> dict[str, tuple[bool, bool]]:
    """The name of each entry that is not hidden, with the flags (is a folder, is a link)."""
    if is_remote(folder):
        entries = {name: (is_folder, False) for name, is_folder in list_remote(folder).items()}
    else:
        with os.scandir(folder) as scan:  # Unlike pathlib, this needs no call for each file.
            entries = {
                e.name: (os.path.isdir(e) if e.is_symlink() else e.is_dir(), e.is_symlink())  # noqa: PTH112
                for e in scan
            }
    return {
        n: entries[n] for n in sorted(entries) if not n.startswith(".") and n not in _SYSTEM_FOLDERS
    }
