"""Compares the two sides of a batch of pairs: their tone, layout, alignment and sharpness."""

import functools

import numpy as np
from jaxtyping import Bool, Float, Shaped

from cardie_jax.auditing.measurements import PairMeasures
from cardie_jax.data.registration import CLEAR_PEAK, peak_shift, poses_of, spectra
from cardie_jax.imaging.color import LUMA, white
from cardie_jax.imaging.measures.batches import Side
from cardie_jax.imaging.sampling import pick_grid

_WINDOW = 48
_WINDOW_PLACES = (0.5, 0.5), (0.72, 0.25), (0.35, 0.75)
_BANDS = 1, 3, 6, 12, 18
"""The edges of the bands in which sharpness is compared, in cycles per window."""
_CURVE_SIDE = 20
_FLOOR = 1 / 1024
_ROUNDING = 1 / 255
"""What saving a photo again can add to its mean colours. It matters in the dark."""
_SURE = 0.85
"""The likeness from which no mirroring is tried."""
_SMALL_SHIFT = 10
"""In pixels of the grid. A larger shift leaves no likeness, or is a chance peak."""


def pick_windows(image: Shaped[np.ndarray, "h w 3"]) -> Shaped[np.ndarray, "3 48 48"]:
    """Three squares of the green channel at full resolution."""
    green = image[..., 1]
    if min(green.shape) < _WINDOW:
        green = np.pad(green, [(0, max(_WINDOW - side, 0)) for side in green.shape], "edge")
    height, width = (side - _WINDOW for side in green.shape)
    corners = ((int(y * height), int(x * width)) for y, x in _WINDOW_PLACES)
    return np.array([green[y : y + _WINDOW, x : x + _WINDOW] for y, x in corners])


def is_blank(side: Side) -> Bool[np.ndarray, " n"]:
    """Whether an image's thumbnail varies no more than its noise explains."""
    noise = np.diff(np.asarray(side.levels)[:, ::8, :17].astype(np.float32)).var(axis=(1, 2)) / 2
    return _light(side).var(axis=(1, 2)) < 2 * noise / 64 / 65535**2 + (0.1 / 255) ** 2


def measure_pairs(
    sides: list[Side], windows: list[Shaped[np.ndarray, "n 3 48 48"]]
) -> PairMeasures:
    """Measures pairs, given the inputs and then the targets in each list."""
    first, second = (spectra(side / np.float32(white(side.dtype))) for side in windows)
    cross = (first * second.conj()).sum(axis=1)
    powers = [_by_band((s.real**2 + s.imag**2).sum(axis=1)) + 1e-9 for s in (first, second)]
    before, after = (_statistics(s, power) for s, power in zip(sides, powers, strict=True))
    coarse = [_halved(np.asarray(side.thumbnails)) for side in sides]
    distance, *lengths = (_length(values) for values in (coarse[1] - coarse[0], *coarse))
    rounding = _length(_halved(np.full_like(sides[0].thumbnails, _ROUNDING)))
    picks = [pick_grid(np.asarray(side.grids), _CURVE_SIDE) for side in sides]
    return PairMeasures(
        np.stack(picks, axis=1).reshape(len(cross), 2, -1, 3),
        np.log((after + _FLOOR) / (before + _FLOOR)),
        np.maximum(distance - rounding, 0) / (np.maximum(*lengths) + _FLOOR),
        *_likeness(*map(_light, sides)),
        _shifts(cross, windows, sides),
        _blur(_by_band(cross.real), *powers),
    )


def _light(side: Side) -> Float[np.ndarray, "n 16 16"]:
    return np.asarray(side.thumbnails) @ np.array(LUMA, np.float32)


def _halved(images: Float[np.ndarray, "n h w *c"]) -> Float[np.ndarray, "n y x *c"]:
    rows = images[:, ::2] + images[:, 1::2]
    return rows[:, :, ::2] + rows[:, :, 1::2]


def _length(values: Float[np.ndarray, "n *shape"]) -> Float[np.ndarray, " n"]:
    return np.linalg.norm(values.reshape(len(values), -1), axis=1)


def _statistics(side: Side, power: Float[np.ndarray, "n bands"]) -> Float[np.ndarray, "n 8"]:
    """The statistics of `PairMeasures.changes`."""
    colors = np.asarray(side.thumbnails).reshape(len(power), -1, 3).swapaxes(1, 2).copy()
    chroma = np.ptp(colors, axis=1).mean(axis=1)
    fine = np.sqrt(power[:, -1]) / _WINDOW**2
    return np.column_stack([colors.mean(axis=2), colors.std(axis=2), chroma, fine])


def _likeness(
    before: Float[np.ndarray, "n 16 16"], after: Float[np.ndarray, "n 16 16"]
) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """The correlation of edges as the targets stand, and at best in another pose."""
    edges = _edges(before)
    likeness, turned = np.abs(np.vecdot(edges, _edges(after))), np.zeros(len(edges))
    if (unsure := likeness < _SURE).any():
        others = [_edges(pose) for pose in poses_of(after[unsure], axes=(1, 2))[1:]]
        turned[unsure] = np.vecdot(edges[unsure], others).max(axis=0)
    return likeness, turned


def _edges(thumbnails: Float[np.ndarray, "n 16 16"]) -> Float[np.ndarray, "n 480"]:
    """Unit vectors of edges, which a change of exposure or tone hardly moves."""
    values = np.sqrt(thumbnails)
    edges = np.hstack([np.diff(values, axis=axis).reshape(len(values), -1) for axis in (1, 2)])
    edges = np.copysign(np.sqrt(np.abs(edges)), edges)  # One strong edge must not decide.
    edges -= edges.mean(axis=1, keepdims=True)
    return edges / np.maximum(_length(edges), 1e-12)[:, None]


def _shifts(
    cross: np.ndarray, windows: list[np.ndarray], sides: list[Side]
) -> Float[np.ndarray, " n"]:
    """The shift in the windows or, if it is too large for them, in the grids."""
    shifts = _clear_shifts(cross, *windows)
    if (unclear := np.isnan(shifts)).any():
        lights = (np.asarray(side.levels)[unclear].astype(np.float32) for side in sides)
        first, second = (np.sqrt(_halved(light)) for light in lights)
        steps = 2 * _clear_shifts(spectra(first) * spectra(second).conj(), first, second)
        shifts[unclear] = np.where(steps <= _SMALL_SHIFT, steps, np.nan)
    return shifts


def _clear_shifts(
    cross: np.ndarray, first: Shaped[np.ndarray, "n *k h w"], second: Shaped[np.ndarray, "n *k h w"]
) -> Float[np.ndarray, " n"]:
    """The length of each clear shift, or NaN. Unlike a blur's peak, it must improve the match."""
    shifts, peaks = peak_shift(cross, first.shape[-2:])
    clear = peaks > CLEAR_PEAK
    for row in np.flatnonzero(clear & shifts.any(axis=1)):
        here, there = (
            (..., *(slice(max(step, 0), min(step, 0) or None) for step in sign * shifts[row]))
            for sign in (1, -1)
        )
        moved = _correlation(first[row][here], second[row][there])
        still = max(_correlation(first[row][part], second[row][part]) for part in (here, there))
        clear[row] = moved > still
    return np.where(clear, np.abs(shifts).max(axis=1), np.nan)


def _correlation(*sides: Shaped[np.ndarray, "*k h w"]) -> float:
    a, b = ((side - side.mean(axis=(-2, -1), keepdims=True)).ravel() for side in sides)
    return float(a @ b / np.sqrt((a @ a) * (b @ b) + 1e-12))


def _blur(shared: np.ndarray, before: np.ndarray, after: np.ndarray) -> Float[np.ndarray, " n"]:
    """Regresses the input on the target in each band, which the input's noise cannot bias."""
    coherent = shared > 0.4 * np.sqrt(before * after)
    slopes = np.where(coherent, shared / after, 0)
    return np.where(coherent[:, 0], slopes.max(axis=1) / np.maximum(slopes[:, 0], 1e-12), 1)


def _by_band(spectrum: Float[np.ndarray, "n 48 25"]) -> Float[np.ndarray, "n bands"]:
    return spectrum.reshape(len(spectrum), -1) @ _band_members()


@functools.cache
def _band_members() -> Float[np.ndarray, "1200 bands"]:
    down, across = np.fft.fftfreq(_WINDOW), np.fft.rfftfreq(_WINDOW)
    band = np.digitize(_WINDOW * np.hypot(down[:, None], across).ravel() + 1e-6, _BANDS)
    return (band[:, None] == np.arange(1, len(_BANDS))).astype(np.float32)
