"""LPIPS 0.1, from Zhang et al., "The Unreasonable Effectiveness of Deep Features as a Perceptual
Metric": a weighted distance between the features that AlexNet or VGG-16 finds in two images.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Shaped

from cardie_jax.errors import require, require_choice
from cardie_jax.imaging.color import Images, to_float
from cardie_jax.imaging.devices import full_precision, map_batch, on_cpu
from cardie_jax.imaging.measures.metrics import check_pair
from cardie_jax.imaging.sampling import pad_to
from cardie_jax.models.recognition.winograd import WinogradConv
from cardie_jax.models.weights.porting import Renames, load_tensors
from cardie_jax.models.weights.weight_files import locate, read_weights
from cardie_jax.models.zoo import IMAGENET, hub_source, torchvision_source


class _Layer(NamedTuple):
    """A convolution with its ReLU. `place` is its index in torchvision's `features`."""

    place: int
    width: int
    pool: int = 0
    """The side of a max-pool of stride 2 before the convolution, if there is one."""
    compared: bool = False
    kernel: int = 3
    stride: int = 1
    padding: int = 1

    def length(self, before: Any) -> Any:
        """The length of an axis after this layer."""
        return (self.pooled(before) + 2 * self.padding - self.kernel) // self.stride + 1

    def pooled(self, before: Any) -> Any:
        """The length of an axis after the pool."""
        return (before - self.pool) // 2 + 1 if self.pool else before


def _vgg_layers() -> Iterator[_Layer]:
    stages = (0, 2, 64), (5, 2, 128), (10, 3, 256), (17, 3, 512), (24, 3, 512)
    for first, count, width in stages:
        for i in range(count):
            yield _Layer(first + 2 * i, width, 2 * (first > 0 and i == 0), i == count - 1)


_LAYERS = {
    "alex": (
        _Layer(0, 64, 0, True, kernel=11, stride=4, padding=2),
        _Layer(3, 192, 3, True, kernel=5, padding=2),
        _Layer(6, 384, 3, True),
        _Layer(8, 256, 0, True),
        _Layer(10, 256, 0, True),
    ),
    "vgg": tuple(_vgg_layers()),
}
_BACKBONES = {
    "alex": (torchvision_source("alexnet-owt-7be5be79"), "alexnet"),
    "vgg": (hub_source("timm/vgg16.tv_in1k"), "vgg16"),
}
_HEADS = (
    "https://raw.githubusercontent.com/richzhang/PerceptualSimilarity/"
    "082bb24f84c091ea94de2867d34c4544f68e0963/lpips/weights/v0.1/{}.pth#{}"
)
_HEAD_SHA256 = {
    "alex": "df73285e35b22355a2df87cdb6b70b343713b667eddbda73e1977e0c860835c0",
    "vgg": "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868",
}
_SMALLEST = 32
_HALO = 112
"""No feature sees further than this from its own place. It is a multiple of every stride."""
_LARGEST = 1024
_WINOGRAD_FROM = 128
"""With fewer input channels, a direct convolution is faster."""


class Lpips(nnx.Module):
    """A backbone, and a weight for each channel of the five layers that are compared."""

    def __init__(self, network: str, *, rngs: nnx.Rngs) -> None:
        self.layers = layers = _LAYERS[network]
        inputs = [3, *(layer.width for layer in layers)]
        self.convs: Any = nnx.List(
            nnx.Conv(n, a.width, (a.kernel,) * 2, a.stride, padding=a.padding, rngs=rngs)
            for n, a in zip(inputs, layers, strict=False)
        )
        self.heads = nnx.List(
            nnx.Conv(a.width, 1, (1, 1), use_bias=False, rngs=rngs) for a in layers if a.compared
        )

    @full_precision
    def features(self, image: Shaped[Array, "h w 3"], size: Any) -> list[Array]:
        """The compared layers as unit vectors, for an image that is padded beyond `size`."""
        x = ((to_float(image) - jnp.array(IMAGENET.mean)) / jnp.array(IMAGENET.std))[None]
        found = []
        for layer, conv in zip(self.layers, self.convs, strict=True):
            if layer.pool:
                x = nnx.max_pool(x, (layer.pool,) * 2, (2, 2))
            x = nnx.relu(conv(x * _within(x, (0, 0), layer.pooled(size))))
            size = layer.length(size)
            if layer.compared:
                found.append(x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-20))
        return found

    @full_precision
    def distances(self, first: list[Array], second: list[Array]) -> list[Array]:
        """For each compared layer, the distance at each place."""
        return [
            jnp.square(a - b) @ head.kernel[0, 0]
            for head, a, b in zip(self.heads, first, second, strict=True)
        ]


class _QuickConv(nnx.Module):
    """A trained 3×3 convolution with a bias, by Winograd's method."""

    def __init__(self, direct: Any) -> None:
        self.conv, self.bias = WinogradConv(direct), direct.bias

    def __call__(self, x: Array) -> Array:
        return self.conv(x) + self.bias[...]


def lpips(
    outputs: Images,
    targets: Images,
    *,
    network: str = "alex",
    weights: str | Path | None = None,
) -> Float[Array, "*batch"]:
    """Σ over five layers of the mean of Σ_c w_c (x̂_c − ŷ_c)²; lower is closer.

    x̂ and ŷ are the two images' features, scaled to unit length. It is differentiable.

    Args:
        outputs: RGB of shape (..., height, width, 3). A side under 32 pixels gives NaN.
        targets: The same shape.
        network: alex, which most papers report, or vgg.
        weights: A folder that holds the network's two files; by default they are downloaded.

    >>> lpips(outputs, targets, network="vgg")  # doctest: +SKIP
    """
    check_pair(outputs, targets)
    model = load_lpips(network, weights)
    if min(outputs.shape[-3:-1]) < _SMALLEST:
        return jnp.full(outputs.shape[:-3], jnp.nan)
    return _batch_lpips(model, outputs, targets)


@jax.jit
def _batch_lpips(model: Lpips, outputs: Array, targets: Array) -> Array:
    def score(*pair: Array) -> Array:
        features = (model.features(image, np.array(image.shape[:2])) for image in pair)
        return jnp.stack([distance.mean() for distance in model.distances(*features)]).sum()

    pairs = (side.reshape(-1, *side.shape[-3:]) for side in (outputs, targets))
    return map_batch(score, *pairs).reshape(outputs.shape[:-3])


def lpips_any_size(
    model: Lpips,
    outputs: Sequence[Shaped[np.ndarray, "h w 3"]],
    target: Shaped[np.ndarray, "h w 3"],
) -> Float[np.ndarray, " outputs"]:
    """`lpips` of several outputs against one target, whose features are computed once.

    A large image goes in overlapping tiles, which give the same score in bounded memory.
    """
    size, scores = np.array(target.shape[:2]), np.zeros(len(outputs))
    if size.min() < _SMALLEST:
        return scores + np.nan
    for rows in _spans(size[0]):
        for columns in _spans(size[1]):
            start, first, last, stop = np.transpose([rows, columns])
            window = tuple(map(slice, start, stop, strict=True))
            padded = [_padded_length(length, model) for length in (stop - start).tolist()]
            wanted = _features(model, pad_to(target[window], *padded), stop - start)
            for index, output in enumerate(outputs):
                found = _features(model, pad_to(output[window], *padded), stop - start)
                scores[index] += float(_share(model, found, wanted, start, first, last, size))
    return scores


def _padded_length(length: int, model: Lpips) -> int:
    """Rounds up for fewer compilations: by an eighth at most, or a sixteenth for the slow VGG."""
    step = 1 << (length.bit_length() - (5 if model.layers == _LAYERS["vgg"] else 4))
    return -(-length // step) * step


def _spans(length: int) -> list[tuple[int, int, int, int]]:
    """For each tile along an axis: its start, the start and end of its own part, and its end."""
    step = _LARGEST - 2 * _HALO if length > _LARGEST else _LARGEST
    return [
        (max(at - _HALO, 0), at, at + step, min(at + step + _HALO, length))
        for at in range(0, length, step)
    ]


_features = jax.jit(Lpips.features)


@jax.jit
def _share(
    model: Lpips, found: list, wanted: list, start: Array, first: Array, last: Array, size: Array
) -> Array:
    """The part of the score that comes from the pixels between `first` and `last`."""
    distances, total, stride = iter(model.distances(found, wanted)), jnp.zeros(()), 1
    for layer in model.layers:
        size, stride = layer.length(size), stride * layer.stride * (2 if layer.pool else 1)
        if layer.compared:
            distance, end = next(distances), jnp.minimum(last // stride, size) - start // stride
            own = _within(distance, (first - start) // stride, end)
            total += (distance * own).sum() / size.prod()
    return total


def _within(x: Float[Array, "1 h w c"], start: Any, end: Any) -> Array:
    rows, columns = (
        (start[axis] <= (places := jnp.arange(x.shape[axis + 1]))) & (places < end[axis])
        for axis in range(2)
    )
    return (rows[:, None] & columns)[..., None]


@functools.lru_cache(maxsize=2)
def load_lpips(network: str = "alex", weights: str | Path | None = None) -> Lpips:
    """LPIPS with its published weights, from the folder `weights` or downloaded."""
    require_choice("network", network, _LAYERS)
    backbone = locate(*_BACKBONES[network], weights)
    heads = locate(_HEADS.format(network, _HEAD_SHA256[network]), network, weights)
    tensors = {k: v for k, v in read_weights(backbone).items() if k.startswith("features.")}
    require(tensors, f"{backbone} has no tensors called features: give torchvision's {network}.")
    with jax.core.eval_context():  # The first call may come from within a traced loss.
        return _ported(network, tensors | read_weights(heads), f"{backbone.name} or {heads.name}")


def _ported(network: str, tensors: Mapping[str, np.ndarray], files: str) -> Lpips:
    layers = _LAYERS[network]
    model = nnx.eval_shape(lambda: Lpips(network, rngs=nnx.Rngs(0)))
    renames: Renames = [
        (r"^convs\.(\d+)", lambda found: f"features.{layers[int(found[1])].place}"),
        (r"^heads\.(\d+)", r"lin\1.model.1"),
    ]
    load_tensors(model, tensors, renames, f"{files} does not fit LPIPS with {network}")
    for index, layer in enumerate(layers):
        if on_cpu() and layer.kernel == 3 and model.convs[index].in_features >= _WINOGRAD_FROM:
            model.convs[index] = _QuickConv(model.convs[index])
    return model
