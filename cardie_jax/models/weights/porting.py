"""Puts tensors that have PyTorch's names and layouts into an NNX module."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from cardie_jax.errors import require

type Renames = Sequence[tuple[str, str | Callable[[re.Match], str]]]
"""Regular expressions and replacements, applied in turn to a variable's dotted path."""

_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
_KERNEL_AXES = {2: (1, 0), 4: (2, 3, 1, 0)}


def tensor_name(path: tuple, renames: Renames) -> str:
    """PyTorch's name for the variable at `path`."""
    name = ".".join(map(str, (*path[:-1], _LEAVES.get(path[-1], path[-1]))))
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    return name


def load_tensors(
    model: nnx.Module, tensors: Mapping[str, np.ndarray], renames: Renames, context: str
) -> None:
    """Sets every variable of `model`, which may be abstract, and uses every tensor.

    Raises:
        UserError: A tensor is missing, left over, of another shape or not finite. The message
            starts with `context`, and the model is unchanged.
    """
    state = nnx.to_flat_state(nnx.state(model))
    wanted = {tensor_name(path, renames): (path, variable) for path, variable in state}
    _require_none([name for name in wanted if name not in tensors], "missing", context)
    values = [
        (path, _convert(tensors[name], path, variable.shape, f"{context}: the tensor {name!r}"))
        for name, (path, variable) in wanted.items()
    ]
    _require_none([name for name in tensors if name not in wanted], "unexpected", context)
    nnx.update(model, nnx.traversals.unflatten_mapping(values))


def _require_none(names: Collection[str], fault: str, context: str) -> None:
    listed = ", ".join(map(repr, list(names)[:3]))
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    require(not names, f"{context}: {fault} tensors {listed}{more}. Give this model's own weights.")


def _convert(tensor: np.ndarray, path: tuple, shape: tuple[int, ...], subject: str) -> Any:
    axes = _KERNEL_AXES[len(shape)] if path[-1] == "kernel" else range(len(shape))
    expected = tuple(shape[axis] for axis in np.argsort(axes))
    require(
        tensor.shape == expected,
        f"{subject} has the shape {tensor.shape}, not {expected}. Give this model's own weights.",
    )
    require(
        jax.dtypes.issubdtype(tensor.dtype, np.floating) and np.isfinite(tensor).all(),
        f"{subject} does not hold finite floats. Give weights that are whole and not quantised.",
    )
    return jax.device_put(np.array(tensor.transpose(axes), np.float32, order="C"))
