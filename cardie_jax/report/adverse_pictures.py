"""The example grids of the adverse study: Figures 1, 3 and 4 of Sanderson and Hasan."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from cardie_jax.analysis.sweep import Cell, Record
from cardie_jax.data.srgb import as_dtype
from cardie_jax.report.drawing import BLUE, ORANGE, picture
from cardie_jax.report.page import Gallery
from cardie_jax.report.wording import listing

SHOWN_SCORE = 0.25
_SMALL, _LARGE = 188, 460
"""The long side of a picture."""


class Version(NamedTuple):
    """A photo as a model saw it in one cell, and its row of that cell's record."""

    pixels: Float[np.ndarray, "h w 3"]
    record: Record


class Example(NamedTuple):
    """A photo's versions. `size` is its height and width before any stretch."""

    name: str
    size: tuple[int, ...] | None
    versions: dict[Cell, Version]
    classes: Sequence[str]


def example_grid(example: Example) -> Gallery:
    """A row for each enhancer and a column for each condition, with the model's answers drawn."""
    rows: dict[str, list] = {}
    for cell, version in example.versions.items():
        drawn = _annotated(example, version, _SMALL)
        title = f"{cell.condition}, {cell.enhancer}"
        rows.setdefault(cell.enhancer, []).append(picture(title, drawn, height=len(drawn)))
    conditions = list(dict.fromkeys(cell.condition for cell in example.versions))
    marks = (
        f"Numbers are the rank that {cell.model} gives the true class."
        if "rank" in version.record
        else f"Boxes are those that {cell.model} scores above {SHOWN_SCORE}."
    )
    return Gallery(example.name, f"From the left: {listing(conditions, 99)}. {marks}", rows)


def detections(examples: Sequence[Example]) -> list[Gallery]:
    """The original photos with named boxes, if the model is a detector."""
    originals = [(example, next(iter(example.versions.values()))) for example in examples]
    drawn = [(e.name, _annotated(e, v, _LARGE, True)) for e, v in originals if "boxes" in v.record]
    pictures = [picture(name, pixels, height=len(pixels)) for name, pixels in drawn]
    return [Gallery("Detections", "on the original photos", {"": pictures})] if drawn else []


def _annotated(example: Example, version: Version, side: int, named: bool = False) -> np.ndarray:
    sides = np.array(example.size or version.pixels.shape[:2])[::-1]
    size = tuple(np.rint(side * np.maximum(sides / sides.max(), 0.4)).astype(int).tolist())
    image = Image.fromarray(as_dtype(version.pixels.clip(0, 1), np.uint8)).resize(size)
    draw, record = ImageDraw.Draw(image), version.record
    if "rank" in record:
        _tag(draw, (3, 2), str(record["rank"] + 1), ORANGE if record["rank"] else BLUE)
        return np.asarray(image)
    for i in np.flatnonzero(record["scores"] > SHOWN_SCORE)[::-1]:
        corners = np.sort(record["boxes"][i].reshape(2, 2) * size, axis=0).ravel().tolist()
        draw.rectangle(corners, outline=ORANGE, width=1 + named)
        if named:
            _tag(draw, (corners[0] + 2, corners[1]), example.classes[record["classes"][i]], BLUE)
    return np.asarray(image)


def _tag(draw: ImageDraw.ImageDraw, at: tuple[float, float], text: str, color: str) -> None:
    left, top, right, bottom = draw.textbbox(at, text, font_size=12)
    draw.rectangle((left - 2, top - 2, right + 2, bottom + 2), color)
    draw.text(at, text, "black" if color == ORANGE else "white", font_size=12)
