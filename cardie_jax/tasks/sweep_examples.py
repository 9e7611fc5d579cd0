"""A few of a sweep's photos in every version, for its report."""

import numpy as np

from cardie_jax.analysis.sweep import Cell, Sweep
from cardie_jax.data.framing import frame
from cardie_jax.data.labelled import Labelled
from cardie_jax.imaging.sampling import centres
from cardie_jax.report.adverse_pictures import Example, Version
from cardie_jax.tasks.grid import Grid

_PHOTOS = 2


def examples(grid: Grid, images: Labelled, sweep: Sweep) -> list[Example]:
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
