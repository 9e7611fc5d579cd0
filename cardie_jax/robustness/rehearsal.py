"""Teaches a look to undo simulated conditions, before the model has a say.

Under a simulated condition the clean photo is known. Matching it needs no pass through the model,
so thousands of steps take seconds. They teach the look to tell the conditions apart, which a few
hundred noisy gradients of the model cannot.
"""

import dataclasses
from collections.abc import Collection, Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from cardie_jax.data.labelled_sets import LabelledSet
from cardie_jax.enhancing.look import COLOR_CONTROLS, Look
from cardie_jax.enhancing.operators import Operator
from cardie_jax.imaging.sampling import centres
from cardie_jax.robustness.objectives import TuningExample, draw_examples
from cardie_jax.robustness.recognisers import Recogniser
from cardie_jax.robustness.remedies import LookRemedy
from cardie_jax.robustness.results import ORIGINAL

_EXAMPLES, _JUDGED = 128, 32
"""For each condition, the examples to rehearse on, and those that the model judges."""
_PIXELS, _BATCH, _STEPS, _RATE = 256, 64, 2000, 0.02
_SPARING = 0.02
"""The weight of the retouching's strength, beside the error in the colours."""


def rehearsed(
    remedy: LookRemedy,
    images: LabelledSet,
    model: Recogniser,
    conditions: Mapping[str, Operator],
    seed: int,
) -> LookRemedy:
    """The remedy, starting from a look that undoes the conditions where that helps the model.

    Undoing can also harm, as when it amplifies a night's noise. The look then learns to leave the
    photos under that condition as they are.
    """

    def draw(name: str, count: int) -> Iterator[TuningExample]:
        return draw_examples(images, model, {name: conditions[name]}, count, seed)

    measured, shown = {}, {}
    for name in conditions:
        rows = [(example.statistics[0], _pixels(example)) for example in draw(name, _EXAMPLES)]
        measured[name], shown[name] = map(np.stack, zip(*rows, strict=True))

    def undoing(undone: Collection[str]) -> Look:
        names = [ORIGINAL, *conditions]  # The originals count twice.
        wanted = [shown[ORIGINAL if name in undone else name] for name in names]
        columns = [measured[name] for name in names], [shown[name] for name in names], wanted
        clean = np.repeat([name == ORIGINAL for name in names], _EXAMPLES)
        order = np.random.default_rng(seed).integers(len(names) * _EXAMPLES, size=(_STEPS, _BATCH))
        return _fit(remedy.start, *map(np.concatenate, columns), clean, order)

    degrading = [name for name in conditions if name != ORIGINAL]
    look = undoing(degrading)
    helped = [name for name in degrading if remedy.helps(look, draw(name, _JUDGED))]
    if not helped:
        return remedy
    return remedy.refining(look if helped == degrading else undoing(helped))


def _pixels(example: TuningExample) -> Float[np.ndarray, "16 16 3"]:
    """Evenly picked pixels of the picture."""
    inside = example.pixels[example.mask]
    return inside[centres(len(inside), _PIXELS)].reshape(16, 16, 3) / np.float32(255)


@jax.jit
def _fit(
    look: Look, measured: Array, degraded: Array, wanted: Array, clean: Array, batches: Array
) -> Look:
    """Matches the `wanted` colours, and switches the retouching off for `clean` photos."""
    optimizer = optax.adam(optax.warmup_cosine_decay_schedule(0, _RATE, 100, len(batches)), b2=0.99)
    standard = {name: look.weights[name] for name in ("centre", "scale")}
    colors_only = dataclasses.replace(look, weights={"bias": jnp.zeros(COLOR_CONTROLS)})

    def error(weights: dict[str, Array], rows: Array) -> Float[Array, ""]:
        decision = dataclasses.replace(look, weights=weights | standard).decide_from(measured[rows])
        colors = jnp.abs(colors_only.render(decision, degraded[rows]) - wanted[rows]).mean()
        return colors + _SPARING * jnp.square(decision["controls"][:, -1] + clean[rows]).mean()

    def step(carried: tuple, rows: Array) -> tuple[tuple, None]:
        weights, state = carried
        updates, state = optimizer.update(jax.grad(error)(weights, rows), state)
        return (optax.apply_updates(weights, updates), state), None

    (weights, _), _ = jax.lax.scan(step, (look.weights, optimizer.init(look.weights)), batches)
    return dataclasses.replace(look, weights=weights)
