"""The image-to-image networks, by name."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import jax
from flax import nnx

from cardie_jax.errors import require, require_choice
from cardie_jax.imaging.devices import on_cpu
from cardie_jax.models.restoration.hdrnet import HDRNet, PointwiseGuide
from cardie_jax.models.restoration.nafnet import NAFNet

Restorer: TypeAlias = HDRNet | NAFNet

RESTORERS: dict[str, Callable[..., Restorer]] = {
    "hdrnet": HDRNet,
    "hdrnet_pointwise": partial(HDRNet, PointwiseGuide),
    "hdrnet_small": partial(HDRNet, thumbnail=64, cells=8, width=32),
    "hdrnet_tiny": partial(HDRNet, thumbnail=16, cells=4, width=32),
    "nafnet32": NAFNet,
    "nafnet64": partial(NAFNet, 64),
    "nafnet_small": partial(NAFNet, 16, (1, 1), 1, (1, 1)),
    "nafnet_tiny": partial(NAFNet, 16, (), 1, ()),
}
TRAINING_PRECISIONS = "auto", "float32", "bfloat16"


def check_restorer(name: str, precision: str) -> None:
    """Refuses an unknown network or precision."""
    require(
        name in RESTORERS, f"network={name!r} is no HDRNet or NAFNet: use {', '.join(RESTORERS)}."
    )
    require_choice("precision", precision, TRAINING_PRECISIONS)


def build_restorer(name: str, seed: int = 0, precision: str = "float32") -> Restorer:
    """An untrained network.

    `precision="auto"` is bfloat16 on an accelerator and float32 on the CPU. It applies to NAFNet
    alone: HDRNet's time goes into the slice, which needs float32.
    """
    check_restorer(name, precision)
    # XLA's own generator compiles several times faster than the default one.
    return _build(name, resolve_precision(precision), jax.random.key(seed, impl="unsafe_rbg"))


def resolve_precision(precision: str) -> str:
    """The dtype that a `precision` setting means on this device."""
    require_choice("precision", precision, TRAINING_PRECISIONS)
    fastest = "float32" if on_cpu() else "bfloat16"
    return fastest if precision == "auto" else precision


@partial(jax.jit, static_argnums=(0, 1))
def _build(name: str, precision: str, key: jax.Array) -> Restorer:
    options = {"dtype": precision} if name.startswith("nafnet") else {}
    return RESTORERS[name](**options, rngs=nnx.Rngs(key))
