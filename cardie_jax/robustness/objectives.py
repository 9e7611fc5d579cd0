"""The examples that `tune` learns from, and its losses, which need only a model's outputs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, UInt8

from cardie_jax.analysis.detection import Objects, overlaps
from cardie_jax.data.framing import frame
from cardie_jax.data.labelled_sets import LabelledSet
from cardie_jax.enhancing.look import statistics
from cardie_jax.enhancing.operators import Operator
from cardie_jax.files.parallel import thread_map
from cardie_jax.imaging.color import to_float
from cardie_jax.imaging.operators.conditions import ORIGINAL, truncate
from cardie_jax.imaging.sampling import pad_to
from cardie_jax.robustness.recognisers import Recogniser

LOOK_CROP, NORMS_CROP = 0.5, 0.7
"""A built-in detector learns from this share of each side of its frame. In the same time, a look
gains more from many small crops, and norms from fewer that hold whole objects."""
_VISIBLE = 0.4
"""An object of which a crop shows less is neither wanted nor a false alarm."""
_MOST_BOXES = 64
_CLEAN_WEIGHT = 2
"""An original image is drawn this many times as often as each condition."""

_statistics = jax.jit(lambda pixels, mask: statistics(to_float(pixels), mask))
_truncate = jax.jit(truncate)


class Boxes(NamedTuple):
    """An example's objects in pixels, padded to a fixed number, and the weights of its loss."""

    corners: Float[np.ndarray, "n 4"]
    classes: Int[np.ndarray, " n"]
    crowd: Bool[np.ndarray, " n"]
    weights: Float[np.ndarray, " n"]
    """0 for padding, crowds and barely visible objects."""
    class_weights: Float[np.ndarray, " classes"]


class Chances(NamedTuple):
    """The probabilities that a classifier gives for the clean photo.

    As a target they are less noisy than the label, and best met on a clean photo by leaving it.
    """

    by_class: Float[Array, " classes"]


class TuningExample(NamedTuple):
    """A batch of one photo, as an enhancer would get it."""

    pixels: UInt8[np.ndarray, "1 h w 3"]
    mask: Bool[np.ndarray, "1 h w"]
    statistics: Float[np.ndarray, "1 statistics"]
    """A look's statistics of the whole photo, before any crop."""
    target: Any
    """The model's output for the true class, `Chances` or `Boxes`."""
    clean: UInt8[np.ndarray, "1 h w 3"] | None = None
    """For a classifier under several conditions, the photo without any."""


def draw_examples(
    images: LabelledSet,
    model: Recogniser,
    conditions: Mapping[str, Operator],
    count: int,
    seed: int,
    crop: float = LOOK_CROP,
) -> Iterator[TuningExample]:
    """`count` examples, each a photo under a random condition. Every photo is used in turn."""
    rng, names = np.random.default_rng(seed), images.names
    order = np.concatenate([rng.permutation(len(names)) for _ in range(-(-count // len(names)))])
    lights = [*conditions, *[ORIGINAL] * (_CLEAN_WEIGHT - 1) * (ORIGINAL in conditions)]
    weights = _class_weights(images) if model.suppression else None

    def example(number: int) -> TuningExample:
        name, rng = names[order[number]], np.random.default_rng([seed, number])
        framed, truth = frame(images.read(name), model.framing), images.labels.truths[name]
        pixels, mask = framed.pixels, framed.full_mask
        if (light := lights[number % len(lights)]) != ORIGINAL:
            degraded = conditions[light].batch(pixels / np.float32(255), mask, [f"{name}:{number}"])
            pixels = np.asarray(_truncate(degraded))
        whole = TuningExample(pixels, mask, np.asarray(_statistics(pixels, mask)), None)
        if weights is None:
            clean = framed.pixels if len(conditions) > 1 else None
            return whole._replace(target=model.outputs[truth], clean=clean)
        share = crop if model.network else 1
        return _with_boxes(whole, truth, framed.windows[0], weights, share, rng)

    return thread_map(example, range(count), threads=1, ahead=8)


def _class_weights(images: LabelledSet) -> Float[np.ndarray, " classes"]:
    """mAP weighs all classes alike, so an object of a rare class counts more, within limits."""
    objects = np.concatenate([t.classes[~t.crowd] for t in images.labels.truths.values()])
    counts = np.bincount(objects, minlength=len(images.labels.classes))
    usual = len(objects) / max(len(set(objects)), 1)
    return (np.minimum(usual / np.maximum(counts, 1), 4) * (counts > 0)).astype(np.float32)


def _with_boxes(
    example: TuningExample,
    truth: Objects,
    window: Sequence[int],
    class_weights: np.ndarray,
    crop_share: float,
    rng: np.random.Generator,
) -> TuningExample:
    """Adds the objects, and cuts a crop, within the photo if it can. Half of them are mirrored."""
    whole, (origin, photo) = np.array(example.mask.shape[:0:-1]), np.reshape(window, (2, 2))
    size = np.minimum(32 * np.ceil(crop_share * whole / 32).astype(int), whole)
    start = np.where(photo > size, origin + rng.random(2) * (photo - size), (whole - size) / 2)
    left, top = start = start.clip(0, whole - size).astype(int)
    corners = truth.boxes * np.tile(photo, 2) + np.tile(origin - start, 2)
    visible = overlaps(np.r_[0, 0, size][None], corners, np.array([True]))[0] > _VISIBLE
    weights = class_weights[truth.classes] * (visible & ~truth.crowd)
    fields = corners.clip(0, np.tile(size, 2)), truth.classes, truth.crowd, weights
    kept = np.argsort(-weights, kind="stable")[:_MOST_BOXES]
    places = 16 if len(kept) <= 16 else _MOST_BOXES
    boxes = Boxes._make([*(pad_to(field[kept], places) for field in fields), class_weights])
    crop = np.s_[:, top : top + size[1], left : left + size[0]]
    pixels, mask = example.pixels[crop], example.mask[crop]
    if rng.random() < 0.5:
        pixels, mask = pixels[:, :, ::-1], mask[:, :, ::-1]
        mirrored = boxes.corners[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [size[0], 0, size[0], 0]
        boxes = boxes._replace(corners=mirrored)
    return example._replace(pixels=pixels, mask=mask, target=boxes)


def example_loss(outputs: Any, target: Any) -> Float[Array, ""]:
    """The loss of a classifier's logits, or of a detector's candidates, for one example."""
    if isinstance(target, Boxes):
        return _detection_loss(outputs[0][0], outputs[1][0], target)
    if isinstance(target, Chances):
        return 0.25 * optax.softmax_cross_entropy(outputs[0], target.by_class)
    return -0.25 * jnp.logaddexp(jax.nn.log_softmax(outputs[0])[target], jnp.log(0.003))


def _detection_loss(
    boxes: Float[Array, "k 4"], scores: Float[Array, "k classes"], true: Boxes
) -> Float[Array, ""]:
    """A smooth stand-in for the mAP that an image loses, from candidates before suppression.

    An object's score and overlap are means over the candidates on it, weighted by the cube of their
    scores, since the strongest will survive suppression. The score counts by its logarithm, and
    the overlap by the share of COCO's thresholds that it passes. In each class, the strongest
    false candidates cost their score.
    """
    overlap = overlaps(jnp.asarray(true.corners), boxes, jnp.asarray(true.crowd))
    by_class = scores.T
    near = overlap > 0.45
    votes = jnp.where(near, by_class[true.classes] ** 3, 0)
    score, quality = (
        (votes * values).sum(axis=1) / (votes.sum(axis=1) + 1e-15)
        for values in (by_class[true.classes], jnp.minimum(2 * overlap - 0.9, 1))
    )
    explained = jax.nn.one_hot(true.classes, len(by_class)).T @ near > 0
    false = ((jnp.where(explained, 0, by_class) ** 4).sum(axis=1) + 1e-12) ** 0.25
    return 0.3 * true.class_weights @ false - true.weights @ (quality + jnp.log(score + 0.01) / 4)
