"""A network as a pure function from pixels to scores, arranged for speed."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.errors import require, require_choice
from cardie_jax.imaging.color import Images, check_images, to_float
from cardie_jax.imaging.devices import full_precision, on_cpu
from cardie_jax.models.recognition.winograd import use_winograd
from cardie_jax.models.zoo import INFERENCE_PRECISIONS, Preprocessing

_CPU_PIXELS = 2 * 224 * 224
"""A CPU takes this many at a time: more spill out of its cache, and fewer reread the weights."""


def normalize(images: Images, preprocessing: Preprocessing | None) -> Float[Array, "*batch h w 3"]:
    """Pixels as a network was trained to take them, or in [0, 1] without `preprocessing`."""
    check_images(images)
    if preprocessing is None:
        return to_float(images)
    return (to_float(images) - jnp.array(preprocessing.mean)) / jnp.array(preprocessing.std)


def predictor(
    model: nnx.Module,
    preprocessing: Preprocessing | None,
    *,
    batch_statistics: bool = False,
    precision: str = "float32",
) -> jax.tree_util.Partial:
    """A compiled function from a batch of resized images to the model's outputs.

    It is a pytree of the weights. Pass it to a jitted function as an argument: captured in a
    closure, they would be compiled in as constants.

    Args:
        model: It is not changed, now or by the function.
        preprocessing: Gives the normalisation. With None the network sees pixels in [0, 1].
        batch_statistics: Normalise by each batch's own statistics, as Sanderson and Hasan's code
            does. An image's scores then depend on the rest of its batch, so do not pad batches.
        precision: What the layers compute in. On a GPU, tensorfloat32 and bfloat16 trade a little
            accuracy for speed.
    """
    require_choice("precision", precision, INFERENCE_PRECISIONS)
    model = nnx.clone(model)
    model.set_attributes(use_running_average=not batch_statistics, raise_if_not_found=False)
    dtype = jnp.bfloat16 if precision == "bfloat16" else jnp.float32
    model.set_attributes(dtype=dtype)
    chunked = on_cpu() and not batch_statistics
    if chunked and dtype == jnp.float32:
        use_winograd(model)
    graph, state = nnx.split(model)
    function: Callable = functools.partial(_predict, graph, preprocessing, chunked)
    if precision == "float32":
        function = full_precision(function)
    return jax.tree_util.Partial(jax.jit(function), state)


def _predict(
    graph: nnx.GraphDef,
    preprocessing: Preprocessing | None,
    chunked: bool,
    state: nnx.State,
    images: Images,
) -> Any:
    def run(method: str, inputs: Any, prepare: Callable = lambda x: x) -> Any:
        def forward(inputs: Any) -> Any:
            return getattr(nnx.merge(graph, state, copy=True), method)(prepare(inputs))

        return _in_chunks(forward, inputs) if chunked else forward(inputs)

    require(
        images.ndim == 4 and images.size,
        f"A model takes (batch, height, width, 3), not {images.shape}.",
    )
    prepare = functools.partial(normalize, preprocessing=preprocessing)
    if hasattr(nnx.merge(graph, state), "late"):  # Its small maps go in far larger chunks.
        outputs = run("late", run("early", images, prepare))
    else:
        outputs = run("__call__", images, prepare)
    return jax.tree.map(lambda output: output.astype(jnp.float32), outputs)


def _in_chunks(forward: Callable[[Images], Any], images: Images) -> Any:
    count, height, width, channels = images.shape
    size = min(count, max(1, _CPU_PIXELS // (height * width)))
    padded = jnp.pad(images, ((0, -count % size), (0, 0), (0, 0), (0, 0)))
    outputs = jax.lax.map(forward, padded.reshape(-1, size, height, width, channels))
    return jax.tree.map(lambda output: jax.lax.collapse(output, 0, 2)[:count], outputs)
