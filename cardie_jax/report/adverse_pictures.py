"""Photos as a model saw them, with its answers drawn in, as in Sanderson and Hasan's figures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from cardie_jax.analysis.detection import Objects
from cardie_jax.data.framing import frame
from cardie_jax.data.labelled_sets import LabelledSet
from cardie_jax.files.srgb import as_dtype
from cardie_jax.imaging.sampling import centres
from cardie_jax.report.drawing import BLUE, ORANGE, PALETTE, picture
from cardie_jax.report.page import Gallery
from cardie_jax.robustness.results import ORIGINAL, Cell, CellScores, Sweep
from cardie_jax.wording import listing

if TYPE_CHECKING:
    from cardie_jax.robustness.grid import Grid

SHOWN_SCORE = 0.25
_SMALL, _LARGE = 188, 460
"""The long side of a picture."""
_PHOTOS = 2


class CellPhoto(NamedTuple):
    """A photo as a model saw it in one cell, and its row of that cell's record."""

    pixels: Float[np.ndarray, "h w 3"]
    record: CellScores


class SweepExample(NamedTuple):
    """A photo's versions. `size` is its height and width before any stretch."""

    name: str
    size: tuple[int, ...] | None
    versions: dict[Cell, CellPhoto]
    classes: Sequence[str]
    truth: Any


def sweep_examples(grid: Grid, images: LabelledSet, sweep: Sweep) -> list[SweepExample]:
    """Evenly spaced photos in every cell of the first model."""
    cells = [cell for cell in grid.cells if cell.model == grid.cells[0].model]
    chosen = centres(len(sweep.truths), min(_PHOTOS, len(sweep.truths)))
    return [example(grid, images, sweep, index, cells) for index in chosen]


def example(
    grid: Grid, images: LabelledSet, sweep: Sweep, index: int, cells: Sequence[Cell]
) -> SweepExample:
    """The photo at `index` of a sweep, in `cells` of one model."""
    name, framing = sweep.names[index], grid.models[cells[0].model].framing
    framed = frame(photo := images.read(name), framing)
    left, top, width, height = framed.windows[0]
    rows, columns = slice(max(top, 0), top + height), slice(max(left, 0), left + width)
    versions = {
        cell: CellPhoto(
            np.asarray(pixels)[0, rows, columns],
            {field: values[index] for field, values in sweep.records[cell].items()},
        )
        for [cell], pixels in grid.versions(framed, [name], cells)
    }
    size = None if framing.fit == "crop" else photo.shape[:2]
    return SweepExample(name, size, versions, images.labels.classes, sweep.truths[index])


def example_grid(example: SweepExample) -> Gallery:
    """A row for each enhancer and a column for each condition, with the model's answers drawn."""
    rows: dict[str, list] = {}
    for cell, version in example.versions.items():
        drawn = _annotated(example, version, _SMALL)
        title = f"{cell.condition}, {cell.enhancer}"
        rows.setdefault(cell.enhancer, []).append(picture(title, drawn, height=len(drawn)))
    conditions = list(dict.fromkeys(cell.condition for cell in example.versions))
    caption = f"From the left: {listing(conditions, 99)}. {_legend(cell.model, version)}"
    return Gallery(example.name, caption, rows)


def before_and_after(example: SweepExample) -> Gallery:
    """A photo's versions side by side, large enough to read the names of its boxes."""
    pictures = []
    for cell, version in example.versions.items():
        drawn = _annotated(example, version, _LARGE, True)
        pictures.append(picture(f"{example.name}, {cell.enhancer}", drawn, height=len(drawn)))
    light = "" if cell.condition == ORIGINAL else f", under {cell.condition}"
    caption = f"Before and after{light}. {_legend(cell.model, version)}"
    return Gallery(example.name, caption, {"": pictures})


def _legend(model: str, version: CellPhoto) -> str:
    if "rank" in version.record:
        return f"Numbers are the rank that {model} gives the true class."
    return f"Blue boxes are the labels, and {model} scores the orange ones above {SHOWN_SCORE}."


def detections(examples: Sequence[SweepExample]) -> list[Gallery]:
    """The original photos with named boxes, if the model is a detector."""
    originals = [(example, next(iter(example.versions.values()))) for example in examples]
    drawn = [(e.name, _annotated(e, v, _LARGE, True)) for e, v in originals if "boxes" in v.record]
    pictures = [picture(name, pixels, height=len(pixels)) for name, pixels in drawn]
    return [Gallery("Detections", "on the original photos", {"": pictures})] if drawn else []


def _annotated(
    example: SweepExample, version: CellPhoto, side: int, named: bool = False
) -> np.ndarray:
    sides = np.array(example.size or version.pixels.shape[:2])[::-1]
    size = tuple(np.rint(side * np.maximum(sides / sides.max(), 0.4)).astype(int).tolist())
    image = Image.fromarray(as_dtype(version.pixels.clip(0, 1), np.uint8)).resize(size)
    draw, record = ImageDraw.Draw(image), version.record
    if "rank" in record:
        _tag(draw, (3, 2), str(record["rank"] + 1), ORANGE if record["rank"] else BLUE)
        return np.asarray(image)

    def outline(box: np.ndarray, color: str, width: int) -> tuple[float, float]:
        corners = np.sort(box.reshape(2, 2) * size, axis=0).ravel().tolist()
        draw.rectangle(corners, outline=color, width=width)
        return corners[0] + 2, corners[1]

    for box in example.truth.boxes if isinstance(example.truth, Objects) else []:
        outline(box, PALETTE[4], 1)
    for i in np.flatnonzero(record["scores"] > SHOWN_SCORE)[::-1]:
        corner = outline(record["boxes"][i], ORANGE, 1 + named)
        if named:
            text = f"{example.classes[record['classes'][i]]} {record['scores'][i]:.2f}"
            _tag(draw, corner, text, ORANGE)
    return np.asarray(image)


def _tag(draw: ImageDraw.ImageDraw, at: tuple[float, float], text: str, color: str) -> None:
    left, top, right, bottom = draw.textbbox(at, text, font_size=12)
    draw.rectangle((left - 2, top - 2, right + 2, bottom + 2), color)
    draw.text(at, text, "black" if color == ORANGE else "white", font_size=12)
