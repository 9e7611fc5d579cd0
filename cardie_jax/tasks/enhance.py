"""Applies an operator to a folder of images."""

import dataclasses
from collections import Counter

import numpy as np
import pandas as pd

from cardie_jax.auditing.profile import Profile, ProfileSettings
from cardie_jax.auditing.shards import Samples, label_source
from cardie_jax.data.source import ReadSettings, Source
from cardie_jax.enhancing.operators import (
    POINTWISE,
    Operator,
    from_function,
    in_place,
    network_operator,
    noise_operator,
    router_operator,
)
from cardie_jax.enhancing.router import Router
from cardie_jax.errors import UserError
from cardie_jax.files.encoding import writable_name, write_image
from cardie_jax.files.listing import split_suffix
from cardie_jax.files.paths import as_path
from cardie_jax.files.writing import write_table
from cardie_jax.harness.settings import group, path_field
from cardie_jax.harness.task import Task
from cardie_jax.harness.workdir import Workdir
from cardie_jax.imaging.operators.conditions import CONDITIONS, condition
from cardie_jax.imaging.operators.enhancers import ENHANCERS
from cardie_jax.report.wording import skipped_findings
from cardie_jax.wording import count, listing


@dataclasses.dataclass(init=False)
class EnhanceConfig(Task):
    """The settings of `enhance`."""

    writes = ("images", "skipped.csv", "choices.csv")

    files: ReadSettings = group(ReadSettings)

    operator: str = path_field()
    """An operator's name, a condition with any strength as in fog:0.5, the workdir of a training
    run, or a router.json."""
    seed: int = 0
    """For noise: with an image's name, all that its noise depends on."""
    profile: str = path_field()
    """For noise_harder: the profile that says which clusters are rarest; by default the inputs'."""

    def run(self, workdir: Workdir) -> list[str]:
        source = Source(self.files)
        choices: dict[str, str] = {}
        operator = self._operator(choices)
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
        findings = skipped_findings(skipped) + _record_choices(choices, workdir)
        if clipped:
            findings.append(
                f"Values outside [0, 1] were clipped in {count(clipped, 'float image')}."
            )
        if renamed:
            findings.append(
                f"{count(renamed, 'image')} in formats that are only read became PNG "
                "or, if float, TIFF."
            )
        return [*findings, f"Wrote {count(len(outcomes), 'image')} to {folder}"]

    def _operator(self, choices: dict[str, str]) -> Operator:
        name = self.operator
        if name in POINTWISE:
            return from_function(POINTWISE[name])
        if name.partition(":")[0] in CONDITIONS:
            return from_function(condition(name))
        if name in ENHANCERS:
            return in_place(ENHANCERS[name])
        if name in ("noise", "noise_harder"):
            return noise_operator(self.seed, self._rarest() if name != "noise" else ())
        if name.endswith(".json") or (name and (as_path(name) / "router.json").is_file()):
            return router_operator(Router.load(as_path(name)), choices)
        if name and as_path(name).is_dir():
            return network_operator(name)
        names = ", ".join([*POINTWISE, "noise", "noise_harder", *CONDITIONS, *ENHANCERS])
        cause = f"operator={name!r} is unknown" if name else "operator is not set"
        raise UserError(
            f"{cause}: use one of {names}, the workdir of a training run, or a router.json."
        )

    def _rarest(self) -> set[str]:
        """The images of the two least represented clusters."""
        saved = Profile.load(as_path(self.profile)) if self.profile else None
        measured, profile = label_source(Samples(Source(self.files)), ProfileSettings(), saved)
        names = measured.table["image"]
        return set(names[np.isin(profile.label_measured(measured), profile.rarest)])


def _record_choices(choices: dict[str, str], workdir: Workdir) -> list[str]:
    """Writes what a router chose, and sums it up."""
    if not choices:
        return []
    table = pd.DataFrame(sorted(choices.items()), columns=["image", "enhancer"])
    write_table(workdir / "choices.csv", table)
    shares = [f"{name} for {n:,}" for name, n in Counter(choices.values()).most_common()]
    return [f"The router chose {listing(shares)}; choices.csv lists them."]
