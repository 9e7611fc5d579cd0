"""Networks whose every weight matters, which is not so of fresh ones."""

import jax
import numpy as np
from flax import nnx

from cardie_jax.models.restorers import build_restorer


def perturbed(name, precision="float32"):
    """Moves all constants off their initial values: β, γ, biases, curves, running statistics."""
    rng = np.random.default_rng(0)

    def perturb(path, leaf):
        key = jax.tree_util.keystr(path)
        if "predict" in key or "ending" in key:
            leaf = 0.2 * np.asarray(leaf)
        scale = 0.5 if "beta" in key or "gamma" in key else 0 if "kernel" in key else 0.03
        return jax.device_put(np.asarray(leaf) + scale * rng.standard_normal(leaf.shape, "f"))

    model = jax.tree.map_with_path(perturb, build_restorer(name, precision=precision))
    return nnx.view(model, use_running_average=True, raise_if_not_found=False)
