"""The audit: describes, clusters, tests relevance, checks health, and writes the resampling."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from cardie_jax.auditing.groupings import read_fits, read_groupings, split_spec
from cardie_jax.auditing.measurements import Measurements
from cardie_jax.auditing.profile import Profile, ProfileSettings
from cardie_jax.auditing.relevance import Grouping, assess_relevance
from cardie_jax.auditing.result import AuditResult
from cardie_jax.auditing.semantics import PLACES
from cardie_jax.auditing.shards import Samples
from cardie_jax.auditing.stages import add_groupings, audit_images, audit_table, places_groupings
from cardie_jax.data.source import PairSettings, Source
from cardie_jax.errors import require
from cardie_jax.files.hosts import continue_on_lead
from cardie_jax.files.paths import as_path
from cardie_jax.files.tables import read_table
from cardie_jax.files.writing import write_json, write_table
from cardie_jax.harness.cache import Cache
from cardie_jax.harness.presets import configure
from cardie_jax.harness.settings import group, items, path_field
from cardie_jax.harness.task import Task
from cardie_jax.harness.workdir import Workdir, optional_workdir
from cardie_jax.imaging.measures.batches import FIT_SIDE
from cardie_jax.imaging.sampling import GRID
from cardie_jax.report.audit import audit_page
from cardie_jax.report.page import write_page
from cardie_jax.wording import count


@dataclasses.dataclass(init=False)
class AuditConfig(Task):
    """The settings of `audit`."""

    writes: ClassVar[tuple[str, ...]] = (
        "images.csv",
        "resampled.csv",
        "skipped.csv",
        "summary.json",
        "profile.json",
        "report.html",
    )

    shares_work: ClassVar[bool] = True

    files: PairSettings = group(PairSettings)
    clustering: ProfileSettings = group(ProfileSettings)

    profile: str = path_field()
    """An earlier audit's profile.json, whose thresholds and clusters label these images."""
    compare: str = path_field()
    """Another folder, such as a test set, in which to look for the same scenes."""
    table: str = path_field()
    """A CSV file of descriptors to cluster in place of images."""
    columns: str = ""
    """The table's columns to cluster; by default all but names, indices and labels."""
    fits: str = path_field()
    """A CSV file of gamma and mu, or delta_variance, in place of targets."""
    groups: str = ""
    """Other groupings to compare, with commas between: FILE, FILE:COLUMN, FILE:A+B, or places365
    for the scene attributes that its network finds in the images."""
    semantic_weights: str = path_field()
    """For places365: the folder of its two weight files; by default they are downloaded."""
    fit_side: int = FIT_SIDE
    """Each Naka–Rushton fit sees a regular grid of this many pixels squared."""

    def run(self, workdir: Workdir) -> list[str]:
        return write_audit(*self.analyse(workdir), workdir)

    def analyse(self, workdir: Workdir | None = None) -> tuple[AuditResult, list[Samples]]:
        """Finds the result, and returns it with the samples of `inputs` and of `compare`."""
        self._check()
        saved = Profile.load(as_path(self.profile)) if self.profile else None
        folders, scans = self._scan(saved, workdir)
        continue_on_lead()
        if self.table:
            result = audit_table(
                read_table(self.table), items(self.columns), self.clustering, saved
            )
        else:
            result = audit_images(folders[0].source, self.clustering, saved, *filter(None, scans))
        if self.compare and (skipped := folders[-1].source.skipped):
            image, reason = skipped[0]
            result.notes.append(f"Not all of {self.compare} could be compared: {image}: {reason}.")
        if self.fits:
            _add_fits(result, self.fits)
        add_groupings(result, self._groupings(result.images["image"]))
        if self.files.targets or self.fits:
            sums = result.measurements.tone_sums if result.measurements else None
            result.relevance = {
                g.name: assess_relevance(g, result.images, sums) for g in result.groupings
            }
        return result, folders

    def _check(self) -> None:
        self.clustering.check_profile(paired=bool(self.files.targets or self.profile))
        require(
            self.files.inputs or self.table,
            "Set inputs to a folder of images, or table to a CSV file.",
        )
        require(
            not (self.table and (self.files.inputs or self.files.targets or self.compare)),
            "Set table or folders of images, not both.",
        )
        require(self.table or not self.columns, "columns are those of a table: set table too.")
        require(not (self.fits and self.files.targets), "Set fits or targets, not both.")
        require(3 <= self.fit_side <= GRID, f"fit_side must be from 3 to {GRID}.")
        tables = [split_spec(spec)[0] for spec in items(self.groups) if spec != PLACES]
        require(
            self.files.inputs or PLACES not in items(self.groups), f"{PLACES} needs inputs: set it."
        )
        for path in filter(None, [self.fits, *tables]):
            require(as_path(path).is_file(), f"There is no file {path}: give a CSV file.")

    def _scan(
        self, saved: Profile | None, workdir: Workdir | None
    ) -> tuple[list[Samples], list[Measurements | None]]:
        """Measures `inputs` and `compare`, where they are set; only the lead gets the results."""
        compared = dataclasses.replace(self.files, inputs=self.compare, targets="")
        folders = [
            Samples(Source(settings)) for settings in (self.files, compared) if settings.inputs
        ]
        hue = (saved.settings if saved else self.clustering).hue
        return folders, [
            samples.scan(
                hue,
                self.clustering.mean_of,
                self.fit_side,
                workdir.cache(name) if workdir else Cache(None),
            )
            for name, samples in zip(("inputs", "compared"), folders, strict=False)
        ]

    def _groupings(self, names: pd.Series) -> Iterator[Grouping]:
        for spec in items(self.groups):
            if spec == PLACES:
                yield from places_groupings(
                    Source(self.files), names, self.semantic_weights, self.clustering.search
                )
            else:
                yield from read_groupings(spec, names, self.clustering.search)


def _add_fits(result: AuditResult, path: str) -> None:
    fits = read_fits(read_table(path), result.images["image"])
    result.images = result.images.join(fits)
    if lacking := int(fits.isna().any(axis=1).sum()):
        result.notes.append(f"{Path(path).name} has no usable fit for {count(lacking, 'image')}.")


def audit(
    inputs: str | Path | None = None,
    *,
    preset: str = "audit",
    workdir: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> AuditResult:
    """Audits a folder of images, or a `table`. Files are written only if `workdir` is given.

    Args:
        inputs: The folder of images.
        preset: The config to start from.
        workdir: Where to write the tables and the report.
        overwrite: Whether to replace another config's results there.
        **settings: Any setting of the command, such as `targets`, `profile` or `n_overs`.
    """
    config = configure(preset, AuditConfig, {"inputs": inputs, **settings})
    with optional_workdir(workdir, config, overwrite) as folder:
        result, samples = config.analyse(folder)
        if folder:
            write_audit(result, samples, folder)
    return result


def write_audit(
    result: AuditResult, folders: list[Samples], workdir: Workdir, preface: str = ""
) -> list[str]:
    """Writes the tables and the report, and returns the findings."""
    write_table(workdir / "images.csv", result.images)
    write_table(workdir / "resampled.csv", result.resampled)
    write_table(workdir / "skipped.csv", result.skipped)
    write_json(workdir / "summary.json", result.summary)
    if result.profile:
        write_json(workdir / "profile.json", result.profile.to_json())
    page = audit_page(result, *(samples.fetch for samples in folders))
    return write_page(workdir / "report.html", dataclasses.replace(page, preface=preface))
