"""Scans a folder and finds its clusters: the first step of several commands."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cardie_jax.analysis.clustering import Clustering
from cardie_jax.analysis.measurements import Measurements
from cardie_jax.analysis.profile import Profile, ProfileSettings
from cardie_jax.analysis.profiling import fit_profile
from cardie_jax.data.parallel import thread_map
from cardie_jax.data.scan import BATCH, Sample, read_sample, scan
from cardie_jax.data.source import Source
from cardie_jax.imaging.batch_measures import FIT_SIDE

_REMEMBERED = 512


class Samples:
    """A source's samples. The first few are remembered, so a small set is decoded only once."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._remembered: dict[str, Sample] = {}

    def __iter__(self) -> Iterator[tuple[str, Sample]]:
        for name, sample in self.source.map(self._read, "Reading", ahead=BATCH):
            if len(self._remembered) < _REMEMBERED:
                self._remembered[name] = sample
            yield name, sample

    def fetch(self, names: Iterable[str]) -> list[Sample]:
        """The samples of images that were read before."""
        return list(thread_map(self._read, names, threads=self.source.settings.threads))

    def _read(self, name: str) -> Sample:
        return self._remembered.get(name) or read_sample(self.source, name)


class Labelled(NamedTuple):
    """A scan, with the profile that labels it and the search that found the profile, if one did."""

    measured: Measurements
    profile: Profile
    clustering: Clustering | None


def label_source(
    samples: Iterable[tuple[str, Sample]],
    settings: ProfileSettings,
    saved: Profile | None = None,
    fit_side: int = FIT_SIDE,
) -> Labelled:
    """Scans the samples, and fits a profile to them unless one is `saved`."""
    hue = (saved.settings if saved else settings).hue
    measured = scan(samples, hue, mean_of=settings.mean_of, fit_side=fit_side)
    return (
        Labelled(measured, saved, None)
        if saved
        else Labelled(measured, *fit_profile(measured, settings))
    )
