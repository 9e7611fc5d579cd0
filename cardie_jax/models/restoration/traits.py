"""The protocol by which a network declares its optional traits to training and tiling.

Any NNX module from (batch, h, w, 3) to the same shape is a network. All else is optional:

- The attributes of `Traits`.
- `decide(images, mask=None)` and `render(decision, images)`, if it adapts to each photo. Calling
  the network must equal the two in turn.
- `pointwise = True`, if `render` is one colour mapping, which can be exported as a .cube file.
- `shrink(photo)`, a small NumPy image from which `decide` reaches the photo's decision.
- `restore_tiles(photo, result, decision=, tile=, margin=)`, its own way to run on a large photo.
- `load_makers_tensors(tensors, context)`, if `init` may name its makers' weight files.
- A `dtype` argument of its constructor, which receives the setting `precision`.
"""

from typing import Any, NamedTuple

from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.errors import require


class Traits(NamedTuple):
    """The attributes that a network may have, with their defaults."""

    reach: int | None = None
    """How many pixels to each side an output depends on, apart from the `decision`; None if that
    is unbounded or if position matters."""
    multiple: int = 1
    """The number that height and width must be multiples of. Photos are padded to it."""
    needs_pairs: bool = False
    """Whether it is useless for removing synthetic noise from clean photos."""
    learns_from_spread: bool = False
    """Whether it should train on pixels spread over the photo, rather than on plain crops."""
    decides_from_sample: bool = False
    """Whether `decide` ignores where pixels lie, so that any even sample of a photo will do."""


def traits_of(network: Any) -> Traits:
    """The traits of a network or of its class."""
    return Traits(
        **{name: getattr(network, name) for name in Traits._fields if hasattr(network, name)}
    )


def apply_network(
    model: Any, images: Float[Array, "b h w 3"], decision: Any = None
) -> Float[Array, "b h w 3"]:
    """The network's output, under a `decision` made from the whole photos if there is one."""
    outputs = model(images) if decision is None else model.render(decision, images)
    require(
        (shape := getattr(outputs, "shape", type(outputs).__name__)) == images.shape,
        f"The network turns images of shape {images.shape} into {shape}: it must keep the shape. "
        "If it needs sides that are multiples of a number, give it the attribute `multiple`.",
    )
    return outputs


def in_mode(model: nnx.Module, *, training: bool) -> nnx.Module:
    """A view of the model whose batch norms and dropout are set for training or for inference."""
    modes = {"use_running_average": not training, "deterministic": not training}
    return nnx.view(model, **modes, raise_if_not_found=False)
