"""Writes an operator, a classifier or a detector in files that run without JAX."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cardie_jax.data.source import ReadSettings, Source
from cardie_jax.enhancing.adapters import Image, convert
from cardie_jax.enhancing.cube import MAX_SIDE
from cardie_jax.enhancing.exporting import (
    Size,
    operator_to_cube,
    operator_to_onnx,
    recogniser_to_onnx,
)
from cardie_jax.enhancing.operators import is_built_in, load_operator
from cardie_jax.errors import UserError, require
from cardie_jax.files.ledger import read_record
from cardie_jax.files.paths import as_path
from cardie_jax.files.reading import Photo
from cardie_jax.harness.presets import configure
from cardie_jax.harness.running import TaskWithResult
from cardie_jax.harness.settings import group, path_field
from cardie_jax.harness.workdir import Workdir
from cardie_jax.imaging.picture import PictureMask
from cardie_jax.imaging.sampling import centres
from cardie_jax.models.zoo import ZOO
from cardie_jax.report.exported import CUBE, MODEL, ExportResult
from cardie_jax.robustness.settings import frame_size
from cardie_jax.wording import count

_CUBE_PHOTOS, _CHECKED_PHOTOS = 64, 4


@dataclasses.dataclass(init=False)
class ExportConfig(TaskWithResult[ExportResult]):
    """The settings of `export`."""

    writes = (MODEL, CUBE, "files.csv")

    operator: Any = path_field()
    """Whatever enhance takes as its operator; or a classifier or detector, by its name or as the
    workdir of train_classifier or of tune with adapt=norms."""
    network: Any = path_field()
    """Your own network, as file.py:Name, if the training run in operator used one."""
    weights: str = path_field()
    """The weights of a classifier or detector, if they are not the published ones."""
    size: str = "0"
    """The one size that the model takes, as a side or as in 480x640, the height first; 0 leaves
    it free, or gives a classifier or detector its usual size."""
    cube_size: int = 0
    """The nodes along each axis of look.cube; 0 takes the first close enough of 33, 65, 129."""

    files: ReadSettings = group(ReadSettings)

    def compute(self, workdir: Workdir | None) -> ExportResult:
        """Makes and checks the files."""
        require(
            self.cube_size == 0 or 2 <= self.cube_size <= MAX_SIDE,
            f"A cube has 2 to {MAX_SIDE} nodes a side: use cube_size=33, or 0 to have it chosen.",
        )
        size = frame_size(self.size)
        photos = _Photos(Source(self.files, videos="frames") if self.files.inputs else None)
        result = ExportResult(folder=workdir.location if workdir else None)
        if _is_recogniser(self.operator):
            self._export_recogniser(size, photos, result)
        else:
            self._export_operator(size, photos, result)
        result.notes += photos.skipped_notes()
        return result

    def _export_operator(self, size: Size | None, photos: _Photos, result: ExportResult) -> None:
        operator = load_operator(self.operator, network=self.network)
        if operator.pointwise and (self.files.inputs or not operator.adaptive):
            result.cube = operator_to_cube(operator, photos.for_cube, self.cube_size)
        elif operator.pointwise:
            result.notes.append(
                f"{operator.name} adapts to each photo. For a look.cube of what it does to one "
                "photo or clip, set inputs to that file."
            )
        try:
            result.model = operator_to_onnx(operator, size, photos.for_checks())
        except UserError as error:
            if not result.cube:
                raise
            result.notes.append(f"There is no model.onnx. {error}")
        if operator.fitted_size:
            height, width = operator.fitted_size
            result.notes.append(
                f"The look's filter was fitted on photos scaled to fit {height}×{width} pixels, "
                "so scale yours alike before it."
            )

    def _export_recogniser(self, size: Size | None, photos: _Photos, result: ExportResult) -> None:
        from cardie_jax.robustness.networks import network_function

        function, network = network_function(str(self.operator), self.weights)
        size = size or (network.info.preprocessing.size,) * 2
        outputs = ["boxes", "scores"] if network.info.task == "detection" else ["logits"]
        metadata = {"imgsz": repr(list(size))}  # These two entries follow Ultralytics' files.
        if not isinstance(network.classes, int):
            metadata["names"] = repr(dict(enumerate(network.classes)))
        result.model = recogniser_to_onnx(
            str(self.operator), function, outputs, size, photos.for_checks(), metadata
        )


class _Photos:
    """Photos and video frames, spread evenly through the inputs. There may be none."""

    def __init__(self, source: Source | None) -> None:
        self._source = source

    def for_checks(self) -> list[Image]:
        return [photo.pixels for photo in self._spread(_CHECKED_PHOTOS)]

    def for_cube(self) -> Iterator[tuple[Image, PictureMask]]:
        """In the dtype of the first, so that decisions on them can be averaged."""
        dtype = None
        for photo in self._spread(_CUBE_PHOTOS):
            dtype = photo.pixels.dtype if dtype is None else dtype
            same = photo.pixels.dtype == dtype
            yield photo.pixels if same else np.asarray(convert(photo.pixels, dtype)), photo.mask

    def skipped_notes(self) -> list[str]:
        reasons = dict(self._source.skipped if self._source else [])
        if not reasons:
            return []
        name, reason = next(iter(reasons.items()))
        return [f"Skipped {count(len(reasons), 'file')} of the inputs, such as {name}: {reason}"]

    def _spread(self, most: int) -> Iterator[Photo]:
        if source := self._source:
            names = [source.names[at] for at in np.unique(centres(len(source.names), most))]
            yield from (photo for _, photo in source.map(source.read, "Reading", names, ahead=1))


def _is_recogniser(entry: Any) -> bool:
    if not isinstance(entry, str | Path) or not entry or is_built_in(str(entry)):
        return False
    if entry in ZOO or (as_path(entry) / "norms.json").is_file():
        return True
    record = read_record(as_path(entry)) if as_path(entry).is_dir() else {}
    return record.get("task") == "ClassifierConfig"


def export(
    operator: Any, *, workdir: str | Path | None = None, overwrite: bool = False, **settings: Any
) -> ExportResult:
    """Makes model.onnx and, for a colour mapping, look.cube, and checks both.

    Args:
        operator: A name or path, as on the command line; or a network, a `Look`, a `Router`, or
            a JAX function from a uint8 batch of images to a batch of the same shape.
        workdir: Where to write the files. Without it, they are only returned, as `contents`.
        overwrite: Whether to replace another config's results there.
        **settings: Any setting of the command, such as `size`, `inputs` or `network`.
    """
    config = configure("export", ExportConfig, {"operator": operator, **settings})
    return config.call(workdir, overwrite)
