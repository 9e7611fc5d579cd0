"""Builds image-to-image networks: the built-in ones by name, and the user's own."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from flax import nnx

from cardie_jax.errors import require, require_choice
from cardie_jax.harness.signatures import signature
from cardie_jax.harness.user_code import import_named, names_code
from cardie_jax.imaging.devices import on_cpu
from cardie_jax.models.restoration.curves import Curves, DenoisingCurves
from cardie_jax.models.restoration.hdrnet import HDRNet, PointwiseGuide
from cardie_jax.models.restoration.nafnet import NAFNet

_DEBLURRING = (1, 1, 1, 28), 1, (1, 1, 1, 1)
RESTORERS: dict[str, Callable[..., nnx.Module]] = {
    "curves": Curves,
    "curves_denoise": DenoisingCurves,
    "hdrnet": partial(HDRNet, standardised=True),
    "hdrnet_pointwise": partial(HDRNet, PointwiseGuide, standardised=True),
    "hdrnet_small": partial(HDRNet, thumbnail=64, cells=8, width=32),
    "hdrnet_tiny": partial(HDRNet, thumbnail=16, cells=4, width=32),
    "nafnet32": NAFNet,
    "nafnet64": partial(NAFNet, 64),
    "nafnet32_deblur": partial(NAFNet, 32, *_DEBLURRING),
    "nafnet64_deblur": partial(NAFNet, 64, *_DEBLURRING),
    "nafnet_small": partial(NAFNet, 16, (1, 1), 1, (1, 1)),
    "nafnet_tiny": partial(NAFNet, 16, (), 1, ()),
}
TRAINING_PRECISIONS = "auto", "float32", "bfloat16"


def is_built_in_network(network: Any) -> bool:
    """Whether `network` is the name of one of `RESTORERS`."""
    return isinstance(network, str) and network in RESTORERS


def network_name(network: Any) -> str:
    """The built-in name, or the name of the user's class or function."""
    if isinstance(network, str):
        return network.rpartition(":")[2]
    return getattr(getattr(network, "func", network), "__name__", type(network).__name__)


def build_restorer(
    network: Any, seed: int = 0, precision: str = "float32", *, original: bool = False
) -> Any:
    """An untrained network.

    Args:
        network: A built-in name; a class or function that takes `rngs`, or its address as
            `file.py:Name` or `package.module:Name`; or a module, which is copied as it is.
        seed: Decides the initial weights.
        precision: Goes to a constructor that takes a `dtype`. "auto" is bfloat16 on an accelerator.
        original: Whether a built-in network should be as in checkpoints of version 1.
    """
    dtype = resolve_precision(precision)
    if is_built_in_network(network):
        # XLA's own generator compiles several times faster than the default one.
        return _build(network, dtype, original, jax.random.key(seed, impl="unsafe_rbg"))
    if isinstance(network, str):
        require(
            names_code(network),
            f"network={network!r} is unknown: use one of {', '.join(RESTORERS)}, or your own as "
            "file.py:Name.",
        )
        network = import_named(network, "network")
    if isinstance(network, nnx.Module):
        return nnx.clone(network)
    advice = "give an NNX module, or a class or function that makes one from the argument `rngs`."
    require(callable(network) and _takes_rngs(network), f"network is {network!r}: {advice}")
    model = _construct(network, nnx.Rngs(seed), dtype=dtype)
    require(isinstance(model, nnx.Module), f"network made a {type(model).__name__}: {advice}")
    return model


def resolve_precision(precision: str) -> str:
    """The dtype that a `precision` setting means on this device."""
    require_choice("precision", precision, TRAINING_PRECISIONS)
    fastest = "float32" if on_cpu() else "bfloat16"
    return fastest if precision == "auto" else precision


@jax.jit(static_argnums=(0, 1, 2))
def _build(name: str, dtype: str, original: bool, key: jax.Array) -> nnx.Module:
    return _construct(RESTORERS[name], nnx.Rngs(key), dtype=dtype, original=original)


def _construct(factory: Callable[..., Any], rngs: nnx.Rngs, **offered: Any) -> Any:
    """Calls `factory` with the `offered` arguments that it takes."""
    taken = _signature(factory).parameters
    return factory(**{name: offered[name] for name in offered if name in taken}, rngs=rngs)


def _takes_rngs(factory: Callable[..., Any]) -> bool:
    try:
        _signature(factory).bind(rngs=None)
    except TypeError:
        return False
    return True


def _signature(factory: Callable[..., Any]) -> inspect.Signature:
    """Flax's metaclass hides a module's own signature, so a class is asked for its `__init__`."""
    if isinstance(factory, partial):
        inner = partial(_initializer(factory.func), *factory.args, **factory.keywords)
        return signature(inner)
    return signature(_initializer(factory))


def _initializer(factory: Any) -> Callable[..., Any]:
    return partial(factory.__init__, None) if inspect.isclass(factory) else factory
