"""Reads the versioned JSON files that users keep, and refuses those of an unknown version."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import as_path


def require_version(found: object, known: object, stored: object) -> None:
    """Refuses the file or folder `stored` unless its version is `known`."""
    require(
        found == known,
        f"{stored} has version {found}, but this release reads version {known}: it is of a later "
        "release, so upgrade cardie_jax.",
    )


def read_versioned[T](
    path: Path,
    version: int | str,
    build: Callable[[dict[str, Any]], T],
    fix: str,
    kind: str = "file",
) -> T:
    """The result of `build` on a JSON file that states its `version`.

    A file that cannot be read, or that `build` fails on, gives an error that advises `fix`.
    """
    try:
        saved = json.loads(path.read_bytes())
        require_version(saved["version"], version, path)
        return build(saved)
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}; {fix}.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or not a whole {kind}: {fix}.") from error


class StoredFormat(NamedTuple):
    """The format of `<kind>.json`, which the command `maker` writes."""

    kind: str
    version: int
    maker: str

    @property
    def header(self) -> dict[str, Any]:
        """The entries with which a file starts."""
        return {"format": f"cardie-{self.kind}", "version": self.version}

    def load[T](self, path: str | Path, build: Callable[[dict[str, Any], Path], T]) -> T:
        """The result of `build` on the content and path of a file, or of the one in a workdir."""
        file = as_path(path)
        file = file / f"{self.kind}.json" if file.is_dir() else file
        fix = f"give the {self.kind}.json that {self.maker} wrote"

        def checked(saved: dict[str, Any]) -> T:
            kind = saved["format"]
            require(kind == self.header["format"], f"{file} is a {kind}, not a {self.kind}: {fix}.")
            return build(saved, file)

        return read_versioned(file, self.version, checked, fix, self.kind)
