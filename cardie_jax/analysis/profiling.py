"""Fits a profile to a set."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from cardie_jax.analysis.clustering import Clustering, cluster, distinct_rows
from cardie_jax.analysis.measurements import Measurements
from cardie_jax.analysis.naming import OTHER, name_clusters, typical_descriptors
from cardie_jax.analysis.operator_clusters import log_gains, operator_leaves
from cardie_jax.analysis.profile import (
    Cluster,
    Profile,
    ProfileSettings,
    boolean_descriptors,
    spell,
)
from cardie_jax.analysis.resampling import minority_clusters, rarest_first
from cardie_jax.analysis.tree import Leaf
from cardie_jax.errors import UserError


def fit_profile(
    measured: Measurements, settings: ProfileSettings
) -> tuple[Profile, Clustering | None]:
    """Runs the rest of Algorithm 1 on a scan, and clusters it; a tree comes without a search."""
    percentiles = [settings.dark_percentile, settings.bright_percentile]
    low, high = np.percentile(measured.mean_image, percentiles).tolist()
    median = measured.table["median_luminance"].to_numpy()
    flags = boolean_descriptors(median, measured.color_shares, (low, high), settings.hue)
    if settings.clusters == "cardie":
        profile, clustering = fit_flags(flags, settings)
        return dataclasses.replace(profile, thresholds=(low, high)), clustering
    if measured.tone_sums is None:
        raise UserError(
            "clusters=operator is fitted on pairs: give the profile of an audit of pairs."
        )
    leaves = operator_leaves(
        measured.features, log_gains(measured.tone_sums), settings.max_clusters
    )
    profile = Profile(settings.own(), (low, high), [], {}, [], leaves)
    clusters = summarise(profile.label_measured(measured), flags, settings.minority_share, leaves)
    return dataclasses.replace(profile, clusters=clusters), None


def fit_flags(flags: pd.DataFrame, settings: ProfileSettings) -> tuple[Profile, Clustering]:
    """Runs the search on a table of boolean descriptors."""
    clustering = cluster(flags.to_numpy(bool), settings.search)
    names = name_clusters(flags, clustering.labels)
    kept = flags.loc[:, clustering.kept & (clustering.silhouette is not None)]
    patterns, index = distinct_rows(kept.to_numpy(bool))
    pattern_names = np.empty(len(patterns), object)
    pattern_names[index] = names
    mapping = dict(zip(map(spell, patterns), pattern_names, strict=True))
    clusters = summarise(names, flags, settings.minority_share)
    return Profile(settings.own(), None, list(kept), mapping, clusters), clustering


def summarise(
    names: Shaped[np.ndarray, " n"],
    flags: pd.DataFrame,
    share: float,
    leaves: dict[str, Leaf] | None = None,
) -> list[Cluster]:
    """Each cluster's size and make-up, from the largest down, with `other` last."""
    minority = minority_clusters(names, share)
    typical = typical_descriptors(flags.select_dtypes(bool), names)
    typical.update({name: leaf.conditions() for name, leaf in (leaves or {}).items()})
    clusters = [
        Cluster(name, count, count / len(names), name in minority, typical[name])
        for name, count in rarest_first(names).to_dict().items()
    ]
    return sorted(clusters, key=lambda c: (c.name == OTHER, -c.count, c.name))
