"""The models of a sweep: built-in networks, ONNX files, and the user's own functions."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from cardie_jax.data.classes import class_names
from cardie_jax.data.framing import Framed, Framing, frame
from cardie_jax.data.labelled_sets import LabelledSet
from cardie_jax.errors import require
from cardie_jax.files.mirror import local_weights
from cardie_jax.files.parallel import attempts, usable
from cardie_jax.files.paths import as_path, digest
from cardie_jax.harness.settings import items
from cardie_jax.imaging.sampling import centres
from cardie_jax.models.inference import normalize, predictor
from cardie_jax.models.nms import non_max_suppression
from cardie_jax.models.zoo import IMAGENET, ZOO, Preprocessing
from cardie_jax.robustness.networks import Network, load_network
from cardie_jax.robustness.onnx_recogniser import OnnxRecogniser
from cardie_jax.robustness.settings import InferenceSettings, SweepSettings, frame_size
from cardie_jax.training.checkpoints import weights_digest

_PROBED = 32
_SCALINGS = [
    (",".join(map(str, IMAGENET.mean)), ",".join(map(str, IMAGENET.std))),
    ("0.5", "0.5"),
    ("0", "1/255"),
]
"""The usual values of `mean` and `std` for a classifier that does not scale its own input."""
_DETECTIONS = 100
"""The most detections kept for an image, as in COCO's rules."""


@dataclasses.dataclass(frozen=True)
class Recogniser:
    """A model, ready to be scored on one set.

    Attributes:
        family: The architecture, by which the report groups models.
        predict: From frames in [0, 1] to logits, or to boxes and scores for the set's classes.
        framing: How photos become those frames.
        outputs: The model's output for each of the set's classes.
        output_count: The number of classes that the model knows.
        suppression: For a detector, the arguments of `non_max_suppression`.
        fingerprint: Changes with all that decides the outputs; empty if that cannot be known.
        network: The built-in network behind `predict`, if there is one.
    """

    family: str
    predict: Callable[[Any], Any]
    framing: Framing
    outputs: Int[np.ndarray, " classes"]
    output_count: int
    suppression: dict[str, Any] | None
    fingerprint: str = ""
    network: Network | None = None

    def score(self, pixels: Array, truths: Sequence[Any], windows: np.ndarray) -> dict[str, Array]:
        """The model's part of a cell's record."""
        if self.suppression is None:
            return _judge(jnp.asarray(self.predict(pixels)), self.outputs[np.array(truths)])
        boxes, scores = map(jnp.asarray, self.predict(pixels))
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


def open_recognisers(
    settings: SweepSettings, images: LabelledSet, own: Mapping[str, Callable]
) -> dict[str, Recogniser]:
    """The models that `settings` name and the functions in `own`, by the name of their rows."""
    usual = "yolov5n" if images.task == "detection" else "resnet18"
    entries = list(dict.fromkeys(items(settings.models) or [usual] * (not own)))
    known = [name for name, info in ZOO.items() if info.task != "attributes"]
    files = [e for e in entries if e.lower().endswith(".onnx") and as_path(e).is_file()]
    for entry in entries:
        require(
            entry in known + files or (entry not in ZOO and as_path(entry).is_dir()),
            f"The model {entry!r} is unknown: use {', '.join(known)}, an ONNX file or a workdir.",
        )
    protocol = settings.inference
    size = None if own or files else frame_size(protocol.size)

    def named(entry: str) -> Recogniser:
        if entry in files:
            return _from_onnx(entry, protocol, images)
        if entry in ZOO:  # Before its weights are downloaded.
            _check_task(entry, ZOO[entry].task, images)
        return from_network(entry, load_network(entry, settings.weights), protocol, images, size)

    names = [as_path(e).stem if e in files else as_path(e).name for e in entries]
    names = names if len({*names, *own}) == len(names) + len(own) and all(names) else entries
    functions = {name: _from_function(name, f, protocol, images) for name, f in own.items()}
    return dict(zip(names, map(named, entries), strict=True)) | functions


def from_network(
    name: str,
    network: Network,
    protocol: InferenceSettings,
    images: LabelledSet,
    size: tuple[int, int] | None = None,
) -> Recogniser:
    """A built-in network, at its usual size or at `size`."""
    _, info, classes, _ = network
    detects = info.task == "detection"
    _check_task(name, info.task, images)
    outputs = images.labels.outputs_of(classes, name)
    scaling = info.preprocessing if protocol.normalize else None
    mode: Any = {"batch_statistics": protocol.batch_statistics, "precision": protocol.precision}
    predict = predictor(for_classes(network, outputs), scaling, **mode)
    suppression = protocol.suppression(info.nms_iou) if detects else None
    framing, count = protocol.framing(info.preprocessing, size), _count(classes)
    parts = info.family, weights_digest(network.module), framing, suppression, scaling, mode
    return Recogniser(
        info.family, predict, framing, outputs, count, suppression, digest(parts), network
    )


def _check_task(name: str, task: str, images: LabelledSet) -> None:
    needs = "labels with boxes" if task == "detection" else "a class for each image"
    require(task == images.task, f"{name} needs {needs}: change labels, or change models.")


def for_classes(network: Network, outputs: Int[np.ndarray, " classes"]) -> nnx.Module:
    """A copy of the module which, if it is a detector, scores only `outputs`."""
    module = nnx.clone(network.module)
    if network.info.task == "detection":
        module.keep_classes(outputs)
    return module


def _from_function(
    name: str, function: Callable, protocol: InferenceSettings, images: LabelledSet
) -> Recogniser:
    def detect(pixels: Array, kept: Any) -> Any:
        boxes, scores = function(pixels)
        return boxes, jnp.asarray(scores)[..., kept]

    classes = class_names(protocol.classes)
    return _own_model(name, function, detect, protocol, images, frame_size(protocol.size), classes)


def _from_onnx(entry: str, protocol: InferenceSettings, images: LabelledSet) -> Recogniser:
    model = OnnxRecogniser(local_weights(entry) or as_path(entry))
    classes = class_names(protocol.classes) or model.classes
    detect = functools.partial(model.detect, classes=len(classes))
    function = detect if images.task == "detection" else model.classify
    size: Any = model.size or frame_size(protocol.size) or model.usual_size

    def build(protocol: InferenceSettings) -> Recogniser:
        built = _own_model(as_path(entry).stem, function, detect, protocol, images, size, classes)
        suppression = built.suppression and protocol.suppression(model.nms_iou)
        parts = model.fingerprint, built.framing, protocol.mean, protocol.std, protocol.bgr
        fingerprint = digest((parts, suppression))
        return dataclasses.replace(built, suppression=suppression, fingerprint=fingerprint)

    if images.task == "classification" and not (protocol.mean or protocol.std):
        _check_scaling(build, protocol, images)
    return build(protocol)


def _own_model(
    name: str,
    function: Callable,
    detect: Callable,
    protocol: InferenceSettings,
    images: LabelledSet,
    size: tuple[int, int] | None,
    classes: Sequence[str],
) -> Recogniser:
    """Calls `function` once, to count its classes. `detect` is the same for only `kept` classes."""
    detects = images.task == "detection"
    scaling = protocol.own_preprocessing("letterbox" if detects else "stretch")
    framing = protocol.framing(scaling, size)
    answer = function(jnp.zeros((1, framing.height, framing.width, 3)))
    shapes = [np.shape(part) for part in (answer if isinstance(answer, tuple) else [answer])]
    wanted = "boxes (batch, n, 4) and scores (batch, n, classes)" if detects else "(batch, classes)"
    require(
        list(map(len, shapes)) == ([3, 3] if detects else [2]),
        f"The model {name} returned {shapes}: make it return {wanted}.",
    )
    count = shapes[-1][-1]
    require(
        len(classes) in (0, count),
        f"{name} scores {count} classes, but {len(classes)} are named: correct classes.",
    )
    outputs = images.labels.outputs_of(classes or count, name)
    chosen = functools.partial(detect, kept=outputs) if detects else function
    scaled = bool(protocol.mean or protocol.std or protocol.bgr)

    def predict(pixels: Array) -> Any:
        return chosen(_scale(pixels, scaling, protocol.bgr) if scaled else pixels)

    suppression = protocol.suppression() if detects else None
    return Recogniser(name, predict, framing, outputs, count, suppression)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _scale(pixels: Array, scaling: Preprocessing, bgr: bool) -> Array:
    return normalize(pixels, scaling)[..., :: -1 if bgr else 1]


def _check_scaling(
    build: Callable[[InferenceSettings], Recogniser],
    protocol: InferenceSettings,
    images: LabelledSet,
) -> None:
    """Refuses to leave `mean` and `std` unset if a usual pair suits the model clearly better."""
    plain, every = build(protocol), images.names
    names = [every[index] for index in centres(len(every), min(_PROBED, len(every)))]
    read = attempts(
        lambda name: frame(images.read(name), plain.framing),
        names,
        strict=False,
        threads=1,
        ahead=1,
    )
    if not (photos := dict(usable(zip(names, read, strict=True), []))):
        return
    framed, truths = Framed.joined(list(photos.values())), [images.labels.truths[n] for n in photos]

    def ranks(model: Recogniser) -> np.ndarray:
        return np.asarray(
            model.score(jnp.asarray(framed.pixels) / 255, truths, framed.windows)["rank"]
        )

    before = ranks(plain)
    tried = {s: ranks(build(dataclasses.replace(protocol, mean=s[0], std=s[1]))) for s in _SCALINGS}
    mean, std = min(tried, key=lambda scaling: np.log1p(tried[scaling]).sum())
    better, worse = (tried[mean, std] < before).sum(), (tried[mean, std] > before).sum()
    require(
        better - worse <= 2.5 * np.sqrt(better + worse),  # A sign test.
        f"{plain.family} ranks {better} of {len(before)} images better with scaled pixels: set "
        f"mean={mean} and std={std}, or the values that it was trained with.",
    )


def _count(classes: int | Sequence[str]) -> int:
    return classes if isinstance(classes, int) else len(classes)
