"""The audit: describes, clusters, tests relevance, checks health, and writes the resampling."""

import dataclasses
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from cardie_jax.auditing.curve_gain import CurveGain
from cardie_jax.auditing.groupings import read_fits, read_groupings, split_spec
from cardie_jax.auditing.measurements import Measurements
from cardie_jax.auditing.profile import Profile, ProfileSettings
from cardie_jax.auditing.relevance import Grouping, assess_relevance
from cardie_jax.auditing.result import AuditResult
from cardie_jax.auditing.scenes import CurationSettings
from cardie_jax.auditing.semantics import PLACES
from cardie_jax.auditing.shards import Samples
from cardie_jax.auditing.stages import add_groupings, audit_images, audit_table, places_groupings
from cardie_jax.data.source import PairSettings, Source
from cardie_jax.errors import require
from cardie_jax.files.hosts import continue_on_lead
from cardie_jax.files.paths import as_path, is_remote
from cardie_jax.files.tables import read_table
from cardie_jax.files.writing import write_bytes, write_json, write_table
from cardie_jax.harness.cache import Cache
from cardie_jax.harness.presets import configure
from cardie_jax.harness.running import TaskWithResult
from cardie_jax.harness.settings import group, items, path_field
from cardie_jax.harness.workdir import Workdir
from cardie_jax.imaging.measures.batches import FIT_SIDE
from cardie_jax.imaging.sampling import GRID
from cardie_jax.report.audit import audit_page
from cardie_jax.report.explorer import Addresses
from cardie_jax.report.page import Page, Reported, write_page
from cardie_jax.wording import count

_EMBEDDED = 5000
"""A report of more images keeps its previews in a folder beside it, so that it opens quickly."""


@dataclasses.dataclass(repr=False)
class Audit(AuditResult, Reported):
    """The result of `audit`. Its report is drawn when a notebook shows it."""

    _folders: list[Samples] = dataclasses.field(default_factory=list)
    """The samples of `inputs` and of `compare`, where they are set."""

    def report(self) -> Page:
        return self._page(Addresses())

    def write(self, workdir: Workdir, preface: str = "") -> list[str]:
        """Writes the tables and a report that opens with `preface`, and returns the findings."""
        write_table(workdir / "images.csv", self.images)
        write_table(workdir / "resampled.csv", self.resampled)
        if (split := self.split) is not None:
            write_table(workdir / "split.csv", split)
        write_table(workdir / "skipped.csv", self.skipped)
        write_json(workdir / "summary.json", self.summary)
        if self.profile:
            write_json(workdir / "profile.json", self.profile.to_json())
        addresses = Addresses()
        if self._folders:
            links = _folder_links(self._folders[0].source, workdir)
            addresses = Addresses(links, _sheets(self, workdir))
        page = dataclasses.replace(self._page(addresses), preface=preface)
        return write_page(workdir / "report.html", page)

    def _page(self, addresses: Addresses) -> Page:
        fetch, compared, *_ = (*(samples.fetch for samples in self._folders), None, None)
        return audit_page(self, fetch, compared, addresses)


@dataclasses.dataclass(init=False)
class AuditConfig(TaskWithResult[Audit]):
    """The settings of `audit`."""

    writes: ClassVar[tuple[str, ...]] = (
        "images.csv",
        "resampled.csv",
        "split.csv",
        "skipped.csv",
        "summary.json",
        "profile.json",
        "report.html",
        "previews",
    )

    shares_work: ClassVar[bool] = True
    runs_networks: ClassVar[bool] = False

    files: PairSettings = group(PairSettings)
    clustering: ProfileSettings = group(ProfileSettings)
    curation: CurationSettings = group(CurationSettings)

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

    def compute(self, workdir: Workdir | None) -> Audit:
        self._check()
        saved = Profile.load(as_path(self.profile)) if self.profile else None
        folders, scans = self._scan(saved, workdir)
        continue_on_lead()
        if self.table:
            result = audit_table(
                read_table(self.table), items(self.columns), self.clustering, saved
            )
        else:
            measured, *compared = filter(None, scans)
            result = audit_images(
                folders[0].source, self.clustering, saved, measured, self.curation, *compared
            )
        if self.compare and (skipped := folders[-1].source.skipped):
            image, reason = skipped[0]
            result.notes.append(f"Not all of {self.compare} could be compared: {image}: {reason}.")
        source = folders[0].source if folders else None
        if self.fits:
            _add_fits(result, self.fits, source)
        add_groupings(result, self._groupings(result.images["image"], source))
        if self.files.targets or self.fits:
            pairs = result.measurements and result.measurements.pairs
            curves = CurveGain(pairs.pixels, result.images["scene"].to_numpy()) if pairs else None
            result.relevance = {
                g.name: assess_relevance(g, result.images, curves) for g in result.groupings
            }
        return Audit(**vars(result), _folders=folders)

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
        self.curation.check_curation()
        require(
            not (self.table and (self.curation.scenes or self.curation.drop)),
            "scenes and drop need images, which a table has not: unset them.",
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
            Samples(Source(settings, videos="frames"))
            for settings in (self.files, compared)
            if settings.inputs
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

    def _groupings(self, names: pd.Series, source: Source | None) -> Iterator[Grouping]:
        search = self.clustering.search
        for spec in items(self.groups):
            if spec == PLACES and source:
                yield from places_groupings(source, names, self.semantic_weights, search)
            else:
                yield from read_groupings(spec, names, search, source.inputs if source else None)


def _add_fits(result: AuditResult, path: str, source: Source | None) -> None:
    fits = read_fits(read_table(path), result.images["image"], source.inputs if source else None)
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
) -> Audit:
    """Audits a folder of images, or a `table`. Files are written only if `workdir` is given.

    Args:
        inputs: The folder of images.
        preset: The config to start from.
        workdir: Where to write the tables and the report.
        overwrite: Whether to replace another config's results there.
        **settings: Any setting of the command, such as `targets`, `profile` or `n_overs`.
    """
    config = configure(preset, AuditConfig, {"inputs": inputs, **settings})
    return config.call(workdir, overwrite)


def _folder_links(source: Source, workdir: Workdir) -> list[str]:
    """The paths from the report to the inputs and the targets; none if any is in a bucket."""
    folders = [source.inputs]
    for name, target in itertools.islice(source.targets.items(), 1):
        folders.append(source.target_path(name).parents[target.count("/")])
    if any(map(is_remote, [*folders, workdir.location])):
        return []
    finals = (workdir.with_final_paths(str(folder.resolve())) for folder in folders)
    return [os.path.relpath(folder, workdir.location) for folder in finals]


def _sheets(result: AuditResult, workdir: Workdir) -> list[str]:
    """Writes the previews of a large set, and returns their paths."""
    if len(result.images) <= _EMBEDDED or not result.measurements:
        return []
    sheets = {
        f"previews/{k}.jpg": jpeg for k, jpeg in enumerate(result.measurements.previews.sheets)
    }
    for name, jpeg in sheets.items():
        write_bytes(workdir / name, jpeg)
    return list(sheets)
