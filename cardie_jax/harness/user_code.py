"""Imports the class or function that a user names in a setting."""

import importlib
import sys
import types
from typing import Any

from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import as_path, digest


def names_code(text: str) -> bool:
    """Whether `text` has the form `file.py:Name` or `package.module:Name`."""
    source, _, name = text.rpartition(":")
    return bool(source) and name.isidentifier()


def import_named(text: str, setting: str) -> Any:
    """The object that `file.py:Name` or `package.module:Name` names.

    This runs the user's code, so `text` must come from a setting, never from a stored file.
    """
    source, _, name = text.rpartition(":")
    module = _run_file(source, setting) if source.endswith(".py") else _import(source, setting)
    require(hasattr(module, name), f"{source} defines no {name}: correct {setting}.")
    return getattr(module, name)


def _import(source: str, setting: str) -> Any:
    require(
        all(part.isidentifier() for part in source.split(".")),
        f"{source!r} is no Python file or module: correct {setting}.",
    )
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise  # The module exists, and its own import failed.
        raise UserError(
            f"There is no module {source}: install it, or give {setting} the path of its .py file."
        ) from None


def _run_file(source: str, setting: str) -> Any:
    """The file as a module, which runs again only if its text has changed.

    As for a script, the file's folder is on the import path, so it can import its neighbours.
    """
    path = as_path(source).resolve()
    require(path.is_file(), f"There is no file {source}: correct {setting}.")
    code = path.read_bytes()
    name = f"{path.stem}_{digest((str(path), code.hex()))}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(code, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
