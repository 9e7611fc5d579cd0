"""The groupings that an audit sets side by side."""

import dataclasses
import functools
from collections.abc import Iterable

import pandas as pd

from cardie_jax.analysis.operator_clusters import log_gains, refitted_labels
from cardie_jax.analysis.profiling import fit_profile
from cardie_jax.analysis.relevance import Grouping
from cardie_jax.analysis.result import AuditResult
from cardie_jax.analysis.search import Search
from cardie_jax.data.groupings import attribute_groupings
from cardie_jax.data.source import Source
from cardie_jax.tasks.semantics import PLACES, scene_attributes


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
    if result.reused or not (measured and measured.tone_sums):
        return [Grouping("operator-aware", labels)]
    gains, settings = log_gains(measured.tone_sums), profile.settings
    refit = functools.partial(refitted_labels, measured.features, gains, settings.max_clusters)
    plain, _ = fit_profile(measured, dataclasses.replace(settings, clusters="cardie"))
    beside = pd.Series(plain.label_measured(measured))
    return [Grouping("operator-aware", labels, refit=refit), Grouping("CARDIE", beside)]
