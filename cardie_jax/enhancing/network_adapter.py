"""A trained network as an `Operator`. It stands apart because it imports Flax."""

import threading
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from cardie_jax.enhancing.adapters import Batch, Image, Operator, render_patch
from cardie_jax.imaging.color import Images, to_float
from cardie_jax.imaging.operators.patches import Decision, HostPatches
from cardie_jax.imaging.picture import PictureMask
from cardie_jax.models.restoration.tiling import SAMPLED_PIXELS, decide_photo, restore
from cardie_jax.models.restoration.traits import apply_network, in_mode, traits_of


class NetworkOperator(Operator):
    """Runs a network as `restore` does. A network without `decide` has the decision None."""

    def __init__(self, name: str, fingerprint: str, model: Any) -> None:
        super().__init__(name, fingerprint)
        self._model: Any = in_mode(model, training=False)
        self._turn = threading.Lock()
        self.pointwise = traits_of(model).reach == 0 or getattr(model, "pointwise", False)
        self.adaptive, self.graph = hasattr(model, "decide"), self._whole

    def decide(self, image: Image, *, mask: PictureMask = None) -> Decision:
        return jax.device_get(decide_photo(self._model, image, mask))

    def render(
        self, decision: Decision, image: Image, *, mask: PictureMask = None, **_: Any
    ) -> Image:
        if self.pointwise and self.adaptive:
            return HostPatches(image, mask, None).map(render_patch, self._model, decision)
        with self._turn:  # A network fills the device by itself, and each photo costs memory.
            return restore(self._model, image, mask=mask, decision=decision)

    def _whole(self, images: Images) -> Batch:
        """The result of `restore` without tiles, for sizes that may be symbolic."""
        model, values = self._model, to_float(images)
        if hasattr(model, "restore_tiles"):
            return model(values)
        mask = _sampled(values) if traits_of(model).decides_from_sample else None
        decision = model.decide(values, mask) if self.adaptive else None
        multiple, (_, height, width, _) = traits_of(model).multiple, values.shape
        # Written so, JAX can tell that a padded side is a multiple even if it is symbolic.
        ends = [(0, -(-side // multiple) * multiple - side) for side in (height, width)]
        padded = jnp.pad(values, [(0, 0), *ends, (0, 0)], "edge") if multiple > 1 else values
        return apply_network(model, padded, decision)[:, :height, :width]


def _sampled(images: Batch) -> Bool[Array, "batch h w"]:
    """The pixels from which `decide_photo` decides, as a mask, whose shape ignores the stride."""
    _, height, width, _ = images.shape
    step = jnp.ceil(jnp.sqrt(jnp.asarray(height * width) / SAMPLED_PIXELS)).astype(jnp.int32)
    rows, columns = (jnp.arange(side) % step == 0 for side in (height, width))
    return jnp.broadcast_to(rows[:, None] & columns, images.shape[:-1])
