"""Applies an operator to photos and videos."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from cardie_jax.auditing.profile import Profile, ProfileSettings
from cardie_jax.auditing.shards import Samples, scan_with_profile
from cardie_jax.data.source import ReadSettings, Source
from cardie_jax.enhancing.clips import enhance_clip
from cardie_jax.enhancing.operators import Operator, is_built_in, load_operator
from cardie_jax.enhancing.photo_files import enhance_file, spare_stems
from cardie_jax.errors import require, require_choice
from cardie_jax.files.decoders import is_video
from cardie_jax.files.encoding import QUALITY, check_quality
from cardie_jax.files.listing import Skipped
from cardie_jax.files.parallel import attempts, progress, refuse_skipped, require_some, usable
from cardie_jax.files.paths import as_path
from cardie_jax.files.stored_image import UnreadableImage
from cardie_jax.files.video import Clip
from cardie_jax.files.video_writing import video_suffix
from cardie_jax.files.writing import write_bytes
from cardie_jax.harness.presets import configure
from cardie_jax.harness.running import TaskWithResult
from cardie_jax.harness.settings import group, path_field
from cardie_jax.harness.workdir import Workdir
from cardie_jax.report.enhanced import EnhanceResult

if TYPE_CHECKING:
    from cardie_jax.training.known_light import KnownLight


class _Row(NamedTuple):
    """A file's cells in `EnhanceResult.images`."""

    image: str
    output: str
    long_side: int
    clipped: bool = False
    unlike_training: bool = False


@dataclasses.dataclass(init=False)
class EnhanceConfig(TaskWithResult[EnhanceResult]):
    """The settings of `enhance`."""

    writes = ("images", "skipped.csv", "choices.csv", "unfamiliar.csv")

    files: ReadSettings = group(ReadSettings)

    operator: Any = path_field()
    """An operator's name, a condition with any strength as in fog:0.5, the workdir of a training
    run, or a router.json, look.json, .cube or .onnx file."""
    network: Any = path_field()
    """Your own network, as file.py:Name, if the training run in operator used one."""
    quality: int = QUALITY
    """The quality of JPEG files and videos, from 1 to 100."""
    metadata: str = "keep"
    """keep, or none to leave out EXIF, XMP, comments and the tags of videos."""
    seed: int = 0
    """For random operators: with an image's name, all that its noise depends on."""
    profile: str = path_field()
    """For noise_harder: the profile that says which clusters are rarest; by default the inputs'."""

    def compute(self, workdir: Workdir | None) -> EnhanceResult:
        """Enhances the inputs into the workdir or, without one, into memory."""
        check_quality(self.quality)
        require_choice("metadata", self.metadata, ("keep", "none"))
        source = Source(self.files, videos="files")
        require(
            workdir or not any(map(is_video, source.names)),
            "Videos are not held in memory: set workdir to a folder for the results.",
        )
        harder = self._rarest() if self.operator == "noise_harder" else None
        operator = load_operator(self.operator, network=self.network, seed=self.seed, harder=harder)
        staged = workdir / "images" if workdir else None
        run = _Run(self, source, operator, self._known_light(), staged)
        images = run.table()
        folder = workdir.location / "images" if workdir else None
        return EnhanceResult(
            images, source.skipped_table(), folder, run.pixels, source, operator.fitted_size
        )

    def _known_light(self) -> KnownLight | None:
        """The light that the operator was trained on, if it is the workdir of a training run."""
        entry = self.operator
        if not isinstance(entry, str) or is_built_in(entry) or not as_path(entry).is_dir():
            return None
        from cardie_jax.training.known_light import KnownLight

        return KnownLight.load(entry)

    def _rarest(self) -> set[str]:
        """The images of the two least represented clusters."""
        saved = Profile.load(as_path(self.profile)) if self.profile else None
        measured, profile = scan_with_profile(Samples(Source(self.files)), ProfileSettings(), saved)
        names = measured.table["image"]
        return set(names[np.isin(profile.label_measured(measured), profile.rarest)])


class _Run:
    """One pass over a source: its photos side by side in threads, and then each video."""

    def __init__(
        self,
        config: EnhanceConfig,
        source: Source,
        operator: Operator,
        light: KnownLight | None,
        folder: Path | None,
    ) -> None:
        self._files, self._source, self._operator = config.files, source, operator
        self._light, self._folder, self._stems = light, folder, spare_stems(source.names)
        self._saving: dict[str, Any] = {
            "quality": config.quality,
            "keep_metadata": config.metadata == "keep",
        }
        self.pixels: dict[str, np.ndarray] = {}

    def table(self) -> pd.DataFrame:
        """Does the work, and adds the files that fail to the source's `skipped`."""
        failures: list[Skipped] = []
        rows = [row for _, row in usable(self._outcomes(), failures)]
        require_some(failures, len(self._source.names))
        self._source.skipped += failures
        table = pd.DataFrame(rows).sort_values("image", ignore_index=True)
        choices = self._operator.choices
        return table.assign(enhancer=table["image"].map(choices)) if choices else table

    def _outcomes(self) -> Iterator[tuple[str, _Row | Skipped]]:
        strict, threads = self._files.strict, self._files.threads
        photos = [name for name in self._source.names if not is_video(name)]
        outcomes = attempts(self._photo, photos, strict=strict, threads=threads, ahead=2)
        yield from zip(photos, progress(outcomes, "Enhancing", len(photos)), strict=True)
        for name in filter(is_video, self._source.names):
            try:
                yield name, self._video(name)
            except UnreadableImage as error:
                refuse_skipped([skipped := Skipped(name, str(error))], strict)
                yield name, skipped

    def _photo(self, name: str) -> _Row:
        path, decoding = self._source.inputs / name, self._files.decoding
        enhanced, output = enhance_file(self._operator, path, name, **decoding), name
        if self._folder:
            # Only a profile tells a later run that `linear` and `white` were already applied.
            suffix = enhanced.suffix(path.suffix, needs_profile=any(decoding.values()))
            output = self._output_name(name, suffix)
            write_bytes(self._folder / output, enhanced.encode(suffix, **self._saving))
        else:
            self.pixels[name] = enhanced.pages[0]
        photo = enhanced.first
        unlike = bool(self._light and self._light.is_unlike(photo.pixels, photo.mask))
        return _Row(name, output, max(photo.size), enhanced.out_of_range, unlike)

    def _video(self, name: str) -> _Row:
        assert self._folder
        clip, threads = Clip(self._source.inputs / name), self._files.threads
        output = self._output_name(name, video_suffix(clip.path.suffix))
        destination = self._folder / output
        enhance_clip(self._operator, clip, destination, name=name, threads=threads, **self._saving)
        return _Row(name, output, max(clip.size))

    def _output_name(self, name: str, suffix: str) -> str:
        return name if suffix == PurePosixPath(name).suffix else self._stems[name] + suffix


def enhance(
    inputs: str | Path,
    *,
    operator: Any,
    workdir: str | Path | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> EnhanceResult:
    """Applies an operator to a folder of photos and videos, or to one file.

    Args:
        inputs: The folder or the file.
        operator: A name or path, as on the command line; or a network, a `Look`, a `Router`, or
            a function from a batch of images to a batch of the same shape.
        workdir: Where to write the results. Without it, they are returned as `pixels`.
        overwrite: Whether to replace another config's results there.
        **settings: Any setting of the command, such as `network`, `quality` or `white`.
    """
    settings |= {"inputs": inputs, "operator": operator}
    config = configure("enhance", EnhanceConfig, settings)
    return config.call(workdir, overwrite)
