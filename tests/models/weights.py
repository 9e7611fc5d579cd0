"""Networks whose every weight matters, which is not so of fresh ones."""

import functools

import jax
import numpy as np
from flax import nnx

from cardie_jax.models.pretrained import build_model
from cardie_jax.models.restoration.restorers import build_restorer
from cardie_jax.models.weights.porting import tensor_name


def perturbed(name, precision="float32"):
    """Moves all constants off their initial values: β, γ, biases, curves, running statistics."""
    rng = np.random.default_rng(0)

    def perturb(path, leaf):
        key = jax.tree_util.keystr(path)
        if "kernel" in key and not np.any(leaf):  # Such layers make a network the identity.
            leaf = 0.04 * rng.standard_normal(leaf.shape, "f")
        if "ending" in key:
            leaf = 0.2 * np.asarray(leaf)
        scale = 0.5 if "beta" in key or "gamma" in key else 0 if "kernel" in key else 0.03
        return jax.device_put(np.asarray(leaf) + scale * rng.standard_normal(leaf.shape, "f"))

    model = jax.tree.map_with_path(perturb, build_restorer(name, precision=precision))
    return nnx.view(model, use_running_average=True, raise_if_not_found=False)


@functools.cache
def abstract(name, num_classes=None):
    return nnx.eval_shape(lambda: build_model(name, num_classes, rngs=nnx.Rngs(0)))


def torch_tensors(model, renames=()):
    """Random tensors for `model`, in PyTorch's layouts."""
    rng, tensors = np.random.default_rng(0), {}
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        values = rng.standard_normal(variable.shape, np.float32) * 0.1 + (
            path[-1] in ("var", "scale")
        )
        if path[-1] == "kernel":
            values = np.moveaxis(values, (-1, -2), (0, 1)) * 10 / np.sqrt(values[..., 0].size)
        tensors[tensor_name(path, renames)] = np.ascontiguousarray(values, np.float32)
    return tensors
