"""The user's classifier or detector in an ONNX file, as a function like the built-in ones.

ONNX Runtime gives every result. Only where JAX traces a call, to differentiate it, does JAX run the
graph. The values are then unknown, so the layout of the outputs is judged on a plain image.
"""

import ast
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from cardie_jax.enhancing.onnx_runtime import first_line, import_extra, open_session
from cardie_jax.errors import UserError, require
from cardie_jax.models.zoo import ZOO

_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_FINISHED = 1000
"""A longer table of six columns is YOLOv5's candidates of one class, not finished detections."""
_PIXELS = 8 * 224 * 224
"""A model with a free batch takes about this many pixels at a time, which bounds its memory."""


class OnnxRecogniser:
    """A model with one input of images, channels first or last, and any fixed or free sizes.

    Attributes:
        size: The height and width that the graph fixes; None if it fixes none.
        usual_size: The height and width in Ultralytics' metadata, if it has any.
        classes: The names in Ultralytics' metadata; empty if it has none.
        fingerprint: A digest of the file.
        nms_iou: The overlap at which YOLOv5's makers suppress, once a result has had that layout.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._name, self._session = path, path.name, open_session(path)
        self._input, *others = self._session.get_inputs()
        shape = [side if isinstance(side, int) and side > 0 else None for side in self._input.shape]
        require(
            not others and len(shape) == 4 and 3 in shape[1::2] and self._input.type in _DTYPES,
            f"{self._name} takes {self._input.type} {self._input.shape}{' and more' * bool(others)}"
            ": export it with one input, (batch, 3, height, width) or (batch, height, width, 3).",
        )
        self._batch, self._channels_first = shape[0], shape[1] == 3
        sides: Any = tuple(shape[2:] if self._channels_first else shape[1:3])
        self.size: tuple[int, int] | None = sides if all(sides) else None
        sides, names = self._metadata("imgsz"), self._metadata("names")
        self.usual_size = tuple(sides) if np.shape(sides) == (2,) else None
        names = [names[index] for index in sorted(names)] if isinstance(names, dict) else names
        self.classes = tuple(map(str, names)) if isinstance(names, list) else ()
        self.fingerprint = hashlib.sha256(path.read_bytes()).hexdigest()
        self.nms_iou: float | None = None

    def _metadata(self, key: str) -> Any:
        """Ultralytics stores each entry as a Python literal."""
        try:
            return ast.literal_eval(self._session.get_modelmeta().custom_metadata_map[key])
        except KeyError, ValueError, SyntaxError:
            return None

    def classify(self, images: Float[np.ndarray, "batch h w 3"]) -> Float[np.ndarray, "batch c"]:
        """Logits, also from a model that ends in a softmax."""
        return _library(images).concatenate([self._logits(*part) for part in self._run(images)])

    def _logits(self, outputs: list[Any], values: list[np.ndarray]) -> Any:
        scores, xp = outputs[0], _library(outputs[0])
        require(
            scores.ndim > 1 and scores[0].size == max(scores.shape[1:]) > 1,
            f"{self._name} gives {scores.shape[1:]} for an image, not a score for each class: "
            "give a classifier, or labels with boxes for a detector.",
        )
        scores = scores.reshape(len(scores), -1)
        known = values[0].reshape(scores.shape)
        if known.min() >= 0 and np.allclose(known.sum(axis=1), 1, atol=0.01):
            return xp.log(xp.maximum(scores, 1e-30))
        return scores

    def detect(
        self,
        images: Float[np.ndarray, "batch h w 3"],
        classes: int = 0,
        kept: Int[np.ndarray, " c"] | slice = slice(None),
    ) -> tuple[Float[np.ndarray, "batch n 4"], Float[np.ndarray, "batch n c"]]:
        """Corners in pixels, and the `kept` scores. `classes` is their number, or 0 if unknown."""
        parts = [self._decode(*part, classes, kept) for part in self._run(images)]
        boxes, scores = map(_library(images).concatenate, zip(*parts, strict=True))
        return boxes, scores

    def _decode(
        self, outputs: list[Any], values: list[np.ndarray], classes: int, kept: Any
    ) -> tuple[Any, ...]:
        shapes = [output.shape[1:] for output in outputs]
        tables, known = ([t for t in each if t.ndim == 3] for each in (outputs, values))
        if len(tables) == 2 and tables[0].shape[1] == tables[1].shape[1]:
            # With four classes the shapes cannot tell, but only corners in pixels exceed 1.
            first, second = ((t.shape[2] != 4, t.max() <= 1) for t in known)
            boxes, scores = tables if first <= second else tables[::-1]
            if boxes.shape[2] == 4:
                return boxes, scores[..., kept]
        require(
            len(tables) == 1 and min(tables[0].shape[1:]) > 4,
            f"{self._name} gives {shapes} for an image: a detector must give YOLOv5's (n, 5 + "
            "classes), YOLOv8's (4 + classes, n), or boxes (n, 4) and scores (n, classes).",
        )
        rows, columns = (table := tables[0]).shape[1:]
        if columns == 6 and rows <= _FINISHED and not (known[0][..., 5] % 1).any():
            require(classes, f"{self._name} gives finished detections: name its classes in order.")
            return table[..., :4], table[..., 4:5] * (table[..., 5:] == np.arange(classes)[kept])
        if columns == 5 + classes or (rows > columns and rows != 4 + classes):
            self.nms_iou = ZOO["yolov5n"].nms_iou
            return _corners(table[..., :4]), table[..., 4:5] * table[..., 5:][..., kept]
        return _corners(table[:, :4].swapaxes(1, 2)), table[:, 4:][:, kept].swapaxes(1, 2)

    def _run(self, images: Float[np.ndarray, "batch h w 3"]) -> Iterator[tuple[list, list]]:
        """Yields the float32 outputs for a few images at a time, and values to judge them by."""
        xp, dtype = _library(images), _DTYPES[self._input.type]
        images, (count, height, width, _) = xp.asarray(images), images.shape
        step = self._batch or max(1, _PIXELS // (height * width))
        for start in range(0, count, step):
            part = images[start : start + step]
            if missing := (self._batch or len(part)) - len(part):
                part = xp.pad(part, [(0, missing), (0, 0), (0, 0), (0, 0)])
            part = xp.moveaxis(part, -1, 1) if self._channels_first else part
            part = 255 * part.clip(0, 1) if dtype == np.uint8 else part
            known = part if xp is np else np.full(part.shape, 0.5)
            known = np.rint(known) if dtype == np.uint8 else known
            try:
                values = self._session.run(None, {self._input.name: known.astype(dtype, "C")})
            except Exception as error:  # ONNX Runtime's errors share no base class of their own.
                raise UserError(
                    f"{self._name} fails on {height}×{width} pixels, so set size to the one that "
                    f"it was made for: {first_line(error)}"
                ) from error
            values = [np.atleast_1d(np.float32(value))[: count - start] for value in values]
            yield values if xp is np else [o[: count - start] for o in self._in_jax(part)], values

    def _in_jax(self, images: Any) -> list[Any]:
        model = import_extra("onnx").load(self._path)

        from cardie_jax.models.recognition.onnx_network import run_in_jax

        return run_in_jax(model, images)


def _library(values: Any) -> Any:
    """JAX's array functions for values that it traces, and otherwise NumPy's."""
    return jnp if isinstance(values, jax.core.Tracer) else np


def _corners(boxes: Float[np.ndarray, "batch n 4"]) -> Float[np.ndarray, "batch n 4"]:
    """From YOLO's centres and sizes."""
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    return _library(boxes).concatenate([centres - halves, centres + halves], axis=-1)
