"""GoogLeNet (Szegedy et al., 2015) as torchvision builds it, without the auxiliary heads."""

import functools

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.models.recognition.layers import ConvUnit, Features, concat, max_pool
from cardie_jax.models.zoo import IMAGENET

WIDTHS = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
POOL_BEFORE = {"3a": 3, "4a": 3, "5a": 2}

RENAMES = (
    (r"^blocks\.", "inception"),
    (r"\.layers", ""),
    ("branch4", "branch4.1"),
    ("^head", "fc"),
)
"""From the names here to torchvision's."""

_unit = functools.partial(ConvUnit, activation=nnx.relu)


class Inception(nnx.Module):
    """Four branches side by side. The paper's 5×5 is 3×3 in the released weights."""

    def __init__(self, inputs: int, widths: tuple[int, ...], *, rngs: nnx.Rngs) -> None:
        unit = functools.partial(_unit, rngs=rngs)
        self.branch1 = unit(inputs, widths[0])
        self.branch2 = nnx.Sequential(unit(inputs, widths[1]), unit(widths[1], widths[2], 3))
        self.branch3 = nnx.Sequential(unit(inputs, widths[3]), unit(widths[3], widths[4], 3))
        self.branch4 = unit(inputs, widths[5])
        self.outputs = widths[0] + widths[2] + widths[4] + widths[5]

    def __call__(self, x: Features) -> Features:
        pooled = max_pool(x, 3, 1, (1, 1))
        return concat(self.branch1(x), self.branch2(x), self.branch3(x), self.branch4(pooled))


class GoogLeNet(nnx.Module):
    """Images with ImageNet's normalisation in, logits out."""

    def __init__(self, num_classes: int = 1000, *, rngs: nnx.Rngs) -> None:
        self.conv1 = _unit(3, 64, 7, 2, rngs=rngs)
        self.conv2 = _unit(64, 64, rngs=rngs)
        self.conv3 = _unit(64, 192, 3, rngs=rngs)
        self.blocks: nnx.Dict = nnx.Dict()
        inputs = 192
        for name, widths in WIDTHS.items():
            self.blocks[name] = Inception(inputs, widths, rngs=rngs)
            inputs = self.blocks[name].outputs
        self.head = nnx.Linear(inputs, num_classes, rngs=rngs)

    def __call__(self, images: Float[Array, "batch h w 3"]) -> Float[Array, "batch classes"]:
        # The weights were trained on [−1, 1]: this is torchvision's `transform_input`.
        x = 2 * (images * jnp.array(IMAGENET.std) + jnp.array(IMAGENET.mean)) - 1
        x = self.conv3(self.conv2(_halve(self.conv1(x), 3)))
        for name in WIDTHS:
            x = self.blocks[name](_halve(x, POOL_BEFORE[name]) if name in POOL_BEFORE else x)
        return self.head(x.mean((1, 2)))


def _halve(x: Features, size: int) -> Features:
    """Pooling in PyTorch's ceiling mode."""
    return max_pool(x, size, 2, (0, 1))
