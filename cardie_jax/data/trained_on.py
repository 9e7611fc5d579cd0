"""Finds the images that a model was trained on, where its scores are too high."""

import dataclasses
import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from cardie_jax.analysis.splits import TRAIN, VALIDATION
from cardie_jax.data.layouts import LAYOUTS, DatasetSettings
from cardie_jax.errors import UserError
from cardie_jax.files.ledger import read_record
from cardie_jax.files.listing import split_suffix
from cardie_jax.files.paths import as_path
from cardie_jax.files.tables import read_table

_FITTED = "checkpoints", "router.json", "look.json", "norms.json"


def trained_on(workdir: str | Path, folder: Path | None, names: Collection[str]) -> set[str]:
    """The `names` that the run in `workdir` was fitted or validated on.

    A file counts if it has the bytes of one of that run's inputs or clean photos, so copies and
    renamed files are found. If the run's files are gone, or it read a prepared set, the names
    are compared instead. A run that started from another run's weights has seen its images too.

    Args:
        workdir: Any path or name. The result is empty unless it is a finished fit's workdir.
        folder: The folder that holds `names`, or None for the examples of a prepared set.
        names: The images to look for.
    """
    found: set[str] = set()
    visited, run = set(), as_path(workdir).resolve()
    run = run.parent if run.name in _FITTED else run
    while run not in visited and (config := read_record(run).get("config")):
        visited.add(run)
        seen = _seen_names(run)
        files = _files_of(seen, config) if folder else []
        found |= _same_bytes(files, folder, names) if folder and files else _same_name(seen, names)
        if isinstance(config.get("init"), str) and config["init"]:
            run = as_path(config["init"]).resolve()
    return found


def is_fitted(workdir: Path) -> bool:
    """Whether a folder holds a network, router or look that a run has fitted."""
    return any((workdir / name).exists() for name in _FITTED)


def _seen_names(workdir: Path) -> list[str]:
    if not (is_fitted(workdir) and (workdir / "images.csv").is_file()):
        return []
    table = read_table(workdir / "images.csv")
    if not table.find("part"):
        return table.names().tolist()
    return table.names()[table.cells["part"].isin([TRAIN, VALIDATION])].tolist()


def _files_of(seen: Collection[str], config: Mapping[str, Any]) -> list[Path]:
    """The files called `seen`; none unless all are still where the run read them."""
    known = {field.name for field in dataclasses.fields(DatasetSettings)}
    settings = DatasetSettings(**{name: config[name] for name in known & config.keys()})
    try:
        entries = LAYOUTS[settings.dataset](settings).entries if seen else {}
        return [entries[name].input or entries[name].target for name in seen]
    except KeyError, UserError:
        return []


def _same_bytes(files: Collection[Path], folder: Path, names: Collection[str]) -> set[str]:
    """The `names` that equal one of `files`. Only other paths of a matching size are read."""
    paths = {path.resolve() for path in files if path.is_file()}
    found = {name for name in names if (folder / name).resolve() in paths}
    rest = {name: _size(folder / name) for name in names if name not in found}
    sizes = set(rest.values())
    contents = {(size, _digest(path)) for path in paths if (size := _size(path)) in sizes}
    sizes = {size for size, _ in contents}
    return found | {
        name
        for name, size in rest.items()
        if size in sizes and (size, _digest(folder / name)) in contents
    }


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else -1


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _same_name(seen: Collection[str], names: Collection[str]) -> set[str]:
    stems = {split_suffix(name)[0] for name in seen}
    return {name for name in names if split_suffix(name)[0] in stems}
