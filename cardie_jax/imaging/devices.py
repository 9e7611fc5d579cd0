"""Where a CPU and an accelerator want the same work arranged differently."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
R = TypeVar("R")


def on_cpu() -> bool:
    """Whether to arrange work for a CPU. Either arrangement is right on any device."""
    return jax.default_backend() == "cpu"


def map_batch(function: Callable[..., Any], *batches: Any, together: int = 1) -> Any:
    """`vmap`, except that a CPU takes only `together` items at a time, which stay in its cache."""
    if not on_cpu():
        return jax.vmap(function)(*batches)
    size = together if together > 1 else None
    return jax.lax.map(lambda items: function(*items), batches, batch_size=size)


def unsplit_jit(function: Callable, **options: Any) -> Any:
    """`jax.jit` for small work that runs while readers keep every core busy.

    A CPU would split each loop among its cores, and spend more on waking them than it gains.
    """
    unsplit = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    return jax.jit(function, compiler_options=unsplit, **options)


def full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Makes float32 products what they are on a CPU. By default a GPU rounds factors to 11 bits."""

    @functools.wraps(function)
    def exact(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return exact
