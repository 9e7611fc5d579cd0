"""Chooses the images that a report shows while a set is scored, and keeps small views of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import PIL.Image
from jaxtyping import Float, UInt8

from cardie_jax.files.srgb import as_dtype
from cardie_jax.imaging.measures.tiles import Image
from cardie_jax.imaging.sampling import centres, take_pixels

TARGET = None
"""The key of the target among an image's views, which no method's name can equal."""
CROP = 160
_SLIDER_SIDE = 640
_MAP_SIDE = 240
_DISPUTED = 2


class View(NamedTuple):
    """One version of an image, reduced."""

    whole: UInt8[np.ndarray, "h w 3"]
    crop: UInt8[np.ndarray, "side side 3"] | None
    """Pixels at full size; None for a version of another size than the rest."""
    error: Float[np.ndarray, "rows columns"] | None
    """The root mean square error over the channels, on a grid of pixels."""


class Example(NamedTuple):
    """An image that a report shows."""

    image: str
    reasons: list[tuple[str, str]]
    """Why it was chosen: best or worst with a method's name, or disputed with ""."""
    scores: Mapping[str, float]
    views: Mapping[str | None, View]


class ExampleChooser:
    """Keeps each method's best and worst image so far, and the most disputed images.

    Args:
        methods: The methods' names.
        sign: 1 if a higher score is better, or else -1.
    """

    def __init__(self, methods: Sequence[str], sign: int) -> None:
        self._methods, self._sign = methods, sign
        self._leaders: dict[tuple[str, str], list[tuple[float, str]]] = defaultdict(list)
        self._kept: dict[str, Example] = {}

    def offer(
        self, image: str, views: Mapping[str | None, Image], scores: Mapping[str, float]
    ) -> None:
        """Considers an image, with its versions and each method's score."""
        merits = np.array([self._sign * scores[method] for method in self._methods])
        if np.isnan(merits).any():
            return
        claims = {("disputed", ""): np.ptp(merits)} if np.ptp(merits) > 0 else {}
        for method, merit in zip(self._methods, merits, strict=True):
            claims |= {("worst", method): -merit, ("best", method): merit}
        for reason, claim in claims.items():
            ranked = sorted([*self._leaders[reason], (claim, image)], key=lambda pair: -pair[0])
            self._leaders[reason] = ranked[: _DISPUTED if reason[0] == "disputed" else 1]
        leading = {name for leaders in self._leaders.values() for _, name in leaders}
        self._kept = {name: example for name, example in self._kept.items() if name in leading}
        if image in leading:
            self._kept[image] = Example(image, [], scores, _reduced(views))

    def chosen(self) -> list[Example]:
        """The examples, each once, with the disputed ones first."""
        reasons = defaultdict(list)
        for reason in sorted(self._leaders, key=lambda reason: reason[0] != "disputed"):
            for _, image in self._leaders[reason]:
                reasons[image].append(reason)
        return [self._kept[image]._replace(reasons=found) for image, found in reasons.items()]


def _reduced(views: Mapping[str | None, Image]) -> dict[str | None, View]:
    """Every version is cropped at one place: where the target, or the last result, has detail."""
    reference = [*views.values()][-1]
    height, width, _ = reference.shape
    scale = min(_MAP_SIDE / max(height, width), 1)
    rows, columns = (centres(side, max(round(side * scale), 1)) for side in (height, width))

    def grid(image: Image) -> np.ndarray:
        return as_dtype(take_pixels(image, rows, columns), np.float32)

    expected = grid(reference)
    window = _busiest_window(expected, rows, columns, reference.shape)

    def view(key: str | None, image: Image) -> View:
        if image.shape != reference.shape:
            return View(_shrunk(image), None, None)
        compared = TARGET in views and key is not TARGET
        error = np.sqrt(np.square(grid(image) - expected).mean(axis=-1)) if compared else None
        return View(_shrunk(image), as_dtype(image[window], np.uint8).copy(), error)

    return {key: view(key, image) for key, image in views.items()}


def _busiest_window(
    grid: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]
) -> tuple[slice, ...]:
    from scipy.ndimage import laplace, uniform_filter

    reach = max(round(CROP * len(rows) / shape[0]), 1)
    detail = uniform_filter(np.abs(laplace(grid.mean(axis=-1))), reach, mode="constant")
    y, x = np.unravel_index(detail.argmax(), detail.shape)
    corners = (rows[y], shape[0]), (columns[x], shape[1])
    starts = (max(min(centre - CROP // 2, side - CROP), 0) for centre, side in corners)
    return tuple(slice(start, start + CROP) for start in starts)


def _shrunk(image: Image) -> UInt8[np.ndarray, "h w 3"]:
    step = max(max(image.shape) // (2 * _SLIDER_SIDE), 1)
    small = PIL.Image.fromarray(as_dtype(image[::step, ::step], np.uint8))
    small.thumbnail((_SLIDER_SIDE, _SLIDER_SIDE))
    return np.asarray(small)
