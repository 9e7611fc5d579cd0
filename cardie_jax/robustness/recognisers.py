"""The models of a sweep: from the zoo, from `train_classifier`, or the user's own functions."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cardie_jax.data.classes import COCO_CLASSES, class_indices
from cardie_jax.data.labelled_sets import LabelledSet
from cardie_jax.errors import require
from cardie_jax.files.mirror import local_weights
from cardie_jax.files.paths import digest
from cardie_jax.models.inference import predictor
from cardie_jax.models.nms import non_max_suppression
from cardie_jax.models.pretrained import load_model
from cardie_jax.models.zoo import ZOO, ModelInfo, Preprocessing
from cardie_jax.robustness.settings import InferenceSettings

_DETECTIONS = 100
"""The most for an image, as COCO's rules have it."""


@dataclasses.dataclass(frozen=True)
class Recogniser:
    """A model, ready to be scored on one set.

    Attributes:
        family: The architecture, by which the report groups models.
        predict: From square images in [0, 1] to logits, or to boxes and their class scores.
        framing: How photos become those squares.
        outputs: The model's output for each of the set's classes.
        suppression: For a detector, the arguments of `non_max_suppression`.
        fingerprint: Changes with all that decides the outputs; empty if that cannot be known.
    """

    family: str
    predict: Callable[[Array], Any]
    framing: Preprocessing
    outputs: Int[np.ndarray, " classes"]
    suppression: dict[str, Any] | None
    fingerprint: str = ""

    def score(self, pixels: Array, truths: Sequence[Any], windows: np.ndarray) -> dict[str, Array]:
        """The model's part of a cell's record."""
        if self.suppression is None:
            return _judge(jnp.asarray(self.predict(pixels)), self.outputs[np.array(truths)])
        boxes, scores = map(jnp.asarray, self.predict(pixels))
        if not np.array_equal(self.outputs, np.arange(scores.shape[-1])):
            scores = scores[..., self.outputs]
        found = non_max_suppression(boxes, scores, limit=_DETECTIONS, **self.suppression)
        return found._replace(boxes=_in_windows(found.boxes, windows))._asdict()


@jax.jit
def _judge(logits: Float[Array, "batch classes"], labels: Int[Array, " batch"]) -> dict[str, Array]:
    """A tie or a NaN counts against the model."""
    own = jnp.take_along_axis(logits, labels[:, None], axis=1)
    probability = jnp.exp(own[:, 0] - jax.nn.logsumexp(logits, axis=1))
    return {"rank": (~(logits < own)).sum(axis=1) - 1, "probability": jnp.nan_to_num(probability)}


@jax.jit
def _in_windows(boxes: Float[Array, "batch k 4"], windows: Int[Array, "batch 4"]) -> Array:
    start, size = (jnp.tile(part, 2)[:, None] for part in jnp.split(windows, 2, axis=1))
    return jnp.clip((boxes - start) / size, 0, 1)


def named_model(
    entry: str, weights: str, protocol: InferenceSettings, images: LabelledSet
) -> Recogniser:
    """A model of the zoo by its name, or a trained classifier by its workdir."""
    task = ZOO[entry].task if entry in ZOO else "classification"
    needs = "COCO annotations" if task == "detection" else "a class for each image"
    require(task == images.task, f"{entry} needs {needs}: change labels, or choose other models.")
    network, info, classes = _published(entry, weights) if entry in ZOO else _trained(entry)
    predict = predictor(
        network,
        info.preprocessing if protocol.normalize else None,
        batch_statistics=protocol.batch_statistics,
        precision=protocol.precision,
    )
    outputs = class_indices(images.labels.classes, classes, entry)
    suppression = protocol.suppression(info.nms_iou) if task == "detection" else None
    framing = protocol.framing(info.preprocessing)
    mode = protocol.normalize and info.preprocessing, protocol.batch_statistics, protocol.precision
    fingerprint = digest((info.family, weights_digest(network), framing, suppression, mode))
    return Recogniser(info.family, predict, framing, outputs, suppression, fingerprint)


def _published(name: str, weights: str) -> tuple[Any, ModelInfo, int | Sequence[str]]:
    """The network, its entry in the zoo, and the names or the number of its classes."""
    network, info = load_model(name, local_weights(weights)), ZOO[name]
    return network, info, COCO_CLASSES if info.task == "detection" else network.head.out_features


def _trained(workdir: str) -> tuple[Any, ModelInfo, int | Sequence[str]]:
    from cardie_jax.training.classification import load_classifier

    network, identity = load_classifier(workdir)
    info, side = ZOO[identity["network"]], identity["crop"]
    seen = dataclasses.replace(info.preprocessing, fit="stretch", size=side, short_side=None)
    return network, dataclasses.replace(info, preprocessing=seen), identity["classes"]


def weights_digest(network: Any) -> str:
    """A fingerprint of every weight."""
    content = hashlib.sha256()
    for leaf in jax.tree.leaves(network):
        content.update(np.ascontiguousarray(leaf).data)
    return content.hexdigest()[:16]


def own_model(
    name: str, function: Callable, protocol: InferenceSettings, images: LabelledSet
) -> Recogniser:
    """The user's function, which is called once here to learn how many classes it has."""
    detects = images.task == "detection"
    usual = Preprocessing("letterbox", 640) if detects else Preprocessing("stretch", 224)
    framing = protocol.framing(dataclasses.replace(usual, size=protocol.size or usual.size))
    answer = function(jnp.zeros((1, framing.size, framing.size, 3)))
    shapes = [np.shape(part) for part in (answer if isinstance(answer, tuple) else [answer])]
    wanted = "boxes (batch, n, 4) and scores (batch, n, classes)" if detects else "(batch, classes)"
    require(
        list(map(len, shapes)) == ([3, 3] if detects else [2]),
        f"The model {name} returned {shapes}: make it return {wanted}.",
    )
    outputs = class_indices(images.labels.classes, shapes[-1][-1], name)
    return Recogniser(name, function, framing, outputs, protocol.suppression() if detects else None)
