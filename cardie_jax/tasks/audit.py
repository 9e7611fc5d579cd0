"""The audit: describes, clusters, tests relevance, and writes the resampling."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cardie_jax.analysis.clustering import cluster
from cardie_jax.analysis.naming import LUMINOSITIES, name_clusters
from cardie_jax.analysis.profile import Profile, ProfileSettings, fit_flags, summarise
from cardie_jax.analysis.relevance import Grouping, assess_relevance
from cardie_jax.analysis.resampling import repeats
from cardie_jax.analysis.result import CARDIE, AuditResult
from cardie_jax.analysis.scenes import find_scenes
from cardie_jax.data.descriptor_tables import read_descriptors, read_fits
from cardie_jax.data.groupings import read_groupings
from cardie_jax.data.scan import FIT_SIDE
from cardie_jax.data.source import PairSettings, Source, path_field
from cardie_jax.data.tables import read_table
from cardie_jax.data.writing import write_json, write_table
from cardie_jax.errors import UserError, require
from cardie_jax.imaging.sampling import GRID
from cardie_jax.report.audit import audit_page
from cardie_jax.report.page import write_page
from cardie_jax.tasks.labelling import Samples, label_source
from cardie_jax.tasks.presets import load_config
from cardie_jax.tasks.settings import override
from cardie_jax.tasks.task import Task
from cardie_jax.tasks.workdir import Workdir


@dataclasses.dataclass(kw_only=True)
class AuditConfig(Task, ProfileSettings, PairSettings):
    """The settings of `audit`."""

    writes = (
        "images.csv",
        "resampled.csv",
        "skipped.csv",
        "summary.json",
        "profile.json",
        "report.html",
    )

    profile: str = path_field()
    """An earlier audit's profile.json, whose thresholds and clusters label these images."""
    table: str = path_field()
    """A CSV file of descriptors to cluster in place of images."""
    columns: str = ""
    """The table's columns to cluster; by default all but names, indices and labels."""
    fits: str = path_field()
    """A CSV file of gamma and mu, or delta_variance, in place of targets."""
    groups: str = ""
    """Other groupings to compare, with commas between: FILE, FILE:COLUMN or FILE:A+B."""
    fit_side: int = FIT_SIDE
    """Each Naka–Rushton fit sees a regular grid of this many pixels squared."""

    def run(self, workdir: Workdir) -> list[str]:
        return write_audit(*self.analyse(), workdir)

    def analyse(self) -> tuple[AuditResult, Samples | None]:
        """Does everything but write."""
        self._check()
        saved = Profile.load(self.profile) if self.profile else None
        samples = None if self.table else Samples(Source(self))
        result = self._from_images(samples, saved) if samples else self._from_table(saved)
        names = result.images["image"]
        if self.fits:
            fits = read_fits(read_table(self.fits), names)
            result.images = result.images.join(fits)
            if lacking := int(fits.isna().any(axis=1).sum()):
                result.notes.append(
                    f"{lacking} images have no usable fit in {Path(self.fits).name}."
                )
        result.groupings = self._groupings(result)
        if self.targets or self.fits:
            _assess(result)
        return result, samples

    def _check(self) -> None:
        self.check_profile()
        require(
            self.inputs or self.table, "Set inputs to a folder of images, or table to a CSV file."
        )
        require(
            not (self.table and (self.inputs or self.targets)), "Set table or inputs, not both."
        )
        require(not (self.fits and self.targets), "Set fits or targets, not both.")
        require(3 <= self.fit_side <= GRID, f"fit_side must be from 3 to {GRID}.")
        for spec in filter(None, self.groups.split(",")):  # Before the images, which take long.
            found = any(
                Path(path).expanduser().is_file() for path in (spec, spec.rpartition(":")[0])
            )
            require(found, f"groups: there is no file {spec}.")

    def _from_images(self, samples: Samples, saved: Profile | None) -> AuditResult:
        measured, profile, clustering = label_source(samples, self, saved, self.fit_side)
        flags = profile.flags(measured.table["median_luminance"], measured.color_shares)
        table, source = measured.table, samples.source
        own = self._table(table["image"], flags, profile.label_measured(measured))
        own.insert(1, "median_luminance", table["median_luminance"])
        if source.targets:
            own["target"] = table["image"].map(source.targets)
        images = own.join(table.drop(columns=["image", "median_luminance"]))
        clusters = summarise(own["cluster"].to_numpy(), flags, self.minority_share)
        result = AuditResult(
            images, clusters, profile, clustering, source.skipped_table(), measured
        )
        if clipped := measured.out_of_range:
            result.notes.append(
                f"Values outside [0, 1] were clipped in {len(clipped)} of the float images, "
                f"such as {clipped[0]}."
            )
        return result

    def _from_table(self, profile: Profile | None) -> AuditResult:
        table = read_table(self.table)
        values = read_descriptors(table, filter(None, self.columns.split(",")))
        names = table.names() if table.name_column else pd.Series(np.arange(len(values)) + 1)
        order = names.argsort(kind="stable").to_numpy()
        names, values = (part.iloc[order].reset_index(drop=True) for part in (names, values))
        clustering, boolean = None, (values.dtypes == "bool").all()
        if profile is None and not boolean:
            clustering = cluster(values.to_numpy(), self.search)
            labels = name_clusters(values, clustering.labels)
        else:
            require(
                boolean, "A profile labels flags and categories, not real values: drop profile."
            )
            if profile is None:
                profile, clustering = fit_flags(values, self)
            labels = profile.assign(_with_descriptors(values, profile, table.path))
        clusters = summarise(labels, values, self.minority_share)
        result = AuditResult(
            self._table(names.astype(str), values, labels), clusters, profile, clustering
        )
        shown = ", ".join(values.columns[:12]) + (", …" if values.shape[1] > 12 else "")
        result.notes.append(f"The descriptors read from {table.path.name} are {shown}.")
        return result

    def _table(
        self, names: pd.Series, descriptors: pd.DataFrame, labels: np.ndarray
    ) -> pd.DataFrame:
        """The columns of images.csv that every audit has."""
        flags = descriptors.select_dtypes(bool).astype(int)
        levels = flags.filter(LUMINOSITIES)
        if levels.shape[1] == 3 and (levels.sum(axis=1) == 1).all():
            flags = flags.drop(columns=levels.columns)
            flags.insert(0, "luminosity", levels.idxmax(axis=1))
        counts = repeats(labels, n_overs=self.n_overs, minority_share=self.minority_share)
        return names.to_frame("image").join(flags).assign(cluster=labels, repeats=counts)

    def _groupings(self, result: AuditResult) -> list[Grouping]:
        images = result.images
        quality = result.clustering.best.quality if result.clustering else None
        groupings = {CARDIE: Grouping(CARDIE, images["cluster"], quality)}
        if "luminosity" in images:
            groupings["luminosity"] = Grouping("luminosity", images["luminosity"])
        for spec in filter(None, self.groups.split(",")):
            for grouping in read_groupings(spec, images["image"], self.search):
                name = grouping.name
                while name in groupings:
                    name += "′"
                groupings[name] = dataclasses.replace(grouping, name=name)
                if unknown := int(grouping.labels.isna().sum()):
                    result.notes.append(f"{name} has no group for {unknown} of the images.")
        return list(groupings.values())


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
    config = load_config(preset)
    if not isinstance(config, AuditConfig):
        raise UserError(f"{preset} is not an audit: use audit, audit_paper or audit_released.")
    override(config, {"inputs": inputs, **settings})
    folder = None if workdir is None else Workdir(workdir, config, overwrite=overwrite)
    result, samples = config.analyse()
    if folder:
        write_audit(result, samples, folder)
    return result


def write_audit(
    result: AuditResult, samples: Samples | None, workdir: Workdir, preface: str = ""
) -> list[str]:
    """Writes the tables and the report, and returns the findings."""
    write_table(workdir / "images.csv", result.images)
    write_table(workdir / "resampled.csv", result.resampled)
    write_table(workdir / "skipped.csv", result.skipped)
    write_json(workdir / "summary.json", result.summary)
    if result.profile:
        write_json(workdir / "profile.json", result.profile.to_json())
    page = audit_page(result, samples.fetch if samples else None)
    return write_page(workdir / "report.html", dataclasses.replace(page, preface=preface))


def _assess(result: AuditResult) -> None:
    measured = result.measurements
    sums = measured.tone_sums if measured else None
    scenes = find_scenes(*measured.thumbnails) if measured and sums else None
    if scenes is not None:
        result.images["scene"] = scenes
    for grouping in result.groupings:
        result.relevance[grouping.name] = assess_relevance(
            grouping.labels, result.images, sums, scenes
        )


def _with_descriptors(flags: pd.DataFrame, profile: Profile, path: Path) -> pd.DataFrame:
    """Adds the categories that the profile knows and no row of this table has."""
    present = {name.partition("=")[0] for name in flags}
    for name in profile.descriptors:
        column = name.partition("=")[0]
        require(column in present, f"{path} has no column {column!r}, which the profile needs.")
    return flags.reindex(columns=profile.descriptors, fill_value=False)
