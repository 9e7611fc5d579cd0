"""Arranges array work for a CPU or an accelerator, and maps functions over batches of images."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from cardie_jax.errors import require
from cardie_jax.imaging.color import AnyArray, Images, Mask, check_images

_exporting = contextvars.ContextVar("exporting", default=False)


def on_cpu() -> bool:
    """Whether to arrange work for a CPU. Either arrangement is right on any device."""
    return jax.default_backend() == "cpu" and not _exporting.get()


@contextlib.contextmanager
def arranged_for_export() -> Iterator[None]:
    """Makes `on_cpu` false, since an accelerator's whole-batch operations suit other runtimes."""
    token = _exporting.set(True)
    try:
        yield
    finally:
        _exporting.reset(token)


def map_batch(function: Callable[..., Any], *batches: Any, together: int = 1) -> Any:
    """`vmap`, except that a CPU takes only `together` items at a time, which stay in its cache."""
    if not on_cpu():
        return jax.vmap(function)(*batches)
    size = together if together > 1 else None
    return jax.lax.map(lambda items: function(*items), batches, batch_size=size)


def unsplit_jit(function: Callable, **options: Any) -> Any:
    """`jax.jit` for small work that our own threads already spread over the cores.

    XLA would split each loop among the cores again, and spend more on waking them than it gains.
    """
    unsplit = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    return jax.jit(function, compiler_options=unsplit, **options)


def unfused[R](compute: Callable[[], R]) -> R:
    """`compute()`, stored before it is used. For a table or an axis that many pixels look up.

    XLA would otherwise compute it again for each pixel. On a CPU it fuses across an optimisation
    barrier, but not across a conditional. The work must happen inside `compute`.
    """
    return jax.lax.cond(jax.lax.optimization_barrier(True), compute, compute)


def full_precision[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Runs matrix products in true float32. By default a GPU rounds their factors to 11 bits."""

    @functools.wraps(function)
    def exact(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return exact


def per_image(
    function: Callable[..., Array],
    images: Images,
    mask: Mask | None,
    *args: Any,
    **static: Hashable,
) -> Shaped[Array, "*batch h w 3"]:
    """Applies `function(image, mask, *args, **static)` to each image, and leaves padding as it is.

    New values of `args` reuse the compiled code; new values of `static` do not.
    """
    return per_batch(_map_images, images, mask, *args, each=function, **static)


def per_batch(
    function: Callable[..., Array],
    images: Images,
    mask: Mask | None,
    *args: Any,
    **static: Hashable,
) -> Shaped[Array, "*batch h w 3"]:
    """As `per_image`, for a `function` of images and masks that have exactly one batch axis."""
    check_mask(images, mask)
    return _per_batch(function, tuple(static.items()), images, mask, args)


def check_mask(images: Images, mask: Mask | None) -> None:
    """Refuses images that are not channels-last RGB, and a mask that does not fit them."""
    check_images(images)
    if mask is not None:
        sizes = zip(mask.shape[::-1], images.shape[-2::-1], strict=False)
        require(
            2 <= mask.ndim < images.ndim and all(size in (1, full) for size, full in sizes),
            f"A mask of shape {mask.shape} does not fit these images: use {images.shape[:-1]}.",
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _per_batch(
    function: Callable[..., Array], static: tuple, images: Array, mask: Array | None, args: tuple
) -> Array:
    flat = images.reshape(-1, *images.shape[-3:])
    if mask is not None:
        mask = jnp.broadcast_to(mask.astype(bool), images.shape[:-1]).reshape(flat.shape[:-1])
    results = function(flat, mask, *args, **dict(static))
    if mask is not None:
        results = jnp.where(mask[..., None], results, flat)
    return results.reshape(images.shape)


def _map_images(
    images: Array, masks: Array | None, *args: Any, each: Callable[..., Array], **static: Hashable
) -> Array:
    return map_batch(lambda image, mask: each(image, mask, *args, **static), images, masks)


def extent(image: AnyArray, mask: AnyArray | None, axis: int) -> tuple[Any, Any]:
    """The start and length, along `axis`, of the smallest rectangle that holds the mask."""
    if mask is None:
        return 0, image.shape[axis]
    inside: Any = mask.any(1 - axis)
    start = inside.argmax()
    return start, len(inside) - inside[::-1].argmax() - start


def repeat_edges(images: AnyArray, masks: AnyArray | None) -> Shaped[AnyArray, "batch h w 3"]:
    """Fills the bars around each picture with its edge, so that a filter does not see them."""

    def fill(image: AnyArray, mask: AnyArray) -> AnyArray:
        for axis in 0, 1:
            start, length = extent(image, mask, axis)
            lines = jnp.arange(image.shape[axis]).clip(start, start + length - 1)
            image = image.take(lines, axis, mode="clip")
        return image

    return images if masks is None else unfused(lambda: jax.vmap(fill)(images, masks))
