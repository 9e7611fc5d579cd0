"""ICC profiles for the colour spaces that files state in other ways, and for the files we write.

Every statement of colour becomes a profile here, so that one library does all the converting.
"""

import functools
import struct

import numpy as np
from jaxtyping import Float

from cardie_jax.imaging.color import linear_to_srgb

type Chromaticities = tuple[float, ...]
"""CIE x and y of white, red, green and blue."""
type Curve = tuple[float, float, float, float, float]
"""g, a, b, c and d of ICC's curve from a value v to light: (av + b)ᵍ from d up, and cv below."""

_D65 = 0.3127, 0.3290
_P3 = 0.680, 0.320, 0.265, 0.690, 0.150, 0.060
_SMPTE_C = *_D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070
_SRGB = *_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06
_SRGB_CURVE = 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045
_D50_XYZ = np.array([0.9642, 1, 0.8249])
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)

# The code points of ITU-T H.273, which PNG's cICP, HEIF's nclx and video streams share.
UNSPECIFIED = 2
HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
_PRIMARIES: dict[int, Chromaticities] = {
    **dict.fromkeys((1, UNSPECIFIED), _SRGB),
    4: (0.310, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    **dict.fromkeys((6, 7), _SMPTE_C),
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
}
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_SHOWN_AS_SRGB = {1, UNSPECIFIED, 6, 7, 13, 14, 15}
"""sRGB's own curve, and those of television cameras, whose values screens show unchanged."""


def cicp_problem(primaries: int, transfer: int) -> str:
    """Why H.273's code points cannot be converted to sRGB; empty if they can."""
    if transfer in HDR_TRANSFERS:
        return f"HDR ({HDR_TRANSFERS[transfer]}) is not read: tone-map it to SDR first"
    if primaries not in _PRIMARIES or transfer not in {*_GAMMAS, *_SHOWN_AS_SRGB}:
        return f"its colour space (H.273 {primaries}/{transfer}) is not read: convert it to sRGB"
    return ""


def cicp_profile(primaries: int, transfer: int, *, grey: bool = False) -> bytes | None:
    """The profile of code points that have no `cicp_problem`; None if they specify nothing."""
    if primaries == transfer == UNSPECIFIED:
        return None
    return _profile(_PRIMARIES[primaries], _curve(_GAMMAS.get(transfer)), grey)


def calibrated_profile(
    chromaticities: Chromaticities, gamma: float, *, grey: bool = False
) -> bytes | None:
    """The profile of stated chromaticities and gamma, which are () and 0 where unstated.

    Returns:
        None for sRGB's chromaticities with a gamma of 2.2, which many programs write by default.
    """
    usable = len(chromaticities) == len(_SRGB) and min(chromaticities) > 0
    usual_colors = not usable or np.allclose(chromaticities, _SRGB, atol=0.002)
    usual_curve = not gamma or abs(gamma - 2.2) < 0.02
    if usual_colors and usual_curve:
        return None
    return _profile(_SRGB if usual_colors else chromaticities, _curve(gamma), grey)


def adobe_rgb_profile() -> bytes:
    """Adobe RGB (1998), which cameras state only by EXIF's interoperability index R03."""
    return _profile((*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06), _curve(563 / 256), False)


def srgb_profile(*, grey: bool = False) -> bytes:
    """A profile for pixels that are known to be sRGB."""
    return _profile(_SRGB, _SRGB_CURVE, grey)


def output_profile(*, grey: bool) -> bytes:
    """The sRGB profile that this package embeds, which also identifies its own output files."""
    return _profile(_SRGB, _SRGB_CURVE, grey, "sRGB (cardie_jax)")


def lab_to_srgb(lab: Float[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape 3"]:
    """CIE L*a*b* relative to D50, as sRGB clipped to [0, 1]."""
    roots = (lab[..., :1] + 16) / 116 + lab[..., [1, 0, 2]] * np.array([1 / 500, 0, -1 / 200], "f4")
    xyz = np.where(roots > 6 / 29, roots**3, (roots - 4 / 29) * (108 / 841))
    to_rgb = (np.linalg.inv(_to_xyz(_SRGB)[0]) * _D50_XYZ).astype(np.float32)
    return linear_to_srgb((xyz @ to_rgb.T).clip(0, 1))


def _curve(gamma: float | None) -> Curve:
    return (gamma, 1, 0, 0, 0) if gamma else _SRGB_CURVE


def _to_xyz(chromaticities: Chromaticities) -> tuple[np.ndarray, np.ndarray]:
    """The matrix from linear RGB to XYZ under D50, and the Bradford adaptation within it."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    xyz = np.stack([x, y, 1 - x - y]) / y
    white, primaries = xyz[:, 0], xyz[:, 1:]
    gains = (_BRADFORD @ _D50_XYZ) / (_BRADFORD @ white)
    adaptation = np.linalg.inv(_BRADFORD) @ np.diag(gains) @ _BRADFORD
    return adaptation @ (primaries * np.linalg.solve(primaries, white)), adaptation


@functools.lru_cache(maxsize=32)
def _profile(chromaticities: Chromaticities, curve: Curve, grey: bool, name: str = "RGB") -> bytes:
    """A display profile of ICC's version 4, made of a matrix and one curve."""
    matrix, adaptation = _to_xyz(chromaticities)
    tone = _element(b"para", struct.pack(">HH", 3, 0) + _fixed(curve))
    tags = {
        b"desc": _text(name),
        b"cprt": _text("No copyright"),
        b"wtpt": _element(b"XYZ ", _fixed(_D50_XYZ)),
        b"chad": _element(b"sf32", _fixed(adaptation)),
    }
    if grey:
        tags[b"kTRC"] = tone
    else:
        for channel, column in zip((b"r", b"g", b"b"), matrix.T, strict=True):
            tags |= {channel + b"XYZ": _element(b"XYZ ", _fixed(column)), channel + b"TRC": tone}
    table, size = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for tag, element in tags.items():
        table += struct.pack(">4sII", tag, size, len(element))
        size += len(element)
    kind = b"mntr" + (b"GRAY" if grey else b"RGB ") + b"XYZ "
    header = struct.pack(">I4xI12s6H4s28x", size, 0x04300000, kind, 2000, 1, 1, 0, 0, 0, b"acsp")
    return (header + _fixed(_D50_XYZ)).ljust(128, b"\0") + table + b"".join(tags.values())


def _fixed(values: Curve | np.ndarray) -> bytes:
    return np.rint(np.multiply(values, 65536)).astype(">i4").tobytes()


def _element(kind: bytes, body: bytes) -> bytes:
    return kind + bytes(4) + body + bytes(-len(body) % 4)


def _text(text: str) -> bytes:
    record = struct.pack(">II4sII", 1, 12, b"enUS", 2 * len(text), 28)
    return _element(b"mluc", record + text.encode("utf-16-be"))
