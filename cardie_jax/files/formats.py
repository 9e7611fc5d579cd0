"""The versioned JSON files that users keep: profiles and routers."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from cardie_jax.errors import UserError, require

T = TypeVar("T")


class StoredFormat(NamedTuple):
    """The format of `<kind>.json`, which the command `maker` writes."""

    kind: str
    version: int
    maker: str

    @property
    def header(self) -> dict[str, Any]:
        """The entries with which a file starts."""
        return {"format": f"cardie-{self.kind}", "version": self.version}

    def load(self, path: str | Path, build: Callable[[dict[str, Any], Path], T]) -> T:
        """What `build` makes of a file, or of the one in a workdir, given its content and path."""
        path = Path(path).expanduser() if isinstance(path, str) else path
        path = path / f"{self.kind}.json" if path.is_dir() else path
        fix = f"give the {self.kind}.json that {self.maker} wrote"
        try:
            saved = json.loads(path.read_bytes())
            kind, version = saved["format"], saved["version"]
            require(kind == self.header["format"], f"{path} is a {kind}, not a {self.kind}: {fix}.")
            require(
                version == self.version,
                f"{path} is a {kind} of version {version}, but this release reads version "
                f"{self.version}: upgrade cardie_jax, or run {self.maker} again.",
            )
            return build(saved, path)
        except UserError:
            raise
        except OSError as error:
            raise UserError(f"{path}: {error.strerror}; {fix}.") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is not a whole {self.kind}: {fix}.") from error
