"""A look: a colour mapping and a small local filter, which adapt to each photo.

A tiny network turns a photo's statistics into a decision: `COLOR_CONTROLS` numbers for the colour
mapping, and `DETAIL_CONTROLS` for the filter. A decision of zeros is the identity.

The filter splits the photo into five bands of detail, from 1 to 16 pixels wide, and a sixth with
all that is wider. It adds a share of each band back. Faint detail, strong detail and detail in the
shadows have their own shares. So it can remove noise and JPEG's blocks, sharpen, and even out the
light and raise local contrast as CLAHE does. It is linear in its controls, which lets a few hundred
photos determine it. Beside the bands, a hidden layer retouches each 2×2 block from the 4×4 pixels
around it, and learns which textures the model needs. Two more do so at half and at quarter size.
"""

import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from cardie_jax.files.versioned import StoredFormat
from cardie_jax.imaging.color import AnyArray, Images, Mask, from_float, to_float
from cardie_jax.imaging.devices import full_precision, on_cpu, per_batch, repeat_edges, unfused
from cardie_jax.imaging.sampling import shrink
from cardie_jax.models.stem import halving_conv

type Batch = Float[Array, "batch h w 3"]
type Plane = Float[Array, "batch h w"]

COLOR_CONTROLS, DETAIL_CONTROLS = 10, 21
STATISTICS, _HIDDEN, _TEXTURES = 13, 16, 16
RETOUCH_WEIGHTS = "textures", "texture_bias", "retouch"

_FORMAT = StoredFormat("look", version=1, maker="tune")
_SPACINGS = 1, 2, 4, 8, 16
_SHRINKINGS = 1, 2, 4
_BLOCK = 2 * _SHRINKINGS[-1]
_REACH = sum(_SPACINGS) + 1
"""It is a multiple of `_BLOCK`, so that the patches of a large photo share their blocks."""
_TOE = 0.03
"""The power curve is about linear below this level, so that it does not amplify black."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Look:
    """An enhancement that `tune` has fitted to a model. It is a pytree, and works under `jit`.

    Attributes:
        weights: The arrays of the network that decides.
        size: The height and width of the frames that it was fitted on. The filter's effect depends
            on the size of a pixel, so give it photos that are scaled to fit this frame.

    >>> look = Look.identity(jax.random.key(0), (640, 640))
    >>> photo = jnp.arange(48, dtype=jnp.uint8).reshape(4, 4, 3)
    >>> bool((look(photo) == photo).all())
    True
    """

    weights: dict[str, Any]
    size: tuple[int, int] = dataclasses.field(metadata={"static": True})

    @classmethod
    def identity(cls, key: PRNGKeyArray, size: tuple[int, int], local: bool = True) -> Look:
        """A look that changes nothing, with or without the filter, ready to be fitted."""
        weights = {name: jnp.zeros(shape) for name, shape in _shapes(local).items()}
        for name, part in zip(("hidden", "textures"), jax.random.split(key), strict=True):
            if name in weights:
                shape = weights[name].shape
                weights[name] = jax.random.normal(part, shape) / np.sqrt(shape[-2])
        return cls(weights | {"scale": weights["scale"] + 1}, size)

    @property
    def pointwise(self) -> bool:
        """Whether a photo's result is one colour mapping, with no filter."""
        return self.weights["bias"].shape == (COLOR_CONTROLS,)

    @property
    def adaptive(self) -> bool:
        """Whether photos get their own decisions. A pointwise look is one mapping, for a .cube."""
        return not self.pointwise

    @property
    def reach(self) -> int:
        """How many pixels to each side a result depends on."""
        return 0 if self.pointwise else _REACH

    def __call__(self, images: Images, *, mask: Mask | None = None) -> Images:
        """Enhances (*batch, h, w, 3) images of any dtype. Pixels outside `mask` stay."""
        return per_batch(_enhance, images, mask, self)

    def decide(self, images: Batch, mask: Mask | None = None) -> dict[str, Array]:
        """Each photo's controls and levels. They can be averaged over the frames of a video."""
        return self.decide_from(statistics(images, mask))

    def decide_from(self, measured: Float[AnyArray, "batch statistics"]) -> dict[str, Array]:
        """`decide` for photos whose `statistics` are known."""
        w, measured = self.weights, jnp.asarray(measured)
        measured = measured if self.adaptive else 0 * measured + w["centre"]
        hidden = jnp.tanh(((measured - w["centre"]) / w["scale"]) @ w["hidden"] + w["hidden_bias"])
        return {"controls": hidden @ w["output"] + w["bias"], "levels": measured[:, :4]}

    def render(self, decision: dict[str, Array], images: Batch) -> Batch:
        """Applies the bands, the colour mapping and the retouching, and clips to [0, 1]."""
        controls, levels = (
            [decision[name][:, i, None, None] for i in range(decision[name].shape[1])]
            for name in ("controls", "levels")
        )
        planes = [images[..., channel] for channel in range(3)]
        if not self.pointwise:
            planes = _filter(planes, controls[COLOR_CONTROLS:-1], (levels[0] + levels[1]) / 2)
        # Fused with the interleaving of the channels, the arithmetic would not be vectorised.
        mapped = unfused(lambda: _map_colors(planes, controls[:COLOR_CONTROLS], levels))
        if self.pointwise:
            return jnp.stack(mapped, axis=-1)
        strength = 1 + controls[-1][..., None]
        return _clip(jnp.stack(mapped, axis=-1) + strength * _retouching(images, self.weights))

    def to_json(self) -> dict[str, Any]:
        """The content of look.json."""
        weights = {name: np.asarray(array).tolist() for name, array in sorted(self.weights.items())}
        return {**_FORMAT.header, "size": list(self.size), "weights": weights}

    @classmethod
    def load(cls, path: str | Path) -> Look:
        """Reads a look.json, or the one in a workdir of `tune`."""
        return _FORMAT.load(path, cls._from_json)

    @classmethod
    def _from_json(cls, saved: dict[str, Any], path: Path) -> Look:
        height, width = map(int, saved["size"])
        shapes = _shapes(local=len(saved["weights"]["bias"]) > COLOR_CONTROLS)
        weights = {
            name: np.asarray_chkfinite(saved["weights"][name], np.float32).reshape(shape)
            for name, shape in shapes.items()
        }
        if min(height, width, *weights["scale"]) <= 0:
            raise ValueError("sizes and scales are positive")
        return cls(weights, (height, width))


def main_moves(pointwise: bool) -> Float[np.ndarray, "moves controls"]:
    """A few visible changes of the controls, for a search that cannot afford to try them all."""
    moves = np.zeros((7, COLOR_CONTROLS + DETAIL_CONTROLS), np.float32)
    moves[range(5), [0, 1, 3, 4, 7]] = 0.3  # Stretch, exposure, neutral, gamma and saturation.
    detail = moves[:, COLOR_CONTROLS:]
    detail[5, [0, 1, 2, -3]] = -0.3  # Less noise.
    detail[6, 3:15:3] = 0.3  # More contrast in faint detail.
    return moves[:5, :COLOR_CONTROLS] if pointwise else moves


def _shapes(local: bool) -> dict[str, tuple[int, ...]]:
    controls = COLOR_CONTROLS + local * DETAIL_CONTROLS
    layer = (4 * 4 * 3, _TEXTURES), (_TEXTURES,), (_TEXTURES, 2 * 2 * 3)
    retouch = [(len(_SHRINKINGS), *shape) for shape in layer]
    return dict(zip(RETOUCH_WEIGHTS * local, retouch, strict=False)) | {
        "centre": (STATISTICS,),
        "scale": (STATISTICS,),
        "hidden": (STATISTICS, _HIDDEN),
        "hidden_bias": (_HIDDEN,),
        "output": (_HIDDEN, controls),
        "bias": (controls,),
    }


def _enhance(images: Array, mask: Array | None, look: Look) -> Array:
    if on_cpu() and len(images) > 1:  # The planes of a whole batch would not stay in the cache.
        singly = jax.tree.map(lambda batch: batch[:, None], (images, mask))
        return jax.lax.map(lambda one: _enhance(one[0], one[1], look)[0], singly)
    values = to_float(images if look.pointwise else repeat_edges(images, mask))
    return from_float(look.render(look.decide(values, mask), values), images.dtype)


def statistics(images: Batch, mask: Mask | None = None) -> Float[Array, "batch statistics"]:
    """Black and white levels, casts, brightness, contrast, colourfulness and a six-bin histogram.

    Each is a mean over pixels, or follows from such means, so a sample of the pixels will do.
    """
    red, green, blue = unfused(lambda: [images[:, ::3, ::3, channel] for channel in range(3)])
    top = jnp.maximum(jnp.maximum(red, green), blue)
    bottom = jnp.minimum(jnp.minimum(red, green), blue)
    inside = jnp.ones_like(top) if mask is None else mask[:, ::3, ::3].astype(jnp.float32)
    area = jnp.maximum(inside.sum((1, 2), keepdims=True), 1)

    def means(planes: Callable[[], list[Plane]]) -> list[Array]:
        stored = unfused(lambda: [plane * inside for plane in planes()])
        return [plane.sum((1, 2), keepdims=True) / area for plane in stored]

    *colors, chroma = means(lambda: [red, green, blue, top - bottom])
    centre = (colors[0] + colors[1] + colors[2]) / 3
    spread = jnp.sqrt(means(lambda: [jnp.square((red + green + blue) / 3 - centre)])[0] + 1e-5)
    shares = means(lambda: [jnp.maximum(1 - jnp.abs(5 * top - level), 0) for level in range(6)])
    # Smooth 99.5th percentiles of the distances below and above the mean, up to 5 deviations.
    tails = means(
        lambda: [jnp.exp(12 * jnp.minimum(d / spread, 5)) for d in (centre - bottom, top - centre)]
    )
    below, above = (spread * jnp.log(1 + 200 * tail) / 12 for tail in tails)
    levels = _clip(centre - below), _clip(centre + above)
    casts = [jnp.log((color + 0.01) / (centre + 0.01)) for color in colors[::2]]
    logged = [jnp.log(value + 0.005) for value in (centre, spread, chroma, *shares)]
    return jnp.concatenate([*levels, *casts, *logged], axis=1)[..., 0]


def _map_colors(planes: list[Plane], controls: list[Array], levels: list[Array]) -> list[Plane]:
    """Lifts dim pixels, stretches the levels, bends each channel, and changes the saturation."""
    stretch, exposure, balance, neutral, gamma, lift, contrast, saturation = controls[:8]
    in_shadows, dim_gain = controls[8:]
    top = jnp.maximum(jnp.maximum(planes[0], planes[1]), planes[2])
    sparing_highlights = 1 + (jnp.exp(dim_gain) - 1) / (1 + (2 * top) ** 8)
    black, white, red_cast, blue_cast = levels
    tints = 0.3 * balance - neutral * red_cast, 0 * balance, -0.3 * balance - neutral * blue_cast
    share, middle = jnp.tanh(stretch), (black + white) / 2
    slope = jnp.exp(-share * jnp.log(jnp.maximum(white - black, 0.02)))
    offset = middle * (1 - slope) + share * (0.5 - middle)
    power = jnp.exp(0.5 * gamma)

    def bend(x: Any) -> Array:
        return jnp.exp(power * jnp.log(x + _TOE))

    foot, head = bend(jnp.zeros_like(power)), bend(jnp.ones_like(power))
    bent = []
    for plane, tint in zip(planes, tints, strict=True):
        x, gain = _clip(slope * sparing_highlights * plane + offset), jnp.exp(exposure + tint)
        x = (bend(gain * x / (1 + (gain - 1) * x)) - foot) / (head - foot)
        bent.append(x + 0.1 * lift * (1 - x) + 0.5 * contrast * x)
    grey = (bent[0] + bent[1] + bent[2]) / 3
    vivid = saturation + in_shadows * 0.15 / (0.15 + jnp.abs(grey))
    return [_clip(x + vivid * (x - grey)) for x in bent]


def _clip(values: Array) -> Array:
    return jnp.minimum(jnp.maximum(values, 0), 1)


def _filter(planes: list[Plane], controls: list[Array], middle: Array) -> list[Plane]:
    """Adds shares of the bands of brightness around the `middle` level, and of two of colour."""
    red, green, blue = planes
    grey = (red + green + blue) / 3
    blurs, detail = _blurs(grey, _SPACINGS), jnp.zeros_like(grey)
    for band, (fine, coarse) in enumerate(itertools.pairwise([grey, *blurs, middle])):
        faint, strong, shadows = controls[3 * band : 3 * band + 3]
        d = fine - coarse
        limited = (strong + shadows * 0.1 / (0.1 + jnp.abs(coarse))) / (1 + 5 * jnp.abs(d))
        detail += d * (faint / (1 + 2500 * d * d) + limited)

    def color_detail(plane: Plane) -> Plane:
        _, fine, coarse = _blurs(plane - grey, _SPACINGS[:3])
        return controls[-2] * (plane - grey - fine) + controls[-1] * (fine - coarse)

    reds, blues = color_detail(red), color_detail(blue)
    return [red + detail + reds, green + detail - reds - blues, blue + detail + blues]


def _retouching(images: Batch, weights: dict[str, Any]) -> Batch:
    """The sum of the `_block_changes` of the photo at its full, half and quarter size."""
    _, height, width, _ = images.shape
    margin = _BLOCK // 2
    sides = [(margin, _BLOCK * -(-side // _BLOCK) + margin - side) for side in (height, width)]
    view, changes = jnp.pad(images, ((0, 0), *sides, (0, 0)), "edge"), []
    for scale, factor in enumerate(_SHRINKINGS):
        spare = margin // factor - 1
        inner = view[:, spare:-spare, spare:-spare] if spare else view
        change = _block_changes(inner, *(weights[name][scale] for name in RETOUCH_WEIGHTS))
        changes.append(change.repeat(factor, axis=1).repeat(factor, axis=2))
        view = shrink(view, 2)
    return sum(changes[1:], changes[0])[:, :height, :width]


@full_precision
def _block_changes(
    padded: Float[Array, "batch h+2 w+2 3"], kernel: Array, bias: Array, retouch: Array
) -> Batch:
    """A small change to each 2×2 block, from the square roots of the 4×4 pixels around it."""
    roots = jnp.sqrt(jnp.maximum(padded, 0) + 0.01) - 0.33
    # Faint textures would be lost beside the mean colour, so that counts only a tenth.
    kernel = kernel.reshape(16, 3, _TEXTURES)
    kernel = 20 * (kernel - 0.9 * kernel.mean(axis=0)).reshape(4, 4, 3, _TEXTURES)
    layout = "NHWC", "HWIO", "NHWC"
    textures = halving_conv(roots, kernel, (2, 2), [(0, 0)] * 2, dimension_numbers=layout)
    changes = jnp.tanh(textures + bias) @ (0.02 * retouch)
    batch, rows, columns, _ = changes.shape
    changes = changes.reshape(batch, rows, columns, 2, 6).swapaxes(2, 3)
    return changes.reshape(batch, 2 * rows, 2 * columns, 3)


def _blurs(plane: Plane, spacings: tuple[int, ...]) -> list[Plane]:
    """Ever wider blurs: each applies [1, 2, 1] / 4, with taps a spacing apart, to the last."""
    margin, blurs = sum(spacings), []
    x = jnp.pad(plane, ((0, 0), (margin, margin), (margin, margin)), "edge")
    for step in spacings:
        x = x[..., : -2 * step, :] + 2 * x[..., step:-step, :] + x[..., 2 * step :, :]
        x = (x[..., : -2 * step] + 2 * x[..., step:-step] + x[..., 2 * step :]) / 16
        margin -= step
        blurs.append(x[..., margin:-margin, margin:-margin] if margin else x)
    return blurs
