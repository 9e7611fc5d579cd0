"""Levenberg–Marquardt steps for two parameters, as an optax transformation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float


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
