"""Scores anyone's outputs against their targets, by cluster of the inputs."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from cardie_jax.analysis.scores import score_clusters
from cardie_jax.auditing.profile import Profile, ProfileSettings
from cardie_jax.auditing.scan import Sample
from cardie_jax.auditing.shards import label_source
from cardie_jax.data.pairing import pair_names
from cardie_jax.data.source import PairSettings, Source, read_pair
from cardie_jax.errors import require
from cardie_jax.files.listing import RUN_RECORD, list_images, split_suffix
from cardie_jax.files.parallel import refuse_skipped
from cardie_jax.files.paths import as_path
from cardie_jax.files.writing import write_json, write_table
from cardie_jax.harness.settings import group, path_field
from cardie_jax.harness.task import Task
from cardie_jax.harness.workdir import Workdir
from cardie_jax.imaging.measures.metrics import score_any_size
from cardie_jax.report.page import write_page
from cardie_jax.report.scores import scores_page


@dataclasses.dataclass(init=False)
class EvaluateConfig(Task):
    """The settings of `evaluate`."""

    writes = ("images.csv", "clusters.csv", "skipped.csv", "summary.json", "report.html")

    files: PairSettings = group(PairSettings)
    clustering: ProfileSettings = group(ProfileSettings)

    outputs: str = path_field()
    """The folder of a method's results, named like the inputs or like the targets; or the
    workdir of enhance."""
    profile: str = path_field()
    """The training set's profile.json, for its clusters and minority; by default the inputs'."""

    def run(self, workdir: Workdir) -> list[str]:
        for name in ("inputs", "targets", "outputs"):
            require(getattr(self, name), f"{name} is not set: give the folder of the {name}.")
        self.clustering.check_profile()
        saved = Profile.load(as_path(self.profile)) if self.profile else None
        source = Source(self.files)
        rows: list[tuple] = []
        measured, profile = label_source(self._scored(source, rows), self.clustering, saved)
        images = pd.DataFrame(rows, columns=["image", "target", "output", "psnr", "ssim"])
        images.insert(3, "cluster", profile.label_measured(measured))
        scores = score_clusters(images, profile.minority)
        write_table(workdir / "images.csv", images)
        write_table(workdir / "clusters.csv", scores.clusters)
        write_table(workdir / "skipped.csv", skipped := source.skipped_table())
        summary = {"format": "cardie-evaluation", "version": 1, "skipped": len(skipped)}
        write_json(workdir / "summary.json", summary | scores.to_json())
        return write_page(workdir / "report.html", scores_page(scores, skipped))

    def _scored(self, source: Source, rows: list[tuple]) -> Iterator[tuple[str, Sample]]:
        """Yields the inputs' samples, and adds their outputs' scores to `rows` on the way."""
        folder = as_path(self.outputs)
        if (folder / RUN_RECORD).is_file() and (folder / "images").is_dir():
            folder /= "images"
        outputs = self._outputs(source, folder)

        def score(name: str) -> tuple[Sample, tuple[float, float]]:
            paths = folder / outputs[name], source.target_path(name)
            output, target = read_pair(
                *paths, linear=self.files.linear, register=self.files.register
            )
            photo = source.read(name, sample=True)
            return Sample(photo.pixels, photo.size), score_any_size(output.pixels, target.pixels)

        for name, (sample, scores) in source.map(score, "Scoring", sorted(outputs)):
            rows.append((name, source.targets[name], outputs[name], *scores))
            yield name, sample

    def _outputs(self, source: Source, folder: Path) -> dict[str, str]:
        """Each input's output, by the inputs' names or the targets', whichever more files have."""
        names, unlisted = list_images(folder)
        stems = {split_suffix(name)[0] for name in names}
        expected = max(
            {name: name for name in source.names},
            source.targets,
            key=lambda naming: sum(split_suffix(name)[0] in stems for name in naming.values()),
        )
        found, unpaired = pair_names(list(expected.values()), names, partner="output")
        source.skipped += unlisted + unpaired
        refuse_skipped(source.skipped, self.files.strict)
        return {name: found[like] for name, like in expected.items() if like in found}
