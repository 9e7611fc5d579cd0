"""Settings: typed dataclasses that nest in groups, and that users set by flat names.

A command holds groups, as in `config.files.inputs`, and the package reads them that way. A user
writes only `inputs`: in a flag, as a keyword, or as an attribute in a config file.
"""

import ast
import copy
import dataclasses
import difflib
import inspect
import itertools
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from cardie_jax.errors import UserError


def group(kind: type) -> Any:
    """A field that holds a dataclass of settings, whose names need no prefix."""
    return dataclasses.field(default_factory=kind, metadata={"group": True})


def path_field(default: str = "", *, affects_results: bool = True) -> Any:
    """A setting that may name files or folders to read, which a run must never write over."""
    return dataclasses.field(
        default=default, metadata={"path": True, "affects_results": affects_results}
    )


@dataclasses.dataclass(init=False)
class Settings:
    """The base of a `dataclass(init=False)` that has groups. It takes their settings by name."""

    def __init__(self, **settings: Any) -> None:
        for field in dataclasses.fields(self):
            made = field.default_factory
            vars(self)[field.name] = field.default if made is dataclasses.MISSING else made()
        for name, value in settings.items():
            _assign(self, name, copy.copy(value) if dataclasses.is_dataclass(value) else value)

    def replace(self, **settings: Any) -> Self:
        """A copy in which `settings` are changed."""
        changed = copy.deepcopy(self)
        for name, value in settings.items():
            _assign(changed, name, value)
        return changed

    if not TYPE_CHECKING:  # Hidden from mypy, so that the package always names the group.

        def __getattr__(self, name: str) -> Any:
            if not name.startswith("_") and (owner := _owner(self, name)) not in (None, self):
                return getattr(owner, name)
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}")

        def __setattr__(self, name: str, value: Any) -> None:
            _assign(self, name, value)


class Setting(NamedTuple):
    """One value of a config, under the name by which users know it."""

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
    """Every setting. Those of a nested dataclass that is no `group` have dotted names."""
    for field in dataclasses.fields(config):
        if not dataclasses.is_dataclass(field.default_factory):
            yield Setting(prefix + field.name, config, field)
        else:
            inner = prefix if field.metadata.get("group") else f"{prefix}{field.name}."
            yield from settings_of(getattr(config, field.name), inner)


def check_name(config: Any, name: str) -> None:
    """Refuses a mistyped setting, suggesting the closest one."""
    names = [setting.name for setting in settings_of(config)]
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        fix = f"did you mean {close[0]}?" if close else "--help lists them."
        raise UserError(f"There is no setting {name!r}: {fix}")


def override(config: Settings, settings: Mapping[str, Any]) -> None:
    """Sets keyword arguments from Python, where paths and lists need not be strings."""
    for name, value in settings.items():
        if isinstance(value, list | tuple | Path):
            value = str(value) if isinstance(value, Path) else ",".join(map(str, value))
        if value is not None:
            _assign(config, name, value)
        elif _owner(config, name) is None:
            check_name(config, name)


def items(setting: str) -> list[str]:
    """The entries of a setting that lists them with commas between."""
    return [entry.strip() for entry in setting.split(",") if entry.strip()]


def _owner(config: Any, name: str) -> Any:
    """The dataclass that has the field `name`: `config` or one of its groups. None if none has."""
    fields = dataclasses.fields(config)
    if any(field.name == name for field in fields):
        return config
    groups = (getattr(config, field.name) for field in fields if field.metadata.get("group"))
    return next(filter(None, (_owner(inner, name) for inner in groups)), None)


def _assign(config: Any, name: str, value: Any) -> None:
    if owner := _owner(config, name):
        vars(owner)[name] = value
        return
    check_name(config, name)
    prefix, _, leaf = name.partition(".")
    setattr(getattr(config, prefix), leaf, value)
