"""The result of `enhance`: its tables, its findings, and a page that shows a few of its photos."""

import dataclasses
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from cardie_jax.data.source import Source
from cardie_jax.files.decoders import is_video
from cardie_jax.files.reading import read_image
from cardie_jax.files.writing import write_table
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.drawing import picture
from cardie_jax.report.formatting import skipped_findings, skipped_section
from cardie_jax.report.page import Gallery, Page, Picture, Reported, Section
from cardie_jax.wording import count, listing

_SHOWN = 5


@dataclasses.dataclass
class EnhanceResult(Reported):
    """The files that `enhance` went through, and their results."""

    images: pd.DataFrame
    """A row for each photo or video: `image`, its `output` below `folder`, its `long_side`, whether
    values were `clipped` on reading it, and whether its light is `unlike_training`, which only a
    training run's workdir can tell. A router adds `enhancer`."""
    skipped: pd.DataFrame
    """The files that could not be used, with the reasons."""
    folder: Path | None
    """The folder of the output files; None without a workdir."""
    pixels: dict[str, np.ndarray] = dataclasses.field(repr=False)
    """Without a workdir, each photo's result (of its first page), with grey and alpha kept."""
    source: Source = dataclasses.field(repr=False)
    fitted_size: tuple[int, int] | None = None
    """The height and width at which a look's local filter was fitted."""

    @property
    def choices(self) -> pd.DataFrame:
        """The enhancer that a router chose for each photo; empty for other operators."""
        return self.images.reindex(columns=["image", "enhancer"]).dropna()

    @property
    def unfamiliar(self) -> pd.DataFrame:
        """The photos whose light is unlike anything that the network was trained on."""
        return self.images.loc[self.images["unlike_training"], ["image", "output"]]

    @property
    def findings(self) -> list[str]:
        """The sentences that the command prints."""
        images, findings = self.images, skipped_findings(self.skipped)
        if chosen := Counter(self.choices["enhancer"]).most_common():
            shares = listing([f"{name} for {number:,}" for name, number in chosen])
            findings.append(f"The router chose {shares}; choices.csv lists them.")
        if names := self.unfamiliar["image"].tolist():
            findings.append(
                f"The light of {listing(names, 5)} is unlike anything in training, so look at "
                "these results first; unfamiliar.csv lists them."
            )
        if (size := self.fitted_size) and (large := sum(images["long_side"] > 1.5 * max(size))):
            findings.append(
                f"The look's filter was fitted at up to {max(size)} pixels a side, so its gain was "
                f"not measured at the size of {count(large, 'larger file')}: shrink them first."
            )
        if clipped := images["clipped"].sum():
            findings.append(
                f"Values below black or above white were clipped in {count(clipped, 'image')}."
            )
        if len(renamed := images[images["image"] != images["output"]]):
            image, output = renamed.iloc[0][["image", "output"]]
            findings.append(
                f"The format of {count(len(renamed), 'file')} is not written or cannot hold the "
                f"result, so {image} became {output}{', and so on' * (len(renamed) > 1)}."
            )
        kinds = Counter("video" if is_video(name) else "image" for name in images["image"])
        total = listing([count(number, kind) for kind, number in sorted(kinds.items())])
        return [
            *findings,
            f"Wrote {total} to {self.folder}" if self.folder else f"Enhanced {total}.",
        ]

    def write(self, workdir: Workdir) -> list[str]:
        """Writes the tables beside the images, and returns the findings."""
        write_table(workdir / "skipped.csv", self.skipped)
        if len(self.choices):
            write_table(workdir / "choices.csv", self.choices)
        if len(self.unfamiliar):
            write_table(workdir / "unfamiliar.csv", self.unfamiliar)
        return self.findings

    def report(self) -> Page:
        photos = self.images[~self.images["image"].map(is_video)]
        spread = photos[:: max(len(photos) // _SHOWN, 1)]
        sections = [
            Section(
                "Light unlike the training's", self._gallery(self.unfamiliar, "The first few.")
            ),
            Section("Before and after", self._gallery(spread, "Evenly spaced through the set.")),
            skipped_section(self.skipped),
        ]
        return Page("Enhanced photos", self.findings, sections)

    def _gallery(self, photos: pd.DataFrame, caption: str) -> list[Gallery]:
        rows: dict[str, list[Picture]] = {"Input": [], "Result": []}
        for name, output in photos[["image", "output"]][:_SHOWN].to_numpy():
            rows["Input"].append(picture(name, self.source.read(name).pixels, height=120))
            rows["Result"].append(picture(output, self._result(name, output), height=120))
        return [Gallery("", caption, rows)] if len(photos) else []

    def _result(self, name: str, output: str) -> np.ndarray:
        if self.folder:
            return read_image(self.folder / output)
        page = self.pixels[name]
        return page[..., [0, 1, 2] if page.shape[-1] >= 3 else [0, 0, 0]]
