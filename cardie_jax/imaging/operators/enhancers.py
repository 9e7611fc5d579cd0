"""The classical enhancers by name, and automatic gamma."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from cardie_jax.errors import require
from cardie_jax.imaging.color import (
    LUMA,
    AnyArray,
    Images,
    Mask,
    from_float,
    look_up,
    to_float,
    white,
)
from cardie_jax.imaging.devices import unfused
from cardie_jax.imaging.operators.clahe import Clahe, clahe
from cardie_jax.imaging.operators.histograms import AutoLevels, Equalize, auto_levels, equalize
from cardie_jax.imaging.operators.patches import Enhancer, Patch, Patches
from cardie_jax.imaging.operators.retinex import Retinex, retinex
from cardie_jax.imaging.operators.tone_mapping import Reinhard, ReinhardDevlin

_MAX_GAMMA = 10


def auto_gamma(images: Images, target: float = 0.5, *, mask: Mask | None = None) -> Images:
    """Raises pixels to the power that takes their mean luminance m to `target`.

    The result is x^γ, with γ = ln `target` / ln m (Babakhani and Zarei, 2015), kept between 1/10
    and 10.

    Args:
        images: sRGB, of shape (..., height, width, 3): uint8, uint16, or float in [0, 1].
        target: The level, between 0 and 1, that m is taken to.
        mask: Of shape (..., height, width). Pixels where it is False are neither counted nor
            changed.

    Returns:
        Images of the same shape and dtype.

    Example:
        >>> auto_gamma(np.uint8([[[16, 16, 16]]]), target=0.4).tolist()
        [[[102, 102, 102]]]
    """
    require(0 < target < 1, f"target={target} is out of range: use a level between 0 and 1.")
    return AutoGamma(target)(images, mask)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AutoGamma(Enhancer):
    """`auto_gamma`. Its decision is γ."""

    target: float = 0.5

    def decide(self, photo: Patches) -> Float[Array, ""]:
        return _gamma(*photo.total(_sum_channels), self.target)

    def render(self, decision: Float[Array, ""], photo: Patches) -> Shaped[AnyArray, "h w 3"]:
        return photo.map(_raise, decision)


def _raise(patch: Patch, gamma: Float[Array, ""]) -> Shaped[Array, "h w 3"]:
    def curve(values: Array) -> Array:
        powers = jnp.exp(gamma * jnp.log(to_float(values).clip(0, 1)))
        return from_float(powers, values.dtype)

    if patch.pixels.dtype != jnp.uint8:
        return curve(patch.pixels)
    # Vector instructions look up 32-bit entries, but not bytes.
    table = unfused(lambda: curve(jnp.arange(256, dtype=jnp.uint8)).astype(jnp.int32))
    return look_up(table, patch.pixels.astype(jnp.int32)).astype(jnp.uint8)


def _sum_channels(patch: Patch) -> tuple[Float[Array, "3"], Float[Array, ""]]:
    """The sum of each channel on [0, 1], and the number of pixels."""
    rows = patch.rows
    if patch.counted is not None:
        rows = jnp.where(patch.counted.repeat(3, axis=1), rows, 0)
    if rows.dtype == jnp.uint8:  # Up to 256 rows add up in 16 bits, twice as fast as in 32.
        blocks = -(-len(rows) // 256)
        rows = jnp.pad(rows, ((0, -len(rows) % blocks), (0, 0)))
        rows = rows.reshape(blocks, -1, rows.shape[1]).sum(1, dtype=jnp.uint16)
    sums = rows.sum(0, dtype=jnp.float32).reshape(-1, 3).sum(0)
    return sums / white(patch.rows.dtype), patch.area


@jax.jit
def _gamma(sums: Float[Array, "3"], count: Float[Array, ""], target: float) -> Float[Array, ""]:
    mean = (sums * np.array(LUMA, np.float32)).sum() / jnp.maximum(count, 1)
    gamma = jnp.log(target) / jnp.log(jnp.clip(mean, 1e-6, 1 - 1e-6))
    return jnp.clip(gamma, 1 / _MAX_GAMMA, _MAX_GAMMA)


NONE = "none"
"""The name that stands for no enhancer."""
ENHANCERS: dict[str, Callable[..., Images]] = {
    "equalize": equalize,
    "retinex": retinex,
    "auto_levels": auto_levels,
    "auto_gamma": auto_gamma,
    "clahe": clahe,
}
"""The array functions that a router chooses from."""
STAGED: dict[str, Enhancer] = {
    "reinhard": Reinhard(),
    "reinhard_devlin": ReinhardDevlin(),
    "equalize": Equalize(),
    "retinex": Retinex(),
    "auto_levels": AutoLevels(),
    "auto_gamma": AutoGamma(),
    "clahe": Clahe(),
}
"""The tone mappers and enhancers with their default settings, each in its two stages."""
