"""A set's thresholds and clusters: all that is needed to label new images alike."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped

from cardie_jax.analysis.clustering import Clustering, cluster, distinct_rows
from cardie_jax.analysis.measurements import Measurements
from cardie_jax.analysis.naming import LUMINOSITIES, OTHER, name_clusters, typical_descriptors
from cardie_jax.analysis.resampling import Oversampling, minority_clusters, rarest_first
from cardie_jax.analysis.search import Search
from cardie_jax.errors import UserError, require
from cardie_jax.imaging.color import Images
from cardie_jax.imaging.descriptors import describe, exact_median
from cardie_jax.imaging.hue import HueRule

FORMAT_VERSION = 1


@dataclasses.dataclass(kw_only=True)
class ProfileSettings(Oversampling):
    """How a set's descriptors, clusters and minority are found."""

    hue: HueRule = dataclasses.field(default_factory=HueRule)
    search: Search = dataclasses.field(default_factory=Search)
    dark_percentile: float = 20.0
    """An image is dark if its median luminance is below this percentile of the mean image…"""
    bright_percentile: float = 80.0
    """…and bright if it is above this one."""
    mean_of: int = 0
    """Eq. 1's K: how many images make the mean image; 0 means all."""

    def check_profile(self) -> None:
        """Refuses values that mean nothing."""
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
    """What most of its images have."""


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
        median, shares = describe(images, self.settings.hue)
        flags = self.flags(exact_median(median).ravel(), np.reshape(shares, (-1, 6)))
        return self.assign(flags).reshape(median.shape)

    def label_measured(self, measured: Measurements) -> Shaped[np.ndarray, " n"]:
        """The cluster's name for each image of a scan that used `settings.hue`."""
        return self.assign(self.flags(measured.table["median_luminance"], measured.color_shares))

    def flags(self, median: Any, shares: Float[np.ndarray, "n 6"]) -> pd.DataFrame:
        """Algorithm 1's boolean descriptors, from median luminances and colour shares."""
        if self.thresholds is None:
            raise UserError("This profile was fitted on a table: audit images to label images.")
        return _flags(np.asarray(median), shares, self.thresholds, self.settings.hue)

    def assign(self, flags: pd.DataFrame) -> Shaped[np.ndarray, " n"]:
        """The cluster's name for each row of boolean descriptors."""
        patterns, index = distinct_rows(flags[self.descriptors].to_numpy(bool))
        return np.array([self.patterns.get(_spell(row), OTHER) for row in patterns])[index]

    def to_json(self) -> dict[str, Any]:
        """The content of profile.json."""
        return {"format": "cardie-profile", "version": FORMAT_VERSION, **dataclasses.asdict(self)}

    @classmethod
    def load(cls, path: str | Path) -> "Profile":
        """Reads a profile.json, or the one in an audit's workdir."""
        path = Path(path).expanduser()
        path = path / "profile.json" if path.is_dir() else path
        try:
            return cls._from_json(json.loads(path.read_bytes()), path)
        except UserError:
            raise
        except OSError as error:
            raise UserError(f"{path}: {error.strerror}; give an audit's profile.json.") from error
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{path} is not a whole profile: give an audit's profile.json."
            ) from error

    @classmethod
    def _from_json(cls, saved: dict[str, Any], path: Path) -> "Profile":
        require(
            (saved["format"], saved["version"]) == ("cardie-profile", FORMAT_VERSION),
            f"{path} is a {saved['format']} of version {saved['version']}, but this release reads "
            f"a cardie-profile of version {FORMAT_VERSION}: upgrade cardie_jax, or audit again.",
        )
        fields = saved["settings"]
        nested = {"hue": HueRule(**fields["hue"]), "search": Search(**fields["search"])}
        settings = ProfileSettings(**fields | nested)
        settings.check_profile()
        thresholds = saved["thresholds"] and tuple(map(float, saved["thresholds"]))
        clusters = [Cluster(**cluster) for cluster in saved["clusters"]]
        return cls(settings, thresholds, saved["descriptors"], dict(saved["patterns"]), clusters)


def fit_profile(measured: Measurements, settings: ProfileSettings) -> tuple[Profile, Clustering]:
    """Runs the rest of Algorithm 1 and the search on a scan."""
    percentiles = [settings.dark_percentile, settings.bright_percentile]
    low, high = np.percentile(measured.mean_image, percentiles).tolist()
    median = measured.table["median_luminance"].to_numpy()
    flags = _flags(median, measured.color_shares, (low, high), settings.hue)
    profile, clustering = fit_flags(flags, settings)
    return dataclasses.replace(profile, thresholds=(low, high)), clustering


def fit_flags(flags: pd.DataFrame, settings: ProfileSettings) -> tuple[Profile, Clustering]:
    """Runs the search on a table of boolean descriptors."""
    clustering = cluster(flags.to_numpy(bool), settings.search)
    names = name_clusters(flags, clustering.labels)
    kept = flags.loc[:, clustering.kept & (clustering.silhouette is not None)]
    patterns, index = distinct_rows(kept.to_numpy(bool))
    pattern_names = np.empty(len(patterns), object)
    pattern_names[index] = names
    own = {
        field.name: getattr(settings, field.name) for field in dataclasses.fields(ProfileSettings)
    }
    mapping = dict(zip(map(_spell, patterns), pattern_names, strict=True))
    clusters = summarise(names, flags, settings.minority_share)
    return Profile(ProfileSettings(**own), None, list(kept), mapping, clusters), clustering


def summarise(names: Shaped[np.ndarray, " n"], flags: pd.DataFrame, share: float) -> list[Cluster]:
    """Each cluster's size and make-up, from the largest down, with `other` last."""
    minority = minority_clusters(names, share)
    typical = typical_descriptors(flags.select_dtypes(bool), names)
    clusters = [
        Cluster(name, count, count / len(names), name in minority, typical[name])
        for name, count in rarest_first(names).to_dict().items()
    ]
    return sorted(clusters, key=lambda c: (c.name == OTHER, -c.count, c.name))


def _flags(
    median: Float[np.ndarray, " n"],
    shares: Float[np.ndarray, "n 6"],
    thresholds: tuple[float, float],
    hue: HueRule,
) -> pd.DataFrame:
    dark, bright = median < thresholds[0], median > thresholds[1]
    flags = np.column_stack([dark, ~dark & ~bright, bright, hue.flags(shares)])
    return pd.DataFrame(flags, columns=[*LUMINOSITIES, *hue.names])


def _spell(pattern: np.ndarray) -> str:
    return "".join("01"[flag] for flag in pattern.tolist())
