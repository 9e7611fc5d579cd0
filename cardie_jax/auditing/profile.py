"""Fits, stores and applies a profile: the thresholds and clusters that label a set's images."""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from cardie_jax.analysis.clustering import Clustering, cluster, distinct_rows
from cardie_jax.analysis.resampling import Oversampling, minority_clusters, rarest_first
from cardie_jax.analysis.search import Search
from cardie_jax.analysis.tree import Leaf, leaf_index
from cardie_jax.auditing.measurements import Measurements
from cardie_jax.auditing.naming import LUMINOSITIES, OTHER, name_clusters, typical_descriptors
from cardie_jax.auditing.operator_clusters import operator_leaves
from cardie_jax.errors import UserError, require, require_choice
from cardie_jax.files.versioned import StoredFormat
from cardie_jax.imaging.color import Images
from cardie_jax.imaging.hue import COLORS, HueRule
from cardie_jax.imaging.measures.descriptors import describe, exact_median
from cardie_jax.imaging.measures.features import features
from cardie_jax.imaging.sampling import GRID

_FORMAT = StoredFormat("profile", version=1, maker="audit")
_NOISE_ERRORS = 4
"""The standard errors of a measurement within which a difference means nothing."""


@dataclasses.dataclass(kw_only=True)
class ProfileSettings(Oversampling):
    """How a set's descriptors, clusters and minority are found."""

    clusters: str = "cardie"
    """cardie: by luminosity and colour. operator: by the features that best explain the targets."""
    max_clusters: int = 12
    """For operator-aware clusters, the most that are made."""
    hue: HueRule = dataclasses.field(default_factory=HueRule)
    search: Search = dataclasses.field(default_factory=Search)
    dark_percentile: float = 20.0
    """An image is dark if its median luminance is below this percentile of the mean image…"""
    bright_percentile: float = 80.0
    """…and bright if it is above this one."""
    mean_of: int = 0
    """Eq. 1's K: how many images make the mean image; 0 means all."""

    def check_profile(self, paired: bool = True) -> None:
        """Refuses invalid settings, and `clusters=operator` for a set that is not `paired`."""
        require_choice("clusters", self.clusters, ("cardie", "operator"))
        require(paired or self.clusters == "cardie", "clusters=operator needs pairs: set targets.")
        require(1 <= self.max_clusters <= 100, "max_clusters must be from 1 to 100.")
        self.hue.check()
        self.search.check()
        self.check_oversampling()
        require(
            0 <= self.dark_percentile <= self.bright_percentile <= 100,
            "dark_percentile and bright_percentile must rise from 0 to at most 100.",
        )
        require(self.mean_of >= 0, "mean_of cannot be negative: use 0 for all images.")


@dataclasses.dataclass(frozen=True)
class Cluster:
    """One cluster of a set."""

    name: str
    count: int
    share: float
    minority: bool
    descriptors: list[str]
    """The descriptors that all of its images have."""


@dataclasses.dataclass(frozen=True)
class Profile:
    """Labels images as the set that it was fitted on was labelled."""

    settings: ProfileSettings
    thresholds: tuple[float, float] | None
    """The luminances between dark, average and bright; None if fitted on a table."""
    descriptors: list[str]
    """The descriptors that decide the cluster."""
    patterns: dict[str, str]
    """The cluster of each pattern of `descriptors`, such as "1010". Unseen ones are `other`."""
    clusters: list[Cluster]
    leaves: dict[str, Leaf] = dataclasses.field(default_factory=dict)
    """For operator-aware clusters, each one's bounds on the features, in place of `patterns`."""

    @property
    def minority(self) -> list[str]:
        """The names of the original set's minority clusters."""
        return [cluster.name for cluster in self.clusters if cluster.minority]

    @property
    def rarest(self) -> list[str]:
        """Its two smallest clusters, which get the harder noise; never all of them."""
        ranked = sorted(self.clusters, key=lambda cluster: (cluster.count, cluster.name))
        return [cluster.name for cluster in ranked[:-1][:2]]

    def label(self, images: Images) -> Shaped[np.ndarray, "*batch"]:
        """The cluster's name for each image."""
        if self.leaves:
            return self._leaf_names(np.asarray(features(images)))
        median, shares = describe(images, self.settings.hue)
        flags = self.flags(exact_median(median).ravel(), np.reshape(shares, (-1, 6)))
        return self.assign(flags).reshape(median.shape)

    def label_measured(self, measured: Measurements) -> Shaped[np.ndarray, " n"]:
        """The cluster's name for each image of a scan that used `settings.hue`."""
        if self.leaves:
            return self._leaf_names(measured.features)
        return self.assign(self.flags(measured.table["median_luminance"], measured.color_shares))

    def _leaf_names(self, values: Float[np.ndarray, "*batch f"]) -> Shaped[np.ndarray, "*batch"]:
        return np.array(list(self.leaves))[leaf_index(list(self.leaves.values()), values)]

    def flags(self, median: Any, shares: Float[np.ndarray, "n 6"]) -> pd.DataFrame:
        """Algorithm 1's boolean descriptors, from median luminances and colour shares."""
        if self.thresholds is None:
            raise UserError("This profile was fitted on a table: audit images to label images.")
        return boolean_descriptors(np.asarray(median), shares, self.thresholds, self.settings.hue)

    def assign(self, flags: pd.DataFrame) -> Shaped[np.ndarray, " n"]:
        """The cluster's name for each row of boolean descriptors."""
        patterns, index = distinct_rows(flags[self.descriptors].to_numpy(bool))
        return np.array([self.patterns.get(spell(row), OTHER) for row in patterns])[index]

    def to_json(self) -> dict[str, Any]:
        """The content of profile.json."""
        return {**_FORMAT.header, **dataclasses.asdict(self)}

    @classmethod
    def load(cls, path: str | Path) -> Profile:
        """Reads a profile.json, or the one in an audit's workdir."""
        return _FORMAT.load(path, cls._from_json)

    @classmethod
    def _from_json(cls, saved: dict[str, Any], path: Path) -> Profile:
        fields = saved["settings"]
        nested = {"hue": HueRule(**fields["hue"]), "search": Search(**fields["search"])}
        settings = ProfileSettings(**fields | nested)
        settings.check_profile()
        thresholds = saved["thresholds"] and tuple(map(float, saved["thresholds"]))
        clusters = [Cluster(**cluster) for cluster in saved["clusters"]]
        leaves = {name: Leaf(**bounds) for name, bounds in saved["leaves"].items()}
        return cls(
            settings, thresholds, saved["descriptors"], dict(saved["patterns"]), clusters, leaves
        )


def boolean_descriptors(
    median: Float[np.ndarray, " n"],
    shares: Float[np.ndarray, "n 6"],
    thresholds: tuple[float, float],
    hue: HueRule,
) -> pd.DataFrame:
    """Algorithm 1's flags: one of the three luminosities, and each dominant colour."""
    dark, bright = median < thresholds[0], median > thresholds[1]
    flags = np.column_stack([dark, ~dark & ~bright, bright, hue.flags(shares)])
    return pd.DataFrame(flags, columns=[*LUMINOSITIES, *hue.names])


def spell(pattern: np.ndarray) -> str:
    """A row of flags as text, such as "1010"."""
    return "".join("01"[flag] for flag in pattern.tolist())


def fit_profile(
    measured: Measurements, settings: ProfileSettings, *, first_rules: bool = False
) -> tuple[Profile, Clustering | None]:
    """Runs the rest of Algorithm 1 on a scan, and clusters it; a tree comes without a search.

    A descriptor that varies by no more than its measurement noise splits nothing. `first_rules`
    resumes a run of release 0.1: it keeps such descriptors, and names clusters by their majority.
    """
    percentiles = [settings.dark_percentile, settings.bright_percentile]
    low, high = np.percentile(measured.mean_image, percentiles).tolist()
    if not first_rules:
        low, high = _beyond_noise(measured, low, high)
    median = measured.table["median_luminance"].to_numpy()
    flags = boolean_descriptors(median, measured.color_shares, (low, high), settings.hue)
    if settings.clusters == "cardie":
        ignored = [] if first_rules else _colors_within_noise(measured, flags)
        profile, clustering = fit_flags(flags, settings, ignored, most=first_rules)
        return dataclasses.replace(profile, thresholds=(low, high)), clustering
    if measured.pairs is None:
        raise UserError(
            "clusters=operator is fitted on pairs: give the profile of an audit of pairs."
        )
    leaves = operator_leaves(measured.features, measured.pairs.log_gains, settings.max_clusters)
    profile = Profile(copy.deepcopy(settings), (low, high), [], {}, [], leaves)
    clusters = summarise(profile.label_measured(measured), flags, settings.minority_share, leaves)
    return dataclasses.replace(profile, clusters=clusters), None


def _sampled_pixels(measured: Measurements) -> float:
    """The number of distinct pixels that a typical image's descriptors were measured on."""
    return float(np.median(np.minimum(measured.sizes, GRID).prod(axis=1)))


def _beyond_noise(measured: Measurements, low: float, high: float) -> tuple[float, float]:
    """Moves the thresholds of luminosity apart until chance seldom takes a median past one."""
    table, middle = measured.table, (low + high) / 2
    quartiles = float((table["luminance_p75"] - table["luminance_p25"]).median())
    error = quartiles / _sampled_pixels(measured) ** 0.5  # That of a uniform distribution's median.
    margin = max(_NOISE_ERRORS * error, min(0.6 / 255, quartiles))  # 8 bits round a median.
    medians = table["median_luminance"]
    if medians.std(ddof=0) < margin:
        low, high = min(low, float(medians.min())), max(high, float(medians.max()))
    return min(low, middle - margin), max(high, middle + margin)


def _colors_within_noise(measured: Measurements, flags: pd.DataFrame) -> list[str]:
    """The colours that are dominant in some images only by the chance of counting."""
    shares = pd.DataFrame(measured.color_shares, columns=list(COLORS))
    errors = np.sqrt(shares.mean() * (1 - shares.mean()) / _sampled_pixels(measured))
    steady = shares.columns[shares.std(ddof=0) < _NOISE_ERRORS * errors]
    return [color for color in steady if color in flags and flags[color].nunique() > 1]


def fit_flags(
    flags: pd.DataFrame, settings: ProfileSettings, ignored: Sequence[str] = (), most: bool = False
) -> tuple[Profile, Clustering]:
    """Runs the search on a table of boolean descriptors, without the `ignored` columns."""
    flags = flags.drop(columns=list(ignored))
    clustering = cluster(flags.to_numpy(bool), settings.search)
    names = name_clusters(flags, clustering.labels, most)
    kept = flags.loc[:, clustering.kept & (clustering.silhouette is not None)]
    patterns, index = distinct_rows(kept.to_numpy(bool))
    pattern_names = np.empty(len(patterns), object)
    pattern_names[index] = names
    mapping = dict(zip(map(spell, patterns), pattern_names, strict=True))
    clusters = summarise(names, flags, settings.minority_share)
    return Profile(copy.deepcopy(settings), None, list(kept), mapping, clusters), clustering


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
