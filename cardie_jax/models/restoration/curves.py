"""A tone model of a few thousand parameters: a photo's moments choose its colour mapping.

Moments do not depend on where pixels lie. So the network cannot learn a scene's layout by heart,
a few hundred picked pixels are enough to train on, and its choice changes smoothly in a video.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from cardie_jax.models.restoration.nafnet import pixel_shuffle
from cardie_jax.models.stem import halving_conv

FLOOR = 2 / 255
"""Added to values before their logarithm, so that noise in black pixels does not dominate it."""
SEGMENTS = 8
_MEAN, _DEVIATION = 0.45, 0.22
"""The levels of a well exposed photo."""
_MOMENTS, _OUTPUTS = 27, 22 + 3 * (SEGMENTS + 1)


class ColorMapping(NamedTuple):
    """v = matrix · x + offset, then a piecewise linear curve through 0 for each channel of v."""

    matrix: Float[Array, "b 3 3"]
    offset: Float[Array, "b 3"]
    bends: Float[Array, "b 3 9"]
    """How much the curve's slope exceeds 1 in each eighth of [0, 1], and above 1."""


class Moments(NamedTuple):
    """The statistics of each photo's channels."""

    features: Float[Array, "b 27"]
    mean: Float[Array, "b 3"]
    deviation: Float[Array, "b 3"]


class Curves(nnx.Module):
    """Maps images in [0, 1], of any size, to unclipped images. It starts as the identity.

    Args:
        hidden: The number of units between the moments and the mapping.
    """

    needs_pairs = True
    decides_from_sample = True
    learns_from_spread = True
    pointwise = True
    reach = 0

    def __init__(self, hidden: int = 64, *, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(_MOMENTS, hidden, rngs=rngs)
        self.predict = nnx.Linear(hidden, _OUTPUTS, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, images: Float[Array, "b h w 3"]) -> Float[Array, "b h w 3"]:
        return self.render(self.decide(images), images)

    def decide(
        self, images: Float[Array, "b h w 3"], mask: Bool[Array, "b h w"] | None = None
    ) -> ColorMapping:
        """Each photo's colour mapping, from the moments of the pixels within `mask`."""
        measured = moments(images, mask)
        # Small units and a large bias: what all photos share is learnt faster, and decays less.
        units = 0.35 * jnp.tanh(self.hidden(measured.features))
        return _mapping(self.predict(units), measured)

    def render(
        self, decision: ColorMapping, images: Float[Array, "b h w 3"]
    ) -> Float[Array, "b h w 3"]:
        """Applies each photo's mapping to its pixels."""
        matrix, offset, bends = (part[..., None, None] for part in decision)
        mixed = offset + sum(matrix[:, :, c] * images[:, None, :, :, c] for c in range(3))
        curved = mixed + bends[:, :, SEGMENTS] * jnp.maximum(mixed - 1, 0)
        for k in range(SEGMENTS):
            ramp = jnp.minimum(jnp.maximum(mixed - k / SEGMENTS, 0), 1 / SEGMENTS)
            curved += bends[:, :, k] * ramp
        return curved.transpose(0, 2, 3, 1)


class DenoisingCurves(Curves):
    """`Curves`, followed by a small U-Net that removes the noise which brightening reveals."""

    pointwise = False
    learns_from_spread = False
    reach = 16
    multiple = 4

    def __init__(self, hidden: int = 64, *, rngs: nnx.Rngs) -> None:
        super().__init__(hidden, rngs=rngs)
        self.local = Denoiser(rngs=rngs)

    def render(
        self, decision: ColorMapping, images: Float[Array, "b h w 3"]
    ) -> Float[Array, "b h w 3"]:
        toned = super().render(decision, images)
        log_gain = 0.5 * jnp.log((decision.matrix * decision.matrix).sum((1, 2)) / 3 + 1e-2)
        _, height, width, _ = images.shape
        ends = (0, 0), (0, -height % self.multiple), (0, -width % self.multiple), (0, 0)
        correction = self.local(jnp.pad(toned, ends, "edge"), log_gain[:, None])
        return toned + correction[:, :height, :width]


class Denoiser(nnx.Module):
    """Predicts a correction at a half and a quarter of the resolution. It starts at zero."""

    def __init__(self, width: int = 24, *, rngs: nnx.Rngs) -> None:
        conv = partial(nnx.Conv, kernel_size=(3, 3), rngs=rngs)
        self.first = conv(
            3, width, kernel_size=(4, 4), strides=2, padding=1, conv_general_dilated=halving_conv
        )
        self.by_gain = nnx.Linear(1, width, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.down = conv(width, 32, strides=2, padding=1)
        self.coarse = conv(32, 32)
        self.up = conv(32, 4 * width, kernel_size=(1, 1))
        self.fine = conv(width, width)
        self.last = conv(width, 4 * 3, kernel_init=nnx.initializers.zeros)

    def __call__(
        self, toned: Float[Array, "b h w 3"], log_gain: Float[Array, "b 1"]
    ) -> Float[Array, "b h w 3"]:
        half = self.first(4 * (toned - _MEAN)) + self.by_gain(log_gain)[:, None, None]
        quarter = jax.nn.relu(self.coarse(jax.nn.relu(self.down(jax.nn.relu(half)))))
        half += self.fine(jax.nn.relu(half + pixel_shuffle(self.up(quarter))))
        return 0.1 * pixel_shuffle(self.last(half))


def moments(images: Float[Array, "b h w 3"], mask: Bool[Array, "b h w"] | None = None) -> Moments:
    """Nine statistics of each channel, scaled to lie near 0 with a spread near 1 on real photos.

    With y = x + 2/255, they are the mean, deviation and skew of ln y; the log deviation of x; a
    soft maximum ln E[y⁴] / 4, also relative to the mean; a soft minimum −ln E[y⁻²] / 2; the colour
    cast; and the correlation with the previous channel. Powers of x and y cap y at four times its
    mean, so that a few lamps or stars cannot sway them.

    Example:
        >>> moments(jnp.full((1, 4, 4, 3), 0.5)).mean.tolist()
        [[0.5, 0.5, 0.5]]
    """
    x = jnp.maximum(images.transpose(0, 3, 1, 2), 0)
    inside = None if mask is None else mask[:, None].astype(x.dtype)

    def average(values: Float[Array, "b 3 h w"]) -> Float[Array, "b 3"]:
        if inside is None:
            return values.mean((2, 3))
        return (values * inside).sum((2, 3)) / jnp.maximum(inside.sum((2, 3)), 1)

    logs, squares = jnp.log(x + FLOOR), (x + FLOOR) * (x + FLOOR)
    mean, log_mean = average(x), average(logs)
    capped = jnp.minimum(x + FLOOR, 4 * (mean + FLOOR)[..., None, None])
    x, logs = capped - (mean + FLOOR)[..., None, None], logs - log_mean[..., None, None]
    deviation, log_deviation = jnp.sqrt(average(x * x) + 1e-5), jnp.sqrt(average(logs**2) + 1e-4)
    high = jnp.log(average(capped**4) + 1e-20) / 4
    low = -jnp.log(average(1 / squares) + 1e-20) / 2
    level = jnp.log(mean + FLOOR)
    features = [
        log_mean + 1.5,
        3 * (log_deviation - 0.6),
        2 * jnp.tanh(average(logs**3) / log_deviation**3 / 2),
        1.2 * (jnp.log(deviation) + 2.3),
        1.2 * (high + 0.8),
        3 * (high - level - 0.5),
        2 * (low - log_mean + 0.5),
        3 * (level - level.mean(1, keepdims=True)),
        4 * (average(x * _previous(x)) / (deviation * _previous(deviation)) - 0.8),
    ]
    return Moments(jnp.concatenate(features, 1), mean, deviation)


def _mapping(outputs: Float[Array, "b outputs"], measured: Moments) -> ColorMapping:
    """Reads the network's outputs, which give the identity when they are all 0.

    Each channel is a blend of itself times a gain, and of itself stretched to a standard mean and
    deviation. Every control has a part for all channels and a smaller part for each.
    """

    def control(start: int) -> Float[Array, "b 3"]:
        return outputs[:, start : start + 1] + 0.5 * outputs[:, start + 1 : start + 4]

    darkness = jnp.log(_MEAN / (measured.mean.mean(1, keepdims=True) + FLOOR))
    gain, share = jnp.exp(control(0) + outputs[:, 4:5] * darkness), control(5)
    stretch = _DEVIATION / (measured.deviation + 0.01)
    scale = (1 - share) * gain + share * stretch
    shift = share * (_MEAN - stretch * measured.mean) + 0.15 * outputs[:, 9:12]

    eye = jnp.eye(3)
    mix = eye + outputs[:, 12:13, None] * (eye - 1 / 3) + outputs[:, 13:22].reshape(-1, 3, 3)
    bends = outputs[:, 22:].reshape(-1, 3, SEGMENTS + 1)
    return ColorMapping(
        matrix=mix * scale[:, None],
        offset=(mix * shift[:, None]).sum(2),
        bends=0.25 * bends + 0.3 * bends.sum(1, keepdims=True),
    )


def _previous(channels: Float[Array, "b 3 ..."]) -> Float[Array, "b 3 ..."]:
    return jnp.concatenate([channels[:, 2:], channels[:, :2]], 1)
