"""Hue, and the rule that makes a colour dominant (CARDIE's Eq. 2, 11 and 12)."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8, UInt16

from cardie_jax.errors import require, require_choice

COLORS = ("red", "yellow", "green", "cyan", "blue", "magenta")
"""The colours at 0°, 60°, … 300°."""

# The angle is atan2(y, x); each formula gives (x, y) from R, G, B and the white level.
_ANGLES = {
    "true": lambda r, g, b, white: (2 * r - g - b, math.sqrt(3) * (g - b)),
    "paper": lambda r, g, b, white: ((r + g + b - 1.5 * white) / 1.5, r - g),
    "released": lambda r, g, b, white: (b - g, (b + g - 2 * r) / 2),
}
_NUDGE = 1e-5
"""Radians by which windows start early, so that rounding cannot move a hue that is on an edge."""


@dataclasses.dataclass
class HueRule:
    """The pixels that count towards a colour, and the share of them that makes it dominant."""

    angle: str = "true"
    """The formula: true, paper (Eq. 11–12) or released (the authors' code)."""
    colors: str = ",".join(COLORS)
    """The colours that can be flagged."""
    window: float = 60.0
    """The width in degrees of the window around each colour."""
    min_chroma: float = 1.5 / 255
    """A pixel counts if max − min of its channels reaches this…"""
    min_saturation: float = 0.1
    """…and exceeds this share of max. With both at 0, every pixel counts."""
    flag_share: float = 1 / 6
    """The share of pixels from which a colour is dominant."""
    share_of: str = "all"
    """The whole of that share: all pixels, or the pixels in any of the windows."""

    @property
    def names(self) -> list[str]:
        """The colours that can be flagged, in order of hue."""
        return [color for color in COLORS if color in self.colors.split(",")]

    def check(self) -> None:
        """Refuses invalid settings."""
        require_choice("hue.angle", self.angle, _ANGLES)
        require_choice("hue.share_of", self.share_of, ("all", "windows"))
        for color in self.colors.split(","):
            require_choice("hue.colors", color, COLORS)
        require(0 < self.window <= 60, "hue.window must be above 0 and at most 60 degrees.")
        require(0 <= self.min_chroma < 1, "hue.min_chroma is a share of white: from 0 to under 1.")
        require(0 <= self.min_saturation < 1, "hue.min_saturation must be from 0 to under 1.")
        require(0 < self.flag_share <= 1, "hue.flag_share must be above 0 and at most 1.")

    def flags(self, shares: Float[np.ndarray, "n 6"]) -> Bool[np.ndarray, "n colors"]:
        """Eq. 2: which of `names` are dominant, given the shares of all six `COLORS`."""
        chosen = np.asarray(shares, np.float64)[:, [COLORS.index(name) for name in self.names]]
        whole = 1.0 if self.share_of == "all" else chosen.sum(axis=1, keepdims=True)
        return (chosen > 0) & (chosen >= self.flag_share * whole)


def hue_angles(pixels: UInt16[Array, "*shape 3"], rule: HueRule) -> Float[Array, "*shape"]:
    """Each pixel's hue in degrees from 0 to 360; NaN where it does not count."""
    x, y, counted = _hue_plane(pixels, rule)
    return jnp.where(counted, jnp.degrees(jnp.arctan2(y, x) + _NUDGE) % 360, jnp.nan)


def hue_windows(pixels: UInt16[Array, "*shape 3"], rule: HueRule) -> UInt8[Array, "*shape"]:
    """The index in `COLORS` of the window that holds each pixel's hue; 6 if there is none."""
    x, y, counted = _hue_plane(pixels, rule)

    def past(degrees: float) -> Bool[Array, "*shape"]:
        edge = math.radians(degrees) - _NUDGE
        return y * math.cos(edge) >= x * math.sin(edge)

    half, indices = rule.window / 2, range(len(COLORS))
    inside = [counted & past(60 * k - half) & ~past(60 * k + half) for k in indices]
    return jnp.select(inside, list(map(np.uint8, indices)), np.uint8(len(COLORS)))


def _hue_plane(pixels: UInt16[Array, "*shape 3"], rule: HueRule) -> tuple[Array, Array, Array]:
    red, green, blue = (pixels[..., channel].astype(jnp.float32) for channel in range(3))
    x, y = _ANGLES[rule.angle](red, green, blue, 65535)
    top = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = top - jnp.minimum(jnp.minimum(red, green), blue)
    # Adding a hundredth of a level keeps a pixel exactly on the limit out, however it rounds.
    floor = rule.min_saturation * top + 0.01 if rule.min_saturation else -1
    counted = (chroma >= rule.min_chroma * 65535) & (chroma > floor)
    return jnp.where((x == 0) & (y == 0), 1, x), y, counted  # atan2(0, 0) is 0.
