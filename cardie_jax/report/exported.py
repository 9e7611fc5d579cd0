"""The result of `export`: its files, how exact each is, and the sentences that say so."""

import dataclasses
from pathlib import Path

import pandas as pd

from cardie_jax.enhancing.exporting import CUBE_TOLERANCE, CubeFile, OnnxFile
from cardie_jax.files.writing import write_bytes, write_table
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.page import Page, Reported
from cardie_jax.wording import count, listing

MODEL, CUBE = "model.onnx", "look.cube"


@dataclasses.dataclass(repr=False)
class ExportResult(Reported):
    """The files that `export` made."""

    folder: Path | None
    """The folder of the files; None without a workdir."""
    model: OnnxFile | None = None
    cube: CubeFile | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    """Sentences on what was not made, and on how to use what was."""

    @property
    def contents(self) -> dict[str, bytes]:
        """The bytes of each file, by its name. ONNX Runtime opens a model's bytes as they are."""
        made = {MODEL: self.model, CUBE: self.cube}
        return {name: file.data for name, file in made.items() if file}

    @property
    def files(self) -> pd.DataFrame:
        """A row for each `file`, with the `shape` of a model's input or of a cube's lattice.

        `error` is the largest found, in 8-bit levels; for a classifier or detector, it is a share
        of the largest output. `photo_error` is that of a cube on the inputs.
        """
        rows: list[tuple] = []
        if model := self.model:
            rows.append((MODEL, "x".join(map(str, model.shape)), model.error, None))
        if cube := self.cube:
            rows.append((CUBE, "x".join([str(cube.side)] * 3), cube.error, cube.photo_error))
        return pd.DataFrame(rows, columns=["file", "shape", "error", "photo_error"])

    @property
    def findings(self) -> list[str]:
        """The sentences that the command prints."""
        findings = [_describe_model(self.model)] if self.model else []
        findings += _describe_cube(self.cube) if self.cube else []
        written = [f"Wrote {listing(list(self.contents))} to {self.folder}"] if self.folder else []
        return [*findings, *self.notes, *written]

    def write(self, workdir: Workdir) -> list[str]:
        """Writes the files and their table, and returns the findings."""
        for name, data in self.contents.items():
            write_bytes(workdir / name, data)
        write_table(workdir / "files.csv", self.files)
        return self.findings

    def report(self) -> Page:
        return Page("Exported files", self.findings, [])


def _describe_model(model: OnnxFile) -> str:
    shape = ", ".join(map(str, model.shape))
    if model.outputs == ("enhanced",):
        gives, agrees = "the same", f"to {count(max(round(model.error), 1), 'level')} of 255"
    else:
        gives, agrees = listing(model.outputs), f"to {model.error:.0e} of its largest output"
    return (
        f"{MODEL} takes float32 RGB on [0, 1] as ({shape}) and gives {gives}. In ONNX Runtime it "
        f"agrees with our own result {agrees}."
    )


def _describe_cube(cube: CubeFile) -> list[str]:
    findings = [
        f"{CUBE} has {cube.side}³ nodes, and is at most {cube.error:.1f} levels from "
        f"{'the mean mapping of the inputs' if cube.frozen else 'the mapping'} on any 8-bit colour."
    ]
    if cube.photo_error is not None:
        findings.append(
            f"On {count(cube.photos, 'image')} of the inputs, its largest difference from the "
            f"operator is {cube.photo_error:.0f} of 255."
        )
    if cube.photos > 1 and cube.frozen and (cube.photo_error or 0) > 2 * CUBE_TOLERANCE:
        findings[-1] += " The operator adapts to each image, which one table cannot do."
    return findings
