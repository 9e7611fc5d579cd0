"""The one vocabulary of operators: loads an `Operator` from a name, a file or an object.

`enhance`, `adverse`, `route` and `export` all get their operators from `load_operator`.
"""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import jax

from cardie_jax.enhancing.adapters import (
    FunctionOperator,
    LookOperator,
    NoiseOperator,
    OnnxOperator,
    Operator,
    RouterOperator,
    StagedOperator,
    Unchanged,
)
from cardie_jax.enhancing.cube import Cube
from cardie_jax.enhancing.look import Look
from cardie_jax.enhancing.onnx_runtime import OnnxImageModel
from cardie_jax.enhancing.router import Router
from cardie_jax.errors import UserError, require
from cardie_jax.files.mirror import local_weights
from cardie_jax.files.paths import as_path, digest
from cardie_jax.harness.user_code import import_named, names_code
from cardie_jax.imaging.operators.conditions import CONDITION_NAMES, CONDITIONS, condition
from cardie_jax.imaging.operators.enhancers import NONE, STAGED

_MAX_REALISTIC_PIXELS = 32_000_000
"""`night` and `haze` take 120 bytes a pixel. The paper's conditions take only their result."""
_NOISES = "noise", "noise_harder"
_FILES = "the workdir of a training run, or a router.json, look.json, .cube or .onnx file"


def built_in_names() -> list[str]:
    """The operators that need no file. A condition may be followed by a strength."""
    return [NONE, *STAGED, *_NOISES, *CONDITION_NAMES]


def is_built_in(entry: str) -> bool:
    """Whether a setting names a built-in operator, which wins over a file of the same name."""
    return entry in built_in_names() or entry.partition(":")[0] in CONDITION_NAMES


def load_operator(
    entry: Any,
    *,
    network: Any = "",
    seed: int = 0,
    harder: Collection[str] | None = None,
    setting: str = "operator",
) -> Operator:
    """The operator that a setting or an argument stands for.

    Args:
        entry: A built-in name; the workdir of a training run, `route` or `tune`; a router.json,
            look.json, .cube or .onnx file; a network, router, look or function of a batch; or
            such a function as `file.py:name`.
        network: The user's own network, if a training run used one.
        seed: With a photo's name, all that a random operator depends on.
        harder: The names of the photos that `noise_harder` gives harder noise; by default all.
        setting: The setting that `entry` came from, for errors.
    """
    if isinstance(entry, Operator):
        return entry
    if not isinstance(entry, str | Path):
        require(callable(entry), f"{setting} must be a name, a path or a function, not {entry!r}.")
        name = getattr(entry, "__name__", type(entry).__name__.lower())
        return _from_object(entry, name, seed)
    if isinstance(entry, str) and is_built_in(entry):
        return _built_in(entry, seed, harder)
    if entry and as_path(entry).exists():
        return _from_path(as_path(entry), network)
    if isinstance(entry, str) and names_code(entry):
        return load_operator(import_named(entry, setting), seed=seed, setting=setting)
    cause = f"{setting}={str(entry)!r} is unknown" if entry else f"{setting} is not set"
    raise UserError(f"{cause}: use one of {', '.join(built_in_names())}, {_FILES}.")


def _built_in(name: str, seed: int, harder: Collection[str] | None) -> Operator:
    if name == NONE:
        return Unchanged()
    if name in STAGED:
        return StagedOperator(name, name, STAGED[name])
    if name in _NOISES:
        harder = harder if name == "noise_harder" else ()
        return NoiseOperator(name, digest((seed, harder is None or sorted(harder))), seed, harder)
    function = condition(name)
    fingerprint = digest((function.func.__name__, function.keywords, seed))
    limit = math.inf if function.func in CONDITIONS.values() else _MAX_REALISTIC_PIXELS
    return FunctionOperator(name, fingerprint, function, seed, limit)


def _from_path(path: Path, network: Any) -> Operator:
    if path.is_dir():
        return _from_workdir(path, network)
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _from_object(_load_json(path), path.stem)
    if suffix == ".cube":
        return _from_object(Cube.load(path), path.stem)
    require(suffix == ".onnx", f"{path} is no operator: give {_FILES}.")
    local = local_weights(str(path)) or path
    model = OnnxImageModel(local)
    return OnnxOperator(path.stem, model.fingerprint, model)


def _from_workdir(path: Path, network: Any) -> Operator:
    name = path.name or path.resolve().name
    for file in path / "router.json", path / "look.json":
        if file.is_file():
            return _from_object(_load_json(file), name)
    from cardie_jax.enhancing.network_adapter import NetworkOperator
    from cardie_jax.training.checkpoints import load_model, weights_digest

    model = load_model(str(path), network)
    # The code of the user's own network may change while its weights stay.
    return NetworkOperator(name, "" if network else weights_digest(model), model)


def _load_json(path: Path) -> Look | Router:
    """A look or a router, whatever the file is called."""
    return Look.load(path) if b'"cardie-look"' in path.read_bytes() else Router.load(path)


def _from_object(model: Any, name: str, seed: int = 0) -> Operator:
    if isinstance(model, Router):
        options = {o: _router_option(model.others.get(o, o), seed) for o in model.options}
        parts = [option.fingerprint for option in options.values()]
        fingerprint = digest((model.to_json(), parts)) if all(parts) else ""
        return RouterOperator(name, fingerprint, model, options)
    if isinstance(model, Look):
        return LookOperator(name, digest(model.to_json()), model)
    if isinstance(model, Cube):
        return StagedOperator(name, model.fingerprint, jax.device_put(model))
    from flax import nnx

    from cardie_jax.enhancing.network_adapter import NetworkOperator

    if isinstance(model, nnx.Module):
        return NetworkOperator(name, "", model)
    return FunctionOperator(name, "", model, seed)


def _router_option(entry: Any, seed: int) -> Operator:
    """Text from a router's file names a built-in operator or a path, and never code to import."""
    is_path = isinstance(entry, str) and not is_built_in(entry)
    return load_operator(as_path(entry) if is_path else entry, seed=seed, setting="enhancer")
