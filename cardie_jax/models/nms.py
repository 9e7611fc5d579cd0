"""Non-maximum suppression with fixed shapes, for use under `jit`."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cardie_jax.analysis.detection import overlaps
from cardie_jax.imaging.devices import map_batch


class Detections(NamedTuple):
    """Each image's detections, best first. Unused places have score 0 and class −1."""

    boxes: Float[Array, "*batch limit 4"]
    scores: Float[Array, "*batch limit"]
    classes: Int[Array, "*batch limit"]


@functools.partial(jax.jit, static_argnames=("limit", "multi_label"))
def non_max_suppression(
    boxes: Float[Array, "batch n 4"],
    scores: Float[Array, "batch n classes"],
    *,
    confidence: float = 0.001,
    iou: float = 0.7,
    limit: int = 300,
    multi_label: bool = True,
) -> Detections:
    """Greedy suppression within each class. The defaults are those for measuring mAP.

    Args:
        boxes: Corners, as (left, top, right, bottom).
        scores: Each box's score for each class.
        confidence: Only scores above this are kept.
        iou: A box goes if it overlaps a better one of its class by more than this.
        limit: The most detections for an image.
        multi_label: Whether a box may be reported for other classes than its best.
    """
    if not multi_label:
        scores = jnp.where(jnp.arange(scores.shape[-1]) == scores.argmax(-1)[..., None], scores, 0)
    suppress = functools.partial(_suppress, iou=iou, limit=limit)
    return map_batch(suppress, boxes, jnp.where(scores > confidence, scores, 0))


def _suppress(boxes: Array, scores: Array, iou: float, limit: int) -> Detections:
    """Takes the best box left, repeatedly. Only its own class changes, so nothing is sorted."""

    def take_best(state: tuple) -> tuple:
        count, scores, best, found = state
        label = best.argmax()
        # The same as argmax, which XLA does not vectorise.
        index = jnp.where(scores[label] == best[label], jnp.arange(len(boxes)), len(boxes)).min()
        detection = Detections(boxes[index], best[label], label)
        found = jax.tree.map(lambda all_, one: all_.at[count].set(one), found, detection)
        overlap = overlaps(boxes[index, None], boxes, jnp.zeros(1, bool))[0]
        gone = (overlap > iou) | (jnp.arange(len(boxes)) == index)
        left = jnp.where(gone, 0, scores[label])
        return count + 1, scores.at[label].set(left), best.at[label].set(left.max()), found

    def unfinished(state: tuple) -> Array:
        count, _, best, _ = state
        return (count < limit) & (best.max() > 0)

    nothing = Detections(jnp.zeros((limit, 4)), jnp.zeros(limit), jnp.full(limit, -1))
    return jax.lax.while_loop(unfinished, take_best, (0, scores.T, scores.max(0), nothing))[-1]
