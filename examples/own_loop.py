"""The audit's sampling weights inside a training loop of your own.

    python examples/own_loop.py low/ high/

It learns a colour curve of six numbers, drawing rare clusters more often.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import cardie_jax as cardie

OPTIMIZER = optax.adam(0.03)


def loss(curve: jax.Array, before: jax.Array, after: jax.Array) -> jax.Array:
    """The error of a gain and a gamma for each channel."""
    gain, gamma = jnp.exp(curve)
    return jnp.square(gain * (before + 1e-3) ** gamma - after).mean()


@jax.jit
def step(curve: jax.Array, state: optax.OptState, batch: np.ndarray) -> tuple:
    """One step of Adam."""
    error, gradient = jax.value_and_grad(loss)(curve, batch[:, 0], batch[:, 1])
    updates, state = OPTIMIZER.update(gradient, state)
    return optax.apply_updates(curve, updates), state, error


def pixels(path: Path) -> np.ndarray:
    """The same 1,000 pixels of any image of this size, on [0, 1]."""
    image = cardie.read_image(path).reshape(-1, 3)
    white = 1 if image.dtype.kind == "f" else np.iinfo(image.dtype).max
    return image[np.linspace(0, len(image) - 1, 1000, dtype=int)] / white


def main(inputs: Path, targets: Path) -> None:
    """Audits the pairs, then trains on batches drawn by their weights."""
    result = cardie.audit(inputs, targets=targets)
    paths = result.images[["image", "target"]].to_numpy()
    pairs = np.array(
        [(pixels(inputs / image), pixels(targets / target)) for image, target in paths]
    )

    rng, curve = np.random.default_rng(0), jnp.zeros((2, 3))
    state = OPTIMIZER.init(curve)
    for number in range(201):
        rows = rng.choice(len(pairs), size=16, p=result.weights)
        curve, state, error = step(curve, state, pairs[rows])
        if number % 50 == 0:
            print(f"step {number}: {-10 * np.log10(error):.1f} dB")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
