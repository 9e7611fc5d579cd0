"""The remedies that `tune` can fit: a look before a frozen model, or the norms within it."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.data.labelled_sets import LabelledSet
from cardie_jax.enhancing.look import RETOUCH_WEIGHTS, Look, main_moves
from cardie_jax.enhancing.operators import load_operator
from cardie_jax.files.parallel import progress, thread_map
from cardie_jax.imaging.color import to_float
from cardie_jax.imaging.devices import repeat_edges
from cardie_jax.models.inference import normalize
from cardie_jax.robustness.grid import UNCHANGED, Grid
from cardie_jax.robustness.networks import Network, Norms, norms_of, with_norms
from cardie_jax.robustness.objectives import Chances, TuningExample, example_loss
from cardie_jax.robustness.recognisers import Recogniser, for_classes, from_network
from cardie_jax.robustness.settings import InferenceSettings

STEP_EXAMPLES = 4
"""The examples in a step."""

_NORMS_RATE, _DECIDER_RATE, _RETOUCH_RATE = 0.004, 0.003, 0.02
_TEXTURES_RATE = 0.005
"""The retouching's first layer has small weights, which the rate of the rest would scramble."""
_CONTROLS_RATES, _CONTROLS_REACH = (0.02, 0.06), 5
"""The bounds of the controls' rate, and its product with the steps, so a short fit gets as far."""
_REFINING = 0.1
"""The share of those rates at which a look that already helps is fitted further."""
_RESTRAINT = 0.002
"""The loss for each unit of a control. Where the model gains less, a photo is left as it is."""
_AGREEMENT = 0.05
"""How far JAX may be from a model's own outputs, which may be in half precision, as a share."""


class Remedy(Protocol):
    """Parameters that start by changing nothing, and the means to fit and to score them."""

    name: str
    """The enhancer under which its results are listed."""
    method: str
    """A sentence for the report on how it is fitted."""
    start: Any

    def rates(self, steps: int) -> Any:
        """Adam's peak learning rates for a fit of `steps`, in the structure of `start`."""

    def gradient(self, parameters: Any, example: TuningExample, key: int) -> Any:
        """The gradient of one example's loss, or an estimate of it that `key` seeds."""

    def applied(self, parameters: Any, grid: Grid) -> Grid:
        """`grid` with the remedy as its only enhancer."""

    def product(self, parameters: Any) -> Any:
        """The look or the network that the user gets."""


def descend(remedy: Remedy, examples: Iterator[TuningExample], steps: int, threads: int) -> Any:
    """The parameters after `steps` of Adam, with a rate that warms up and then decays to zero."""

    def gradient(parameters: Any, numbered: tuple[int, TuningExample]) -> Any:
        key, example = numbered
        return jax.block_until_ready(remedy.gradient(parameters, example, key))

    parameters, rates = remedy.start, remedy.rates(steps)
    state = optax.scale_by_adam().init(parameters)
    batches = progress(batched(enumerate(examples), STEP_EXAMPLES), "Fitting", steps, "steps")
    for step, batch in enumerate(batches):
        gradients = thread_map(functools.partial(gradient, parameters), batch, threads=threads)
        pace = min((step + 1) / 10, 1) * (1 + np.cos(np.pi * step / steps)) / 2
        parameters, state = _update(parameters, state, list(gradients), rates, pace)
    return parameters


@jax.jit
def _update(parameters: Any, state: Any, gradients: list, rates: Any, pace: float) -> tuple:
    """Each gradient is divided by the root of its norm, so that a few photos cannot dominate."""
    tamed = [optax.tree.scale((optax.tree.norm(g) + 1e-6) ** -0.5, g) for g in gradients]
    total = jax.tree.map(lambda *parts: sum(map(jnp.nan_to_num, parts)), *tamed)
    moves, state = optax.scale_by_adam(b2=0.99).update(total, state)
    moved = jax.tree.map(lambda p, move, rate: p - pace * rate * move, parameters, moves, rates)
    return moved, state


class NormsRemedy:
    """The scales and offsets of a built-in network's normalisation layers."""

    name = "norms"
    method = "The scales and offsets of the network's normalisation layers were trained."

    def __init__(self, model: Recogniser, protocol: InferenceSettings, images: LabelledSet) -> None:
        assert model.network
        self._network = model.network
        self.start = norms_of(self._network.module)
        self._predict = _differentiable(model, protocol)
        size = model.framing.height, model.framing.width
        self._build = functools.partial(from_network, protocol=protocol, images=images, size=size)

    def rates(self, steps: int) -> Norms:
        return jax.tree.map(lambda _: _NORMS_RATE, self.start)

    def gradient(self, parameters: Norms, example: TuningExample, key: int) -> Norms:
        return _norms_gradient(parameters, self._predict, example)

    def applied(self, parameters: Norms, grid: Grid) -> Grid:
        models = {n: self._build(n, self.product(parameters)) for n in grid.models}
        return Grid(models, grid.conditions, {self.name: UNCHANGED})

    def product(self, parameters: Norms) -> Network:
        return self._network.with_norms(parameters)


@jax.jit
@jax.grad
def _norms_gradient(norms: Norms, predict: Callable, example: TuningExample) -> Array:
    return example_loss(predict(to_float(example.pixels), norms), example.target)


def _differentiable(model: Recogniser, protocol: InferenceSettings) -> jax.tree_util.Partial:
    """The model as a pytree of its weights, without the rearrangements that speed up inference."""
    if model.network is None:
        frame = jax.ShapeDtypeStruct((1, *model.framing[1:3], 3), np.float32)
        program, outputs = jax.make_jaxpr(model.predict, return_shape=True)(frame)

        def traced(weights: list[Array], images: Array) -> Any:
            results = jax.core.eval_jaxpr(program.jaxpr, weights, images)
            return jax.tree.unflatten(jax.tree.structure(outputs), results)

        return jax.tree_util.Partial(traced, jax.device_put(program.consts))
    graph, state = nnx.split(for_classes(model.network, model.outputs))
    scaling = model.network.info.preprocessing if protocol.normalize else None

    def predict(state: nnx.State, images: Array, norms: Norms | None = None) -> Any:
        return with_norms(nnx.merge(graph, state), norms or {})(normalize(images, scaling))

    return jax.tree_util.Partial(predict, state)


class LookRemedy:
    """A look in front of any model.

    Args:
        model: The model to help.
        protocol: How it is run.
        samples: Examples by which the look's statistics are standardised.
        local: Whether the look has its filter.
        gradients: Whether to use the model's gradients, if it has any.
        seed: Decides the look's hidden layer.
    """

    name = "look"

    def __init__(
        self,
        model: Recogniser,
        protocol: InferenceSettings,
        samples: Sequence[TuningExample],
        local: bool,
        gradients: bool,
        seed: int,
    ) -> None:
        look = Look.identity(jax.random.key(seed), model.framing[1:3], local)
        measured = np.concatenate([example.statistics for example in samples])
        standard = {"centre": measured.mean(axis=0), "scale": measured.std(axis=0) + 0.1}
        self.start = dataclasses.replace(look, weights=look.weights | standard)
        self._share_of_rates = self._freedom = 1.0
        self._model, self.has_gradients, source = model, False, "outputs alone"
        try:
            if gradients:
                self._predict = _differentiable(model, protocol)
                if not model.network:
                    self._check_gradients(samples[:STEP_EXAMPLES])
                self.has_gradients, source = True, "gradients"
        except Exception as error:  # A function that leaves JAX may fail on a tracer in any way.
            source += f", since {error}" * isinstance(error, NotImplementedError)
        self.method = f"The look was fitted from the model's {source}."

    def rates(self, steps: int) -> Look:
        local, freedom = not self.start.pointwise, self._freedom
        rates = dict.fromkeys(self.start.weights, _DECIDER_RATE * freedom * local)
        retouch = _TEXTURES_RATE * freedom, _RETOUCH_RATE * freedom, _RETOUCH_RATE * freedom
        rates |= dict(zip(RETOUCH_WEIGHTS * local, retouch, strict=False))
        bias = float(np.clip((2 - freedom) * _CONTROLS_REACH / steps, *_CONTROLS_RATES))
        rates |= {"bias": bias, "centre": 0, "scale": 0}
        shared = optax.tree.scale(self._share_of_rates, rates)
        return dataclasses.replace(self.start, weights=shared)

    def helps(self, look: Look, samples: Iterable[TuningExample]) -> bool:
        """Whether `look` lowers the model's loss on `samples`, by two standard errors or more."""
        gains = [self._loss(self.start, e, 0) - self._loss(look, e, 0) for e in samples]
        return bool(np.mean(gains) > 2 * np.std(gains) / np.sqrt(len(gains)))

    def refining(self, look: Look) -> Self:
        """This remedy, starting from a `look` that already helps, at gentler rates."""
        remedy = copy.copy(self)
        remedy.start, remedy._share_of_rates = look, _REFINING
        return remedy

    def restrained(self, freedom: float) -> Self:
        """This remedy, with that share of the rates for all but the controls that photos share.

        A few photos determine those controls, but would overfit the decider and the retouching.
        """
        remedy = copy.copy(self)
        remedy._freedom = freedom
        return remedy

    def _loss(self, look: Look, example: TuningExample, shift: Any) -> float:
        shown = _rendered(look, example, shift)
        return float(_example_loss(self._model.predict(shown), example.target))

    def _check_gradients(self, samples: Sequence[TuningExample]) -> None:
        """Refuses a user's model that gives other results in JAX, or gradients of no use."""
        images = to_float(samples[0].pixels)
        both = jax.jit(lambda f, x: f(x))(self._predict, images), self._model.predict(images)
        for ours, own in zip(*map(jax.tree.leaves, both), strict=True):
            if not np.linalg.norm(ours - own) <= _AGREEMENT * np.linalg.norm(own):
                raise NotImplementedError("JAX does not reproduce its results")
        examples = map(self._with_chances, samples)
        slopes = (_look_gradient(self.start, self._predict, e, 0.0) for e in examples)
        found = [slope.weights["bias"] for slope in slopes]
        if not (np.isfinite(found).all() and np.any(found)):
            raise NotImplementedError("its gradients are zero or not finite")

    def gradient(self, parameters: Look, example: TuningExample, key: int) -> Look:
        example = self._with_chances(example)
        if self.has_gradients:
            return _look_gradient(parameters, self._predict, example, _RESTRAINT)
        slopes = self._probe(parameters, example, np.random.default_rng(key))
        return _through_decider(parameters, example.statistics, slopes)

    def _with_chances(self, example: TuningExample) -> TuningExample:
        """The example with the model's answer for its clean photo, if it has one, as the target."""
        if example.clean is None:
            return example
        chances = jax.nn.softmax(self._model.predict(to_float(example.clean))[0])
        return example._replace(target=Chances(chances), clean=None)

    def _probe(self, look: Look, example: TuningExample, rng: np.random.Generator) -> np.ndarray:
        """Estimates the slopes from two opposite random changes of the controls (Spall's SPSA)."""
        moves = main_moves(look.pointwise)
        signs = rng.choice(np.array([-1, 1], np.float32), (1, len(moves)))
        change = signs @ moves
        more, less = (self._loss(look, example, shift) for shift in (change, -change))
        return (more - less) / 2 * signs @ np.linalg.pinv(moves).T

    def applied(self, parameters: Look, grid: Grid) -> Grid:
        return Grid(grid.models, grid.conditions, {self.name: load_operator(parameters)})

    def product(self, parameters: Look) -> Look:
        return parameters


_example_loss = jax.jit(example_loss)


@jax.jit
def _rendered(look: Look, example: TuningExample, shift: Any) -> Float[Array, "1 h w 3"]:
    """The example through the look, with `shift` added to its controls."""
    photo = to_float(repeat_edges(example.pixels, example.mask))
    decision = look.decide_from(example.statistics)
    result = look.render(decision | {"controls": decision["controls"] + shift}, photo)
    return jnp.where(example.mask[..., None], result, to_float(example.pixels))


@jax.jit
@jax.grad
def _look_gradient(look: Look, predict: Callable, example: TuningExample, restraint: Any) -> Array:
    loss = example_loss(predict(_rendered(look, example, 0)), example.target)
    return loss + restraint * _magnitude(look.decide_from(example.statistics)["controls"])


@jax.jit
@jax.grad
def _through_decider(look: Look, measured: Array, slopes: Array) -> Array:
    """The gradient of the look's weights, given the loss's `slopes` in the controls."""
    controls = look.decide_from(measured)["controls"]
    return (slopes * controls).sum() + _RESTRAINT * _magnitude(controls)


def _magnitude(controls: Array) -> Float[Array, ""]:
    """A smooth sum of absolute values."""
    return jnp.sqrt(controls**2 + 1e-3).sum()
