"""The one vocabulary of operators: what a name, a file or an object does to photos.

`enhance`, `adverse`, `route` and `export` all get their operators from `load_operator`.
"""

import hashlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cardie_jax.enhancing.adapters import (
    FunctionOperator,
    LookOperator,
    NetworkOperator,
    NoiseOperator,
    OnnxOperator,
    Operator,
    RouterOperator,
    StagedOperator,
    staged_operator,
)
from cardie_jax.enhancing.cube import Cube
from cardie_jax.enhancing.router import Router
from cardie_jax.enhancing.runtime import OnnxImageModel
from cardie_jax.errors import UserError, require
from cardie_jax.files.mirror import local_weights
from cardie_jax.files.paths import as_path, digest
from cardie_jax.imaging.operators.conditions import CONDITION_NAMES, CONDITIONS, condition
from cardie_jax.imaging.operators.enhancers import NONE, STAGED
from cardie_jax.imaging.operators.patches import Decision

__all__ = ["Decision", "Operator", "built_in_names", "is_built_in", "load_operator"]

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
            look.json, .cube or .onnx file; or a network, router, look or function of a batch.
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
    cause = f"{setting}={str(entry)!r} is unknown" if entry else f"{setting} is not set"
    raise UserError(f"{cause}: use one of {', '.join(built_in_names())}, {_FILES}.")


def _built_in(name: str, seed: int, harder: Collection[str] | None) -> Operator:
    if name == NONE or name in STAGED:
        return staged_operator(name)
    if name in _NOISES:
        harder = harder if name == "noise_harder" else ()
        return NoiseOperator(name, digest((seed, harder is None or sorted(harder))), seed, harder)
    function = condition(name)
    fingerprint = digest((function.func.__name__, function.keywords, seed))
    return FunctionOperator(name, fingerprint, function, seed, function.func in CONDITIONS.values())


def _from_path(path: Path, network: Any) -> Operator:
    if path.is_dir():
        return _from_workdir(path, network)
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _from_object(_load_json(path), path.stem)
    if suffix == ".cube":
        cube = jax.device_put(Cube.load(path))
        return StagedOperator(path.stem, _digest_arrays(cube), cube)
    require(suffix == ".onnx", f"{path} is no operator: give {_FILES}.")
    local = local_weights(str(path)) or path
    model = OnnxImageModel(local)
    return OnnxOperator(path.stem, model.fingerprint, model)


def _from_workdir(path: Path, network: Any) -> Operator:
    name = path.name or path.resolve().name
    for file in path / "router.json", path / "look.json":
        if file.is_file():
            return _from_object(_load_json(file), name)
    from cardie_jax.training.checkpoints import load_model

    model = load_model(str(path))
    # The code of the user's own network may change while its weights stay.
    return NetworkOperator(name, "" if network else _digest_arrays(model), model)


def _load_json(path: Path) -> Any:
    """A look or a router, whatever the file is called."""
    return Router.load(path)


def _from_object(model: Any, name: str, seed: int = 0) -> Operator:
    if isinstance(model, Router):
        return RouterOperator(name, digest(model.to_json()), model)
    if hasattr(model, "to_json"):
        return LookOperator(name, digest(model.to_json()), model)
    if isinstance(model, Cube):
        return StagedOperator(name, _digest_arrays(model), model)
    if _is_network(model):
        return NetworkOperator(name, "", model)
    return FunctionOperator(name, "", model, seed)


def _is_network(model: Any) -> bool:
    from flax import nnx

    return isinstance(model, nnx.Module)


def _digest_arrays(tree: Any) -> str:
    summary = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(tree):
        if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            summary.update(f"{path}{leaf.shape}".encode() + np.asarray(leaf).tobytes())
    return summary.hexdigest()


# The rest serves tasks/enhance until it calls `load_operator`.
POINTWISE = {name: STAGED[name] for name in ("reinhard", "reinhard_devlin")}


def _named(operator: Operator) -> Any:
    return lambda name, image: operator(image, name=name)


def from_function(function: Callable) -> Any:
    """A function that takes a `mask`."""
    return _named(load_operator(lambda images, mask: function(images, mask=mask)))


in_place = from_function


def router_operator(router: Router, choices: dict[str, str]) -> Any:
    """A router."""
    operator = load_operator(router)
    operator.choices = choices
    return _named(operator)


def noise_operator(seed: int, harder: Collection[str] = ()) -> Any:
    """Eq. 9."""
    return _named(load_operator("noise_harder", seed=seed, harder=harder))


def network_operator(workdir: str) -> Any:
    """A training run."""
    return _named(load_operator(Path(workdir)))
