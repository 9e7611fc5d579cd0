"""Does resampling help a network and a loss of your own?

python examples/own_network.py low/ high/
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

import cardie_jax as cardie


class Brightener(nnx.Module):
    """Two convolutions predict a gain for each pixel, given the photo's mean level."""

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.look = nnx.Conv(6, 8, (3, 3), rngs=rngs)
        self.gain = nnx.Conv(8, 3, (1, 1), kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:  # (batch, h, w, 3) on [0, 1]
        logs = jnp.log(images + 0.01)
        level = jnp.broadcast_to(logs.mean((1, 2), keepdims=True), logs.shape)
        features = nnx.gelu(self.look(jnp.concatenate([logs, level], -1) / 3))
        return images * jnp.exp(self.gain(features))


def huber(outputs: jax.Array, targets: jax.Array) -> jax.Array:
    """A smooth absolute error, with one value for each image."""
    return jnp.sqrt(jnp.square(outputs - targets) + 0.01).mean((1, 2, 3))


def main(inputs: str, targets: str, **settings: Any) -> None:
    """Audits the pairs, then compares resampling with none in every fold."""
    audit = cardie.audit(inputs, targets=targets)
    print(audit.images["cluster"].value_counts().to_string())

    quick = {"steps": 400, "crop": 32, "learning_rate": 0.02, "seeds": 1, "max_side": 128}
    quick |= settings
    study = cardie.study(
        inputs, targets=targets, network=Brightener, loss=huber, arms="none,cardie", **quick
    )
    table = study.changes.query("part == 'test' and subset in ('all', 'minority')")
    columns = ["subset", "arm", "images", "baseline_psnr", "change", "low", "high"]
    print(table[columns].round(2).to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
