"""ONNX Runtime, which the `onnx` extra installs: sessions, and image-to-image models."""

import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Float

from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import stamp_all

_PROVIDERS = "CUDAExecutionProvider", "CPUExecutionProvider"
_LAYOUT = "float32 RGB on [0, 1] as (batch, 3, height, width)"


def import_extra(module: str) -> ModuleType:
    """Imports a package of the `onnx` extra, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError("ONNX files need the onnx extra: pip install '.[onnx]'.") from error


def open_session(model: Path | bytes) -> Any:
    """An `onnxruntime.InferenceSession` for a local file or a serialised model."""
    runtime = import_extra("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Errors are raised, and need not be printed as well.
    # Threads that spin between calls would take the cores from JAX and the readers.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [name for name in _PROVIDERS if name in runtime.get_available_providers()]
    try:
        return runtime.InferenceSession(model, options, providers=providers)
    except Exception as error:  # ONNX Runtime's errors share no base class of their own.
        name = "the model" if isinstance(model, bytes) else model
        raise UserError(f"ONNX Runtime cannot open {name}: {first_line(error)}") from error


def first_line(error: Exception) -> str:
    """The start of a library's message, short enough for a one-line error."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


class OnnxImageModel:
    """An ONNX model from images to images, called on channels-last arrays."""

    def __init__(self, model: Path | bytes) -> None:
        self._name = "The model" if isinstance(model, bytes) else str(model)
        self._session = open_session(model)
        self._input, *others = self._session.get_inputs()
        shape = [side if isinstance(side, int) else None for side in self._input.shape]
        fits = len(shape) == 4 and shape[0] in (1, None) and shape[1] in (3, None)
        require(
            fits and not others and self._input.type == "tensor(float)",
            f"{self._name} takes {self._input.type} {self._input.shape}"
            f"{' and more' * bool(others)}: an operator takes only {_LAYOUT}.",
        )
        self._size = shape[2:]
        self.fingerprint = "" if isinstance(model, bytes) else stamp_all(_files_of(model))

    def __call__(self, images: Float[np.ndarray, "1 h w 3"]) -> Float[np.ndarray, "1 h w 3"]:
        planes = np.ascontiguousarray(np.moveaxis(images, -1, 1), np.float32)
        height, width = size = planes.shape[2:]
        require(
            all(fixed in (None, side) for fixed, side in zip(self._size, size, strict=True)),
            f"{self._name} takes only a height and width of {self._input.shape[2:]}, not "
            f"{height}×{width}: export it at that size, or resize the photos.",
        )
        try:
            result = self._session.run(None, {self._input.name: planes})[0]
        except Exception as error:
            cause = first_line(error)
            raise UserError(f"{self._name} fails on {height}×{width} pixels: {cause}") from error
        require(
            result.shape == planes.shape and result.dtype.kind == "f",
            f"{self._name} makes {result.dtype} {result.shape} of {planes.shape}: an operator "
            f"gives {_LAYOUT}, at the size of its input.",
        )
        return np.moveaxis(result, 1, -1)


def _files_of(model: Path) -> list[Path]:
    """The model and its external weights, which exporters name after it."""
    return sorted(path for path in model.parent.iterdir() if path.name.startswith(model.stem))
