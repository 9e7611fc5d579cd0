"""Applies an operator to a folder of images."""

import dataclasses
from collections import Counter

import numpy as np

from cardie_jax.analysis.profile import Profile, ProfileSettings
from cardie_jax.data.listing import split_suffix
from cardie_jax.data.paths import as_path
from cardie_jax.data.source import ReadSettings, Source, path_field
from cardie_jax.data.writing import writable_name, write_image, write_table
from cardie_jax.errors import UserError
from cardie_jax.report.wording import count, skipped_findings
from cardie_jax.tasks.labelling import Samples, label_source
from cardie_jax.tasks.operators import (
    FUNCTIONS,
    Operator,
    from_function,
    network_operator,
    noise_operator,
)
from cardie_jax.tasks.task import Task
from cardie_jax.tasks.workdir import Workdir


@dataclasses.dataclass(kw_only=True)
class EnhanceConfig(Task, ReadSettings):
    """The settings of `enhance`."""

    writes = ("images", "skipped.csv")

    operator: str = path_field()
    """An operator's name, or the workdir of a training run."""
    seed: int = 0
    """For noise: with an image's name, all that its noise depends on."""
    profile: str = path_field()
    """For noise_harder: the profile that says which clusters are rarest; by default the inputs'."""

    def run(self, workdir: Workdir) -> list[str]:
        source = Source(self)
        operator = self._operator()
        stems = Counter(split_suffix(name)[0] for name in source.names)

        def enhance(name: str) -> tuple[bool, bool]:
            photo = source.read(name)
            written = writable_name(name, photo.pixels.dtype)
            if written != name and stems[split_suffix(name)[0]] > 1:  # As in a.dng beside a.png.
                written = name + split_suffix(written)[1]
            write_image(folder / written, operator(name, photo.pixels))
            return written != name, photo.out_of_range

        folder = workdir / "images"
        outcomes = [outcome for _, outcome in source.map(enhance, "Enhancing")]
        renamed, clipped = map(sum, zip(*outcomes, strict=True))
        write_table(workdir / "skipped.csv", skipped := source.skipped_table())
        return [
            *skipped_findings(skipped),
            *[f"Values outside [0, 1] were clipped in {count(clipped, 'float image')}."]
            * bool(clipped),
            *[f"{count(renamed, 'image')} in formats that are only read became PNG."]
            * bool(renamed),
            f"Wrote {count(len(outcomes), 'image')} to {folder}",
        ]

    def _operator(self) -> Operator:
        if self.operator in FUNCTIONS:
            return from_function(FUNCTIONS[self.operator])
        if self.operator in ("noise", "noise_harder"):
            return noise_operator(self.seed, self._rarest() if self.operator != "noise" else ())
        if self.operator and as_path(self.operator).is_dir():
            return network_operator(self.operator)
        names = ", ".join([*FUNCTIONS, "noise", "noise_harder"])
        raise UserError(
            f"operator={self.operator!r} is unknown: use one of {names}, "
            "or the workdir of a training run."
        )

    def _rarest(self) -> set[str]:
        """The images of the two least represented clusters."""
        saved = Profile.load(self.profile) if self.profile else None
        measured, profile, _ = label_source(Samples(Source(self)), ProfileSettings(), saved)
        names = measured.table["image"]
        return set(names[np.isin(profile.label_measured(measured), profile.rarest)])
