"""Finds the images below a folder."""

import os
from collections import deque
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cardie_jax.errors import require
from cardie_jax.files.decoders import IMAGE_SUFFIXES
from cardie_jax.files.paths import as_path, is_remote

RUN_RECORD = "cardie_run.json"
"""The file that marks a workdir. The image folders that runs write beside it are not inputs."""
_RUN_FOLDERS = {"images", "demo"}
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


class Skipped(NamedTuple):
    """A file that was left out, and why."""

    image: str
    reason: str


def skipped_table(skipped: Iterable[Skipped]) -> pd.DataFrame:
    """The rows of skipped.csv."""
    return pd.DataFrame(sorted(skipped), columns=Skipped._fields)


def list_images(
    root: str | Path, exclude: Collection[Path] = ()
) -> tuple[list[str], list[Skipped]]:
    """The sorted paths below `root` of its images, and of what could not be listed.

    Links are followed, but each folder is visited once, under its real name if it has one here.
    Hidden files, system folders and the folders in `exclude` are ignored.
    """
    root = as_path(root)
    if is_remote(root):
        root.fs.invalidate_cache()  # type: ignore[attr-defined]
    require(root.is_dir(), f"{root} is not a folder: give the folder that holds the images.")
    seen = {*root.resolve().parents, *(path.resolve() for path in exclude)} - {root.resolve()}
    names: list[str] = []
    skipped: list[Skipped] = []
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
        for entry, (is_folder, is_link) in entries.items():
            name = folder + entry
            if is_folder:
                (folders.append if is_link else folders.appendleft)(name + "/")
            elif split_suffix(name)[1]:
                if (printable := name.encode(errors="backslashreplace").decode()) == name:
                    names.append(name)
                else:
                    skipped.append(Skipped(printable, "the name is not valid UTF-8: rename it"))
    require(names, f"There are no images in {root}: give a folder of JPEG, PNG, TIFF or raw files.")
    return sorted(names), skipped


def split_suffix(name: str) -> tuple[str, str]:
    """Splits off an image format's extension, if `name` ends with one."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix) if (dot + suffix).lower() in IMAGE_SUFFIXES else (name, "")


def _visible_entries(folder: Path) -> dict[str, tuple[bool, bool]]:
    """By name, whether each entry is a folder and whether it is a link."""
    if is_remote(folder):
        entries = {path.name: (path.is_dir(), False) for path in folder.iterdir() if path != folder}
    else:
        with os.scandir(folder) as scan:  # Unlike pathlib, this needs no call for each file.
            entries = {
                e.name: (os.path.isdir(e) if e.is_symlink() else e.is_dir(), e.is_symlink())  # noqa: PTH112
                for e in scan
            }
    ignored = _SYSTEM_FOLDERS | (_RUN_FOLDERS if RUN_RECORD in entries else set())
    return {n: entries[n] for n in sorted(entries) if not n.startswith(".") and n not in ignored}
