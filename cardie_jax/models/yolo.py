"""The YOLOv5 (release 6 onwards) and YOLOv8 detectors: images in [0, 1] in, candidate boxes out."""

import functools

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.errors import require
from cardie_jax.models.layers import Features, concat
from cardie_jax.models.yolo_blocks import (
    C3,
    SPPF,
    STRIDES,
    AnchorFreeHead,
    AnchorHead,
    C2f,
    Candidates,
    unit,
)

SCALES = {
    (5, "n"): ((16, 32, 64, 128, 256), (1, 2, 3, 1)),
    (5, "m"): ((48, 96, 192, 384, 768), (2, 4, 6, 2)),
    (8, "n"): ((16, 32, 64, 128, 256), (1, 2, 2, 1)),
    (8, "m"): ((48, 96, 192, 384, 576), (2, 4, 4, 2)),
}
"""By version and size: the backbone's widths, and the bottlenecks in each of its stages."""

_POSITIONS = {
    5: {"lateral": (10, 14), "top_down": (13, 17), "down": (18, 21), "bottom_up": (20, 23)},
    8: {"top_down": (12, 15), "down": (16, 19), "bottom_up": (18, 21)},
}


def renames(version: int) -> list[tuple[str, str]]:
    """From the names here to Ultralytics', which number the layers."""
    positions = _POSITIONS[version]
    neck = [
        (rf"^{name}\.{index}", f"model.{position}")
        for name, pair in positions.items()
        for index, position in enumerate(pair)
    ]
    head = f"model.{positions['bottom_up'][-1] + 1}"
    return [*neck, (r"^backbone", "model"), (r"^head", head), (r"\.layers", "")]


class YOLO(nnx.Module):
    """A backbone, a neck that passes features down and up three scales, and a head."""

    def __init__(
        self, version: int, size: str, num_classes: int = 80, *, anchors: bool, rngs: nnx.Rngs
    ) -> None:
        widths, repeats = SCALES[version, size]
        stage = functools.partial(C3 if version == 5 else C2f, rngs=rngs)
        self.backbone: nnx.List = nnx.List(
            [unit(3, widths[0], 6 if version == 5 else 3, 2, rngs=rngs)]
        )
        for inputs, outputs, count in zip(widths, widths[1:], repeats, strict=False):
            self.backbone.append(unit(inputs, outputs, 3, 2, rngs=rngs))
            self.backbone.append(stage(outputs, outputs, count, True))
        self.backbone.append(SPPF(widths[-1], rngs=rngs))

        fine, middle, coarse = widths[2:]
        neck = functools.partial(stage, repeats=repeats[0], residual=False)
        # YOLOv5 narrows each coarser map before passing it on; YOLOv8 passes it whole.
        top, centre = (middle, fine) if version == 5 else (coarse, middle)
        narrowing = [(coarse, top), (middle, centre)] if version == 5 else []
        self.lateral = nnx.List(unit(*pair, rngs=rngs) for pair in narrowing)
        self.top_down = nnx.List([neck(top + middle, middle), neck(centre + fine, fine)])
        self.down = nnx.List(unit(width, width, 3, 2, rngs=rngs) for width in (fine, middle))
        self.bottom_up = nnx.List([neck(fine + centre, middle), neck(middle + top, coarse)])
        self.head = (AnchorHead if anchors else AnchorFreeHead)(widths[2:], num_classes, rngs=rngs)

    def __call__(self, images: Float[Array, "batch h w 3"]) -> Candidates:
        require(
            images.shape[1] % STRIDES[-1] == images.shape[2] % STRIDES[-1] == 0,
            f"YOLO cannot take images of {images.shape[1:3]}: pad each side to a multiple of 32.",
        )
        maps = [images]
        for layer in self.backbone:
            maps.append(layer(maps[-1]))
        levels = self._neck(fine=maps[5], middle=maps[7], coarse=maps[10])
        boxes, scores = zip(*(self.head(x, level) for level, x in enumerate(levels)), strict=True)
        return jnp.concatenate(boxes, axis=1), jnp.concatenate(scores, axis=1)

    def _neck(self, fine: Features, middle: Features, coarse: Features) -> list[Features]:
        x, passed = coarse, []
        for step, finer in enumerate((middle, fine)):
            passed.append(self.lateral[step](x) if self.lateral else x)
            x = self.top_down[step](concat(passed[-1].repeat(2, 1).repeat(2, 2), finer))
        levels = [x]
        for down, stage in zip(self.down, self.bottom_up, strict=True):
            levels.append(stage(concat(down(levels[-1]), passed.pop())))
        return levels
