"""Scans a folder and finds its clusters: the first step of several commands."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cardie_jax.analysis.measurements import Measurements
from cardie_jax.analysis.profile import Profile, ProfileSettings
from cardie_jax.analysis.profiling import fit_profile
from cardie_jax.data.parallel import thread_map
from cardie_jax.data.samples import Sample, read_sample
from cardie_jax.data.scan import BATCH, scan
from cardie_jax.data.shards import scan_source
from cardie_jax.data.source import Source
from cardie_jax.imaging.hue import HueRule

_REMEMBERED = 512


class Samples:
    """A source's samples. The first few are remembered, so a small set is decoded only once."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._remembered: dict[str, Sample] = {}

    def __iter__(self) -> Iterator[tuple[str, Sample]]:
        return self.source.map(self._read, "Reading", ahead=BATCH)

    def scan(
        self, hue: HueRule, mean_of: int, fit_side: int, store: Path | None
    ) -> Measurements | None:
        """Measures the source on all processes, and keeps the finished shards in `store`."""
        return scan_source(
            self.source, self._read, hue, mean_of=mean_of, fit_side=fit_side, store=store
        )

    def fetch(self, names: Iterable[str]) -> list[Sample]:
        """The samples of images that were read before."""
        return list(thread_map(self._read, names, threads=self.source.settings.threads))

    def _read(self, name: str) -> Sample:
        sample = self._remembered.get(name) or read_sample(self.source, name)
        if len(self._remembered) < _REMEMBERED:
            self._remembered[name] = sample
        return sample


def label_source(
    samples: Iterable[tuple[str, Sample]],
    settings: ProfileSettings,
    saved: Profile | None = None,
) -> tuple[Measurements, Profile]:
    """Scans the samples, and fits a profile to them unless one is `saved`."""
    hue = (saved.settings if saved else settings).hue
    measured = scan(samples, hue, mean_of=settings.mean_of)
    return measured, saved or fit_profile(measured, settings)[0]
