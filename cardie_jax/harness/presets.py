"""Finds and loads the config files."""

import ast
import runpy
from pathlib import Path
from typing import Any

from cardie_jax.errors import UserError, require
from cardie_jax.harness.settings import check_types, override
from cardie_jax.harness.task import Task

_PACKAGE = Path(__file__).parents[1]
# An installed package holds the presets; in a checkout they lie beside it.
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def presets() -> dict[str, str]:
    """The first line of each preset's docstring, by name, without running any."""
    files = sorted(_FOLDER.glob("[!_]*.py"))
    texts = {file.stem: ast.get_docstring(ast.parse(file.read_bytes())) or "" for file in files}
    return {name: text.partition("\n")[0] for name, text in texts.items()}


def config_path(name: str) -> Path:
    """The file of a preset's name, or of a path to a config file."""
    path = Path(name).expanduser() if name.endswith(".py") else _FOLDER / f"{name}.py"
    require(
        path.is_file(),
        f"There is no config {name!r}: give a file or one of {', '.join(presets())}.",
    )
    return path


def load_config(name: str) -> Task:
    """The config of a preset's name or a file."""
    config = runpy.run_path(str(config_path(name))).get("get_config", dict)()
    require(
        isinstance(config, Task), f"{name} needs a get_config() that returns a command's config."
    )
    return config


def configure[T: Task](preset: str, kind: type[T], settings: dict[str, Any]) -> T:
    """A preset of the command `kind`, with a Python caller's `settings`."""
    config = load_config(preset)
    if not isinstance(config, kind):
        fitting = [name for name in presets() if type(load_config(name)) is kind]
        raise UserError(f"{preset} is another command's preset: use one of {', '.join(fitting)}.")
    override(config, settings)
    check_types(config)
    return config
