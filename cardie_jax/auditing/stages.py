"""The stages of an audit: cluster a folder or a table, then add the groupings to compare."""

import dataclasses
import functools
from collections.abc import Iterable

import numpy as np
import pandas as pd

from cardie_jax.analysis.clustering import cluster
from cardie_jax.analysis.search import Search
from cardie_jax.auditing.groupings import attribute_groupings, read_descriptors
from cardie_jax.auditing.health import check_health
from cardie_jax.auditing.measurements import Measurements
from cardie_jax.auditing.naming import name_clusters
from cardie_jax.auditing.operator_clusters import refitted_labels
from cardie_jax.auditing.profile import Profile, ProfileSettings, fit_flags, fit_profile, summarise
from cardie_jax.auditing.relevance import PARAMETERS, Grouping
from cardie_jax.auditing.result import AuditResult, image_table
from cardie_jax.auditing.scenes import CurationSettings, matched_scenes
from cardie_jax.auditing.semantics import PLACES, scene_attributes
from cardie_jax.auditing.splitting import SceneSplit
from cardie_jax.data.pairing import pairs_within
from cardie_jax.data.source import Source
from cardie_jax.errors import UserError, require
from cardie_jax.files.tables import CsvTable
from cardie_jax.wording import count, listing


def audit_images(
    source: Source,
    settings: ProfileSettings,
    saved: Profile | None,
    measured: Measurements,
    curation: CurationSettings,
    compared: Measurements | None = None,
) -> AuditResult:
    """Clusters the images or labels them with a `saved` profile, checks them, and splits them."""
    profile, clustering = (saved, None) if saved else fit_profile(measured, settings)
    table, labels = measured.table, profile.label_measured(measured)
    flags = profile.flags(table["median_luminance"], measured.color_shares)
    images = image_table(table["image"], flags, labels, settings)
    images.insert(1, "median_luminance", table["median_luminance"])
    if source.targets:
        images["target"] = table["image"].map(source.targets)
    own_scenes = curation.own_scenes(table["image"], source.inputs)
    shots = table["image"].map(source.shots).to_numpy(object)
    scenes = matched_scenes(measured, own_scenes, shots)
    health = check_health(measured, labels, scenes, compared)
    kept = curation.kept(health["problem"])
    images["repeats"] *= kept
    split = SceneSplit(measured, scenes.labels, own_scenes, kept)
    result = AuditResult(
        images.join([table.drop(columns=["image", "median_luminance"]), health]),
        summarise(labels, flags, settings.minority_share, profile.leaves),
        profile,
        clustering,
        reused=saved is not None,
        skipped=source.skipped_table(),
        measurements=measured,
        links=scenes.links,
        notes=_input_notes(source, measured),
    )
    if flaw := split.flaw():
        result.notes.append(f"There is no split.csv, for want of different scenes. {flaw}")
    else:
        result.parts = split.parts()
    return result


def _input_notes(source: Source, measured: Measurements) -> list[str]:
    """Notes on clipped values, sampled videos, and a pairing that may be a mistake."""
    notes = []
    if clipped := measured.out_of_range:
        notes.append(
            f"Values below black or above white were clipped in {count(len(clipped), 'image')}, "
            f"such as {clipped[0]}."
        )
    if source.shots:
        shots = count(len(set(source.shots.values())), "shot")
        notes.append(f"Videos gave {count(len(source.shots), 'frame')}, from {shots}.")
    if source.targets and source.target_path(first := source.names[0]) == source.inputs / first:
        notes.append("inputs and targets are one folder, so each file is its own target.")
    if not source.targets and (tags := pairs_within(source.names)):
        notes.append(
            "The names look like pairs. To audit them as such, set "
            f"targets={source.settings.inputs} and pair={tags}, with the input's text first."
        )
    return notes


_OWN_COLUMNS = {
    "image",
    "target",
    "cluster",
    "repeats",
    "luminosity",
    "median_luminance",
    "input_psnr",
    "duplicate_of",
    "problem",
    "rarity",
    *PARAMETERS,
}
"""A flag of one of these names would be taken for the audit's own result."""


def audit_table(
    table: CsvTable, columns: list[str], settings: ProfileSettings, saved: Profile | None
) -> AuditResult:
    """Clusters the table's rows, or labels them with a `saved` profile."""
    values = read_descriptors(table, columns)
    for title in _OWN_COLUMNS.intersection(values.select_dtypes(bool)):
        raise UserError(f"{table.path}: the audit has a column {title!r} of its own: rename yours.")
    names = table.names() if table.name_column else pd.Series(np.arange(len(values)) + 1)
    order = names.argsort(kind="stable").to_numpy()
    names, values = (part.iloc[order].reset_index(drop=True) for part in (names, values))
    profile, clustering = saved, None
    if saved:
        labels = saved.assign(_as_in_profile(values, saved, table))
    elif (values.dtypes == "bool").all():
        profile, clustering = fit_flags(values, settings)
        labels = profile.assign(values)
    else:
        clustering = cluster(values.to_numpy(), settings.search)
        labels = name_clusters(values, clustering.labels)
    images = image_table(names.astype(str), values, labels, settings)
    clusters = summarise(labels, values, settings.minority_share)
    note = f"The descriptors read from {table.path.name} are {listing(list(values), 12)}."
    return AuditResult(images, clusters, profile, clustering, saved is not None, notes=[note])


def _as_in_profile(flags: pd.DataFrame, profile: Profile, table: CsvTable) -> pd.DataFrame:
    """Adds the categories that the profile knows and no row of this table has."""
    require(not profile.leaves, "An operator-aware profile labels images only: set inputs.")
    present = {name.partition("=")[0] for name in flags.select_dtypes(bool)}
    for column in (name.partition("=")[0] for name in profile.descriptors):
        require(
            column in present, f"{table.path} has no flags for {column!r}, which the profile needs."
        )
    return flags.reindex(columns=profile.descriptors, fill_value=False)


def add_groupings(result: AuditResult, others: Iterable[Grouping]) -> None:
    """Gives `result` its own groupings, then `others`, each under a name of its own."""
    result.groupings = _own_groupings(result)
    if "luminosity" in result.images:
        result.groupings.append(Grouping("luminosity", result.images["luminosity"]))
    for grouping in others:
        name = grouping.name
        while any(name == earlier.name for earlier in result.groupings):
            name += "′"
        result.groupings.append(dataclasses.replace(grouping, name=name))
        if unknown := int(grouping.labels.isna().sum()):
            result.notes.append(f"{name} has no group for {unknown} of the images.")


def places_groupings(
    source: Source, names: pd.Series, weights: str, search: Search
) -> list[Grouping]:
    """The paper's semantic baseline, from the scene attributes that Places365 finds."""
    photos = source.map(lambda name: source.read(name).pixels, "Recognising", list(names))
    lists = scene_attributes((photo for _, photo in photos), weights)
    return attribute_groupings(PLACES, lists, search)


def _own_groupings(result: AuditResult) -> list[Grouping]:
    """The audit's clusters and, if those are operator-aware, CARDIE's beside them."""
    labels, measured, profile = result.images["cluster"], result.measurements, result.profile
    if not (profile and profile.leaves):
        quality = result.clustering.best.quality if result.clustering else None
        return [Grouping("CARDIE", labels, quality)]
    if result.reused or not (measured and measured.pairs):
        return [Grouping("operator-aware", labels)]
    gains, settings = measured.pairs.log_gains, profile.settings
    refit = functools.partial(refitted_labels, measured.features, gains, settings.max_clusters)
    plain, _ = fit_profile(measured, dataclasses.replace(settings, clusters="cardie"))
    beside = pd.Series(plain.label_measured(measured))
    return [Grouping("operator-aware", labels, refit=refit), Grouping("CARDIE", beside)]
