"""Looks inside configs: their settings by dotted name, and the help written beside each."""

import ast
import dataclasses
import difflib
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cardie_jax.errors import UserError


class Setting(NamedTuple):
    """One value of a config."""

    name: str
    owner: Any
    field: dataclasses.Field

    @property
    def value(self) -> Any:
        return getattr(self.owner, self.field.name)

    @property
    def is_path(self) -> bool:
        return self.field.metadata.get("path", False)

    @property
    def affects_results(self) -> bool:
        return self.field.metadata.get("affects_results", True)

    @property
    def resolved(self) -> Any:
        """The value as it is stored: a path that exists is made absolute."""
        if self.is_path and self.value and (path := Path(self.value).expanduser()).exists():
            return str(path.resolve())
        return self.value.rstrip("/") if self.is_path else self.value

    @property
    def help(self) -> str:
        """The docstring below the field."""
        for cls in filter(dataclasses.is_dataclass, type(self.owner).__mro__):
            body = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0].body  # type: ignore[attr-defined]
            for pair in itertools.pairwise(body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(text)):
                        if name == self.field.name:
                            return " ".join(str(text).split())
        return ""


def settings_of(config: Any, prefix: str = "") -> Iterator[Setting]:
    """Every setting, with those of nested dataclasses under dotted names."""
    for field in dataclasses.fields(config):
        if dataclasses.is_dataclass(value := getattr(config, field.name)):
            yield from settings_of(value, f"{prefix}{field.name}.")
        else:
            yield Setting(prefix + field.name, config, field)


def check_name(config: Any, name: str) -> None:
    """Refuses a mistyped setting, suggesting the closest one."""
    names = [setting.name for setting in settings_of(config)]
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        fix = f"did you mean {close[0]}?" if close else "--help lists them."
        raise UserError(f"There is no setting {name!r}: {fix}")


def override(config: Any, settings: dict[str, Any]) -> None:
    """Sets keyword arguments from Python, where paths and lists need not be strings."""
    for name, value in settings.items():
        if not (dataclasses.is_dataclass(value) and hasattr(config, name)):
            check_name(config, name)
        if isinstance(value, list | tuple | Path):
            value = str(value) if isinstance(value, Path) else ",".join(map(str, value))
        *groups, leaf = name.split(".")
        if value is not None:
            setattr(getattr(config, groups[0]) if groups else config, leaf, value)


def items(setting: str) -> list[str]:
    """The entries of a setting that lists them with commas between."""
    return [entry.strip() for entry in setting.split(",") if entry.strip()]


def path_field() -> Any:
    """A setting that names a file or folder: stored resolved, and never written to."""
    return dataclasses.field(default="", metadata={"path": True})
