"""The example grids of the adverse study: Figures 1, 3 and 4 of Sanderson and Hasan."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from cardie_jax.data.framing import frame
from cardie_jax.data.labelled_sets import LabelledSet
from cardie_jax.files.srgb import as_dtype
from cardie_jax.imaging.sampling import centres
from cardie_jax.report.drawing import BLUE, ORANGE, picture
from cardie_jax.report.page import Gallery
from cardie_jax.robustness.grid import Grid
from cardie_jax.robustness.results import Cell, CellScores, Sweep
from cardie_jax.wording import listing

SHOWN_SCORE = 0.25
_SMALL, _LARGE = 188, 460
"""The long side of a picture."""


class Version(NamedTuple):
    """A photo as a model saw it in one cell, and its row of that cell's record."""

    pixels: Float[np.ndarray, "h w 3"]
    record: CellScores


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


_PHOTOS = 2


def examples(grid: Grid, images: LabelledSet, sweep: Sweep) -> list[Example]:
    """What the first model was shown, and what it made of it."""
    name, model = next(iter(grid.models.items()))
    cells = [cell for cell in grid.cells if cell.model == name]

    def example(index: int) -> Example:
        photo = images.read(sweep.names[index])
        framed = frame([photo], model.framing)
        left, top, width, height = framed.windows[0]
        rows, columns = slice(max(top, 0), top + height), slice(max(left, 0), left + width)
        versions = {
            cell: Version(np.asarray(pixels)[0, rows, columns], _row(sweep, cell, index))
            for [cell], pixels in grid.versions(framed, cells)
        }
        size = None if model.framing.fit == "crop" else photo.shape[:2]
        return Example(sweep.names[index], size, versions, images.labels.classes)

    return list(map(example, centres(len(sweep.names), min(_PHOTOS, len(sweep.names)))))


def _row(sweep: Sweep, cell: Cell, index: int) -> dict[str, np.ndarray]:
    return {field: values[index] for field, values in sweep.records[cell].items()}
