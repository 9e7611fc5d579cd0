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
import numbers
import os
import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import as_path, is_remote

_KINDS: dict[object, tuple[type, str]] = {
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    bool: (numbers.Integral, "True or False"),
}


def group(kind: type) -> Any:
    """A field that holds a dataclass of settings, whose names need no prefix."""
    return dataclasses.field(default_factory=kind, metadata={"group": True})


def path_field(default: str = "", *, affects_results: bool = True) -> Any:
    """A setting that may name files or folders, which a workdir records by their absolute paths."""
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
        # `dataclasses.replace` passes the old groups after the settings to change in them.
        for name in [name for name in vars(self) if name in settings]:
            given = settings.pop(name)
            is_group = dataclasses.is_dataclass(vars(self)[name])
            vars(self)[name] = _copied(given) if is_group else given
        for name, value in settings.items():
            _assign(self, name, value)

    def replace(self, **settings: Any) -> Self:
        """A copy in which `settings` are changed."""
        changed = _copied(self)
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
    def stored(self) -> Any:
        """The value as a workdir records it: paths that exist are absolute, objects are named."""
        if not isinstance(self.value, str):
            return _description(self.value)
        if not self.is_path or _existing(self.value):
            return str(_existing(self.value)) if self.is_path else self.value
        entries = self.value.split(",")
        return ",".join(str(_existing(entry) or entry.rstrip("/")) for entry in entries)

    def equals(self, recorded: Any) -> bool:
        """Whether the value is the `recorded` one, even if a folder has since taken its name."""
        return recorded == self.stored or (isinstance(self.value, str) and recorded == self.value)

    def paths(self) -> list[Path]:
        """The files and folders that the value names, as in `a=out,dro@labels.csv:column`.

        Every setting counts, not only a `path_field`, so that no input can be overlooked.
        """
        values = list(self.value.values()) if isinstance(self.value, Mapping) else self.value
        values = values if isinstance(values, list | tuple) else [values]
        found: set[Path | None] = set()
        for text in (str(value) for value in values if isinstance(value, str | Path)):
            for entry in {text, *items(text)}:
                for part in {entry, *re.split("[=@]", entry, maxsplit=1)}:
                    ends = [len(part), *(m.start() for m in re.finditer(":(?!//)", part))]
                    found.update(_existing(part[:end], or_remote=True) for end in ends)
        return sorted(filter(None, found), key=str)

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
        if isinstance(value, Path):
            value = str(value)
        elif isinstance(value, list | tuple) and all(map(_is_plain, value)):
            value = ",".join(map(str, value))
        if value is not None:
            _assign(config, name, value)
        elif _owner(config, name) is None:
            check_name(config, name)


def check_types(config: Any) -> None:
    """Refuses a number or switch of the wrong type, as Python callers and config files can give."""
    for setting in settings_of(config):
        if setting.field.type in _KINDS:
            kind, words = _KINDS[setting.field.type]
            require(
                isinstance(setting.value, kind) and setting.value == setting.value,
                f"{setting.name} must be {words}, not {setting.value!r}.",
            )


def items(setting: str) -> list[str]:
    """The entries of a setting that lists them with commas between."""
    return [entry.strip() for entry in setting.split(",") if entry.strip()]


def _copied(config: Any) -> Any:
    """A copy of a config and of its groups, which shares the user's own objects."""
    duplicate = copy.copy(config)
    for field in dataclasses.fields(config):
        if dataclasses.is_dataclass(field.default_factory):
            vars(duplicate)[field.name] = _copied(getattr(config, field.name))
    return duplicate


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | Path | numbers.Real)


def _existing(text: str, *, or_remote: bool = False) -> Path | None:
    """The resolved path, if `text` is that of a local file or folder."""
    if is_remote(text):
        return as_path(text).resolve() if or_remote else None
    path = os.path.expanduser(text)  # noqa: PTH111 (pathlib raises on text that is no path)
    return Path(path).resolve() if os.path.exists(path) else None  # noqa: PTH110


def _description(value: Any) -> Any:
    """A JSON value that stands for a Python object, and is the same in every process."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Path):
        return str(value.resolve())
    if isinstance(value, Mapping):
        return {str(name): _description(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_description, value))
    if isinstance(value, numbers.Real):
        return float(value)
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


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
