"""The YOLOv5 (release 6 onwards) and YOLOv8 detectors: images in [0, 1] in, candidate boxes out."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from cardie_jax.errors import require
from cardie_jax.models.recognition.layers import ConvUnit, Features, concat, max_pool

type Candidates = tuple[Float[Array, "batch n 4"], Float[Array, "batch n classes"]]
"""Boxes as (left, top, right, bottom) in input pixels, and each one's score for each class."""

STRIDES = (8, 16, 32)
ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
DISTANCE_BINS = 16

unit = functools.partial(ConvUnit, activation=nnx.silu)


class Bottleneck(nnx.Module):
    """Two convolutions, the first of the given size."""

    def __init__(self, width: int, size: int, residual: bool, *, rngs: nnx.Rngs) -> None:
        self.cv1 = unit(width, width, size, rngs=rngs)
        self.cv2 = unit(width, width, 3, rngs=rngs)
        self.residual = residual

    def __call__(self, x: Features) -> Features:
        y = self.cv2(self.cv1(x))
        return x + y if self.residual else y


class C3(nnx.Module):
    """YOLOv5's stage: half of the channels go through bottlenecks, and half go around."""

    def __init__(
        self, inputs: int, outputs: int, repeats: int, residual: bool, *, rngs: nnx.Rngs
    ) -> None:
        half = outputs // 2
        self.cv1 = unit(inputs, half, rngs=rngs)
        self.cv2 = unit(inputs, half, rngs=rngs)
        self.cv3 = unit(outputs, outputs, rngs=rngs)
        self.m = nnx.Sequential(*(Bottleneck(half, 1, residual, rngs=rngs) for _ in range(repeats)))

    def __call__(self, x: Features) -> Features:
        return self.cv3(concat(self.m(self.cv1(x)), self.cv2(x)))


class C2f(nnx.Module):
    """YOLOv8's stage, which also keeps the output of every bottleneck."""

    def __init__(
        self, inputs: int, outputs: int, repeats: int, residual: bool, *, rngs: nnx.Rngs
    ) -> None:
        half = outputs // 2
        self.cv1 = unit(inputs, outputs, rngs=rngs)
        self.cv2 = unit((2 + repeats) * half, outputs, rngs=rngs)
        self.m = nnx.List(Bottleneck(half, 3, residual, rngs=rngs) for _ in range(repeats))

    def __call__(self, x: Features) -> Features:
        parts = jnp.split(self.cv1(x), 2, axis=-1)
        for bottleneck in self.m:
            parts.append(bottleneck(parts[-1]))
        return self.cv2(concat(*parts))


class SPPF(nnx.Module):
    """Spatial pyramid pooling, as three 5×5 pools in a row."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.cv1 = unit(width, width // 2, rngs=rngs)
        self.cv2 = unit(2 * width, width, rngs=rngs)

    def __call__(self, x: Features) -> Features:
        parts = [self.cv1(x)]
        for _ in range(3):
            parts.append(max_pool(parts[-1], 5, 1, (2, 2)))
        return self.cv2(concat(*parts))


class AnchorHead(nnx.Module):
    """YOLOv5's head: each cell moves and scales three anchor boxes."""

    def __init__(self, widths: Sequence[int], num_classes: int, *, rngs: nnx.Rngs) -> None:
        outputs = 3 * (5 + num_classes)
        self.m = nnx.List(nnx.Conv(width, outputs, (1, 1), rngs=rngs) for width in widths)
        self.anchors = nnx.Variable(jnp.array(ANCHORS) / np.reshape(STRIDES, (3, 1, 1)))

    def keep_classes(self, classes: Int[np.ndarray, " kept"]) -> None:
        for conv in self.m:
            by_anchor = np.arange(conv.out_features).reshape(3, -1)
            _keep_outputs(conv, by_anchor[:, np.r_[:5, 5 + classes]].ravel())

    def __call__(self, x: Features, level: int) -> Candidates:
        logits = self.m[level](x).astype(jnp.float32)
        p = nnx.sigmoid(logits.reshape(*x.shape[:3], 3, -1))
        centre = 2 * p[..., :2] - 0.5 + _cells(x)[:, :, None]
        reach = 2 * p[..., 2:4] ** 2 * self.anchors[level]
        return _candidates(centre - reach, centre + reach, p[..., 4:5] * p[..., 5:], level)


class AnchorFreeHead(nnx.Module):
    """The head of YOLOv8 and YOLOv5u: each cell gives a distribution of distances to each side."""

    def __init__(self, widths: Sequence[int], num_classes: int, *, rngs: nnx.Rngs) -> None:
        def branch(inputs: int, hidden: int, outputs: int) -> nnx.Sequential:
            return nnx.Sequential(
                unit(inputs, hidden, 3, rngs=rngs),
                unit(hidden, hidden, 3, rngs=rngs),
                nnx.Conv(hidden, outputs, (1, 1), rngs=rngs),
            )

        hidden = max(widths[0], min(num_classes, 100))
        self.cv2 = nnx.List(branch(width, 64, 4 * DISTANCE_BINS) for width in widths)
        self.cv3 = nnx.List(branch(width, hidden, num_classes) for width in widths)

    def keep_classes(self, classes: Int[np.ndarray, " kept"]) -> None:
        for branch in self.cv3:
            _keep_outputs(branch.layers[-1], classes)

    def __call__(self, x: Features, level: int) -> Candidates:
        logits = self.cv2[level](x).astype(jnp.float32).reshape(*x.shape[:3], 4, DISTANCE_BINS)
        distance = (nnx.softmax(logits) * jnp.arange(DISTANCE_BINS)).sum(-1)
        centre = _cells(x) + 0.5
        scores = nnx.sigmoid(self.cv3[level](x).astype(jnp.float32))
        return _candidates(centre - distance[..., :2], centre + distance[..., 2:], scores, level)


def _keep_outputs(conv: Any, channels: Int[np.ndarray, " kept"]) -> None:
    conv.kernel, conv.bias = (
        nnx.Param(jnp.asarray(np.asarray(old[...])[..., channels]))
        for old in (conv.kernel, conv.bias)
    )
    conv.out_features, conv.kernel_shape = len(channels), conv.kernel.shape


def _cells(x: Features) -> Float[Array, "h w 2"]:
    """The column and row of each cell."""
    return jnp.stack(jnp.meshgrid(jnp.arange(x.shape[2]), jnp.arange(x.shape[1])), axis=-1)


def _candidates(first: Array, last: Array, scores: Array, level: int) -> Candidates:
    """Flattens a level's grid, and scales its corners from cells to pixels."""
    boxes = concat(first, last) * STRIDES[level]
    return boxes.reshape(len(boxes), -1, 4), scores.reshape(len(scores), -1, scores.shape[-1])


VARIANTS = {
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
        widths, repeats = VARIANTS[version, size]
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

    def keep_classes(self, classes: Int[np.ndarray, " kept"]) -> None:
        """Scores only `classes` from now on, in that order, which saves up to a third of a pass."""
        self.head.keep_classes(classes)

    def _neck(self, fine: Features, middle: Features, coarse: Features) -> list[Features]:
        x, passed = coarse, []
        for step, finer in enumerate((middle, fine)):
            passed.append(self.lateral[step](x) if self.lateral else x)
            x = self.top_down[step](concat(passed[-1].repeat(2, 1).repeat(2, 2), finer))
        levels = [x]
        for down, stage in zip(self.down, self.bottom_up, strict=True):
            levels.append(stage(concat(down(levels[-1]), passed.pop())))
        return levels
