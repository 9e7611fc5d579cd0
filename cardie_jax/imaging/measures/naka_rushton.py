"""Batched least-squares fits of the Naka–Rushton curve (CARDIE's Eq. 4)."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, Shaped

from cardie_jax.errors import require
from cardie_jax.imaging.color import AnyArray, ArrayT, to_float
from cardie_jax.imaging.devices import map_batch


class Quadratic(NamedTuple):
    """A sum of squared residuals r near a point, with J their Jacobian: rᵀr, Jᵀr and JᵀJ."""

    value: Float[Array, ""]
    gradient: Float[Array, "2"]
    curvature: Float[Array, "2 2"]


class GaussNewtonState(NamedTuple):
    """The best point so far, the loss around it, and how cautious the next step is."""

    best: Float[Array, "2"]
    quadratic: Quadratic
    damping: Float[Array, ""]


def solve(quadratic: Quadratic, damping: float | Array) -> Float[Array, "2"]:
    """The step to the minimum of `quadratic`, with its diagonal scaled by 1 + `damping`."""
    (a, b), (_, d) = quadratic.curvature
    a, d = a * (1 + damping) + 1e-12, d * (1 + damping) + 1e-12
    first, second = quadratic.gradient
    return jnp.array([b * second - d * first, b * first - a * second]) / (a * d - b * b)


def damped_gauss_newton(damping: float = 1e-3) -> optax.GradientTransformationExtraArgs:
    """Steps from the best point seen, with more damping after a step that made things worse.

    `update` takes `quadratic=`, the loss around `params`. The result is `state.best`.
    """

    def init(params: Any) -> GaussNewtonState:
        unknown = Quadratic(
            jnp.float32(jnp.inf), jnp.zeros(2, "float32"), jnp.eye(2, dtype="float32")
        )
        return GaussNewtonState(params, unknown, jnp.float32(damping))

    def update(
        updates: Any, state: Any, params: Any = None, **extra: Any
    ) -> tuple[Array, GaussNewtonState]:
        here = extra["quadratic"]._replace(gradient=updates)
        state = jax.tree.map(
            lambda new, old: jnp.where(here.value < state.quadratic.value, new, old),
            GaussNewtonState(params, here, state.damping / 5),
            state._replace(damping=jnp.maximum(state.damping * 10, 0.1)),
        )
        return state.best + solve(state.quadratic, state.damping) - params, state

    return optax.GradientTransformationExtraArgs(init, update)


def minimize(
    approximate: Callable[[Array], Quadratic], start: Float[Array, "2"], steps: int = 30
) -> GaussNewtonState:
    """Takes damped steps until the next one promises next to nothing."""
    optimizer = damped_gauss_newton()

    def step(carry: tuple) -> tuple:
        count, params, state = carry
        local = approximate(params)
        updates, state = optimizer.update(local.gradient, state, params, quadratic=local)
        return count + 1, optax.apply_updates(params, updates), state

    def promising(carry: tuple) -> Array:
        count, params, (best, quadratic, _) = carry
        move = params - best
        worthwhile = -(quadratic.gradient * move).sum() > 1e-5 * quadratic.value
        return (count == 0) | ((count < steps) & worthwhile & (jnp.abs(move).max() > 1e-5))

    return jax.lax.while_loop(promising, step, (0, start, optimizer.init(start)))[2]


REASONS = (
    "",
    "the input is flat or black",
    "the target is flat or black",
    "the target does not rise with the input",
    "the pixels do not determine the curve",
)
_GAMMA_RANGE = (0.01, 50.0)
_MU_RANGE = (1e-6, 1e3)
_FLAT = 1e-5


class Fit(NamedTuple):
    """Eq. 4's parameters for each pair; all NaN where `status` is not 0."""

    gamma: Float[Array, "*batch"]
    mu: Float[Array, "*batch"]
    error: Float[Array, "*batch"]
    """The mean squared error of the curve, on [0, 1]."""
    status: Int[Array, "*batch"]

    @property
    def reason(self) -> Shaped[np.ndarray, "*batch"]:
        """Why each fit is empty, in words; "" for a good one."""
        return np.array(REASONS)[np.asarray(self.status)]


def naka_rushton(
    light: Float[AnyArray, "..."], gamma: Float[AnyArray, "..."], mu: Float[AnyArray, "..."]
) -> Float[Array, "..."]:
    """The Naka–Rushton tone curve (CARDIE's Eq. 4).

        f(L) = L^γ / (L^γ + μ^γ) = sigmoid(γ (ln L − ln μ))

    Args:
        light: Luminances L on [0, 1], of any shape.
        gamma: The steepness γ, of a shape that broadcasts with it.
        mu: The luminance μ that becomes 0.5, likewise.

    Example:
        >>> round(float(naka_rushton(0.6, 1.0, 0.2)), 2)
        0.75
    """
    return jax.nn.sigmoid(gamma * (jnp.log(light) - jnp.log(mu)))


def plausible(gamma: ArrayT, mu: ArrayT) -> ArrayT:
    """Whether the parameters are a tone curve's rather than those of a fit that ran away."""
    steepness = (gamma >= _GAMMA_RANGE[0]) & (gamma <= _GAMMA_RANGE[1])
    return steepness & (mu >= _MU_RANGE[0]) & (mu <= _MU_RANGE[1])


def fit_naka_rushton(
    before: Shaped[AnyArray, "*batch p"], after: Shaped[AnyArray, "*batch p"]
) -> Fit:
    """Fits Eq. 4 to the luminances of the same `p` pixels before and after an operator.

        γ, μ = argmin Σ (naka_rushton(before, γ, μ) − after)²

    Args:
        before: Luminances of shape (..., p), as uint8, uint16, or float in [0, 1].
        after: The same pixels of the targets.

    Returns:
        `gamma`, `mu`, the mean squared `error` and a `status`, each of shape (...).

    Example:
        >>> before = np.linspace(0, 1, 100)
        >>> fit = fit_naka_rushton(before, before**2 / (before**2 + 0.3**2))
        >>> round(float(fit.gamma), 3), round(float(fit.mu), 3)
        (2.0, 0.3)
    """
    require(
        before.shape == after.shape and before.ndim and before.shape[-1],
        f"Luminances must have the same shape (..., pixels), not {before.shape} and {after.shape}.",
    )
    return _fit_all(before, after)


@jax.jit
def _fit_all(before: Array, after: Array) -> Fit:
    *batch, pixels = before.shape
    pairs = (to_float(side).reshape(-1, pixels) for side in (before, after))
    fits = map_batch(_fit, *pairs, together=2**15 // pixels)
    return Fit(*(part.reshape(batch) for part in fits))


def _fit(before: Float[Array, " p"], after: Float[Array, " p"]) -> Fit:
    # The curve is fitted as sigmoid(γ·x + offset), with x centred: nearly a linear problem.
    lit = before > 0
    logs = jnp.log(jnp.where(lit, before, 1))
    centre = logs.sum() / jnp.maximum(lit.sum(), 1)
    x = logs - centre
    stride = len(x) // 256 | 1  # An odd one does not keep to a few columns.
    few = [values[::stride] for values in (x, after, lit)]
    start = _logit_regression(*few)
    if len(few[0]) < len(x):
        start = minimize(functools.partial(_approximate, *few), start).best
    state = minimize(functools.partial(_approximate, x, after, lit), start)
    gamma, mu = state.best[0], jnp.exp(centre - state.best[1] / state.best[0])
    status = _status(before, after, gamma, mu)
    error = state.quadratic.value / len(before)
    gamma, mu, error = jnp.where(status == 0, jnp.array([gamma, mu, error]), jnp.nan)
    return Fit(gamma, mu, error, status)


def _approximate(x: Array, after: Array, lit: Array, params: Float[Array, "2"]) -> Quadratic:
    curve = jnp.where(lit, jax.nn.sigmoid(params[0] * x + params[1]), 0)
    return _quadratic(x, curve * (1 - curve), curve - after)


def _quadratic(x: Array, slope: Array, residual: Array) -> Quadratic:
    """The sum of squared residuals near a point where their Jacobian is slope · (x, 1)."""
    weight, pull = slope * slope, slope * residual
    terms = (residual * residual, pull * x, pull, weight * x * x, weight * x, weight)
    value, gx, g1, hxx, hx1, h11 = (term.sum() for term in terms)
    return Quadratic(value, jnp.array([gx, g1]), jnp.array([[hxx, hx1], [hx1, h11]]))


def _logit_regression(x: Array, after: Array, lit: Array) -> Float[Array, "2"]:
    """A straight line through the targets' logits: exact without noise, and close with it."""
    y = jnp.clip(after, 1e-6, 1 - 1e-6)
    slope = jnp.where(lit, y * (1 - y), 0)
    return solve(_quadratic(x, slope, -slope * jnp.log(y / (1 - y))), damping=1e-6)


def _status(before: Array, after: Array, gamma: Array, mu: Array) -> Int[Array, ""]:
    darkest = jnp.where(before > 0, before, jnp.inf).min()
    faults = [
        before.max() - darkest < _FLAT,
        jnp.ptp(after) < _FLAT,
        gamma < _GAMMA_RANGE[0],
        ~plausible(gamma, mu),
    ]
    return jnp.select(faults, list(range(1, len(REASONS))), 0)
