"""ResNet (He et al., 2016) as torchvision builds it, and the Places365 attribute network."""

from collections.abc import Sequence

from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.models.recognition.layers import Features, batch_norm, conv, max_pool

STAGES = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}

RENAMES = (
    (r"^stages\.(\d)", lambda match: f"layer{int(match[1]) + 1}"),
    (r"convs\.(\d)", lambda match: f"conv{int(match[1]) + 1}"),
    (r"norms\.(\d)", lambda match: f"bn{int(match[1]) + 1}"),
    (r"^head", "fc"),
)
"""From the names here to torchvision's."""

SCENE_ATTRIBUTES = {"natural light": 74, "man-made": 88, "open area": 89, "no horizon": 93}
"""The outputs of `SceneAttributes` that CARDIE's semantic baseline uses."""


class ResidualBlock(nnx.Module):
    """A residual block of convolutions, each given as (outputs, size, stride)."""

    def __init__(
        self, inputs: int, layers: Sequence[tuple[int, int, int]], *, rngs: nnx.Rngs
    ) -> None:
        widths, _, strides = zip(*layers, strict=True)
        self.outputs = widths[-1]
        self.convs = nnx.List(
            conv(width, *layer, rngs=rngs)
            for width, layer in zip((inputs, *widths), layers, strict=False)
        )
        self.norms = nnx.List(batch_norm(width, rngs=rngs) for width in widths)
        self.downsample: nnx.List = nnx.List()
        if inputs != self.outputs:
            self.downsample.append(conv(inputs, self.outputs, 1, max(strides), rngs=rngs))
            self.downsample.append(batch_norm(self.outputs, rngs=rngs))

    def __call__(self, x: Features) -> Features:
        y = self.norms[0](self.convs[0](x))
        for convolution, norm in zip(self.convs[1:], self.norms[1:], strict=True):
            y = norm(convolution(nnx.relu(y)))
        for layer in self.downsample:
            x = layer(x)
        return nnx.relu(x + y)


class ResNet(nnx.Module):
    """ResNet-18, -50 or -101: normalised images in, logits out."""

    def __init__(
        self, depth: int, num_classes: int = 1000, *, stem_pool: bool = True, rngs: nnx.Rngs
    ) -> None:
        self.conv1 = conv(3, 64, 7, 2, rngs=rngs)
        self.bn1 = batch_norm(64, rngs=rngs)
        self.stem_pool = stem_pool
        self.stages: nnx.List = nnx.List(nnx.List() for _ in STAGES[depth])
        inputs = 64
        for stage, repeats in enumerate(STAGES[depth]):
            for index in range(repeats):
                width, stride = 64 << stage, 2 if stage and not index else 1
                basic = [(width, 3, stride), (width, 3, 1)]
                bottleneck = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                block = ResidualBlock(inputs, basic if depth < 50 else bottleneck, rngs=rngs)
                self.stages[stage].append(block)
                inputs = block.outputs
        self.head = nnx.Linear(inputs, num_classes, rngs=rngs)

    def early(self, images: Float[Array, "batch h w 3"]) -> Features:
        """All but the last stage, which has small maps and most of the weights."""
        x = nnx.relu(self.bn1(self.conv1(images)))
        if self.stem_pool:
            x = max_pool(x, 3, 2, (1, 1))
        for stage in self.stages[:-1]:
            for block in stage:
                x = block(x)
        return x

    def late(self, x: Features) -> Float[Array, "batch classes"]:
        """The rest of the network."""
        return self.head(self._pooled(x))

    def features(self, images: Float[Array, "batch h w 3"]) -> Float[Array, "batch width"]:
        """The pooled vector that the head reads."""
        return self._pooled(self.early(images))

    def _pooled(self, x: Features) -> Float[Array, "batch width"]:
        for block in self.stages[-1]:
            x = block(x)
        return x.mean((1, 2))

    def __call__(self, images: Float[Array, "batch h w 3"]) -> Float[Array, "batch classes"]:
        return self.late(self.early(images))


class SceneAttributes(ResNet):
    """Places365's `wideresnet18` (Zhou et al., 2018), scoring the 102 SUN attributes."""

    def __init__(self, num_classes: int = 365, *, rngs: nnx.Rngs) -> None:
        super().__init__(18, num_classes, stem_pool=False, rngs=rngs)
        self.attributes = nnx.Linear(512, 102, use_bias=False, rngs=rngs)

    def late(self, x: Features) -> Float[Array, "batch 102"]:
        return self.attributes(self._pooled(x))
