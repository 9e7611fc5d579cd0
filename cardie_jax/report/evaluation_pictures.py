"""An evaluation's examples: a slider, and each version whole, at full size and as an error map."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from cardie_jax.evaluation.examples import TARGET, Example, View
from cardie_jax.evaluation.methods import INPUTS_METHOD
from cardie_jax.evaluation.metrics import METRICS
from cardie_jax.report.drawing import image_uri, picture
from cardie_jax.report.formatting import number
from cardie_jax.report.page import Block, Text
from cardie_jax.wording import listing

_BRIGHTEST_ERROR = 0.5
_HEAT = np.array([[0, 0, 8], [90, 20, 110], [200, 60, 70], [250, 160, 20], [255, 255, 200]])


class _Column(NamedTuple):
    """One version of an image. Its pictures are data URIs, and empty where there is none."""

    name: str
    score: str
    whole: str
    crop: str
    error: str


@dataclasses.dataclass(frozen=True)
class _Versions:
    """The block that templates/versions.html renders."""

    template: ClassVar[str] = "versions"

    image: str
    reasons: str
    slider: Mapping[str, str]
    """The names and pictures on the slider's left and right."""
    columns: Sequence[_Column]


def example_blocks(examples: Sequence[Example], metric: str) -> list[Block]:
    """The pictures of the images that `metric` chose."""
    key = (
        f"The images are chosen by {METRICS[metric].title}. Drag across a large picture to compare "
        "its two versions. Below it, each version is shown whole and as a crop at full size."
    )
    if any(TARGET in example.views for example in examples):
        key += f" The last row maps its error, from black at 0 to white at {_BRIGHTEST_ERROR}."
    return [Text(key), *(_versions(example, metric) for example in examples)] if examples else []


def _versions(example: Example, metric: str) -> _Versions:
    """A disputed image shows every method, and any other the methods that chose it."""
    kind, methods = METRICS[metric], [name for name in example.scores if name != INPUTS_METHOD]
    if ("disputed", "") in example.reasons:
        ranked = sorted(methods, key=lambda name: kind.sign * example.scores[name])
        sides = ranked[0], ranked[-1]
    else:
        methods = list(dict.fromkeys(method for _, method in example.reasons))
        sides = INPUTS_METHOD, methods[0]
    columns = [
        _column("target", "", view)
        if name is TARGET
        else _column(name, number(example.scores[name], f".{kind.digits}f") + kind.unit, view)
        for name, view in example.views.items()
        if name in (INPUTS_METHOD, TARGET, *methods)
    ]
    slider = {name: _jpeg(example.views[name].whole, 88) for name in sides}
    return _Versions(example.image, _reasons(example.reasons), slider, columns)


def _reasons(reasons: Sequence[tuple[str, str]]) -> str:
    parts = ["the methods disagree most"] if ("disputed", "") in reasons else []
    for kind in ("best", "worst"):
        if methods := [method for reason, method in reasons if reason == kind]:
            parts.append(f"the {kind} image of {listing(methods)}")
    return "; ".join(parts)


def _column(name: str, score: str, view: View) -> _Column:
    crop = "" if view.crop is None else _jpeg(view.crop, 97)
    error = "" if view.error is None else _jpeg(_heat(view.error), 80)
    return _Column(name, score, picture(name, view.whole, height=160).uri, crop, error)


def _heat(error: Float[np.ndarray, "h w"]) -> UInt8[np.ndarray, "h w 3"]:
    """The colours are spaced by the error's square root, so that small errors show too."""
    stops = _BRIGHTEST_ERROR * np.linspace(0, 1, len(_HEAT)) ** 2
    return np.dstack([np.interp(error, stops, channel) for channel in _HEAT.T]).astype(np.uint8)


def _jpeg(pixels: UInt8[np.ndarray, "h w 3"], quality: int) -> str:
    """A data URI of the pixels at their own size, with colour at full resolution."""
    return image_uri(pixels, "jpeg", quality=quality, subsampling=0)
