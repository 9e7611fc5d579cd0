"""A user's folder of images, or of pairs, and the settings for reading it."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from cardie_jax.data.frames import SampledFrame, sample_frames
from cardie_jax.data.pairing import pair_folders
from cardie_jax.data.registration import register_pair
from cardie_jax.errors import require
from cardie_jax.files.decoders import is_video
from cardie_jax.files.listing import Skipped, list_images, skipped_table, split_suffix
from cardie_jax.files.parallel import map_images, progress, refuse_skipped, require_some
from cardie_jax.files.paths import as_path, stamp_all
from cardie_jax.files.reading import Photo, read_photo
from cardie_jax.files.scales import check_scale
from cardie_jax.files.stored_image import UnreadableImage
from cardie_jax.harness.settings import path_field
from cardie_jax.imaging.picture import picture_mask

type Videos = Literal["skipped", "files", "frames"]
"""Whether a source skips its videos, names their files, or names frames sampled from them."""

_HELD_SAMPLES = 4000
"""The video frames whose samples stay in memory, at 77 kB each. Others are decoded again."""


@dataclasses.dataclass(kw_only=True)
class ReadSettings:
    """Where the images are, and how to read them."""

    inputs: str = path_field()
    """The folder of images, with its subfolders, or one file."""
    linear: bool = False
    """Untagged 16-bit and float files hold linear light, not sRGB-encoded values."""
    white: float = 0.0
    """The value that means white in 16-bit and float files, such as 4095 for 12-bit data or 255
    for floats on that scale; 0 means 65535 and 1."""
    strict: bool = False
    """Stop at a file that cannot be used, instead of listing it in skipped.csv."""
    threads: int = dataclasses.field(default=0, metadata={"affects_results": False})
    """Threads that decode; 0 means one per core, up to 16."""

    @property
    def decoding(self) -> dict[str, Any]:
        """The settings that decide a file's pixels, as keywords of `read_photo` and `read_pair`."""
        return {"linear": self.linear, "white": float(self.white)}


@dataclasses.dataclass(kw_only=True)
class PairSettings(ReadSettings):
    """Where the inputs and their targets are, and how to pair them."""

    targets: str = path_field()
    """The folder of targets, paired with inputs by their path without the extension."""
    pair: str = ""
    """The text by which an input's and a target's names or folders differ, such as _real:_mean;
    or *: for inputs whose names start with their target's."""
    register: bool = False
    """Align each pair by a turn and a whole-pixel shift, and crop it to the overlap."""


class Source:
    """The images that `settings` point to. It stops a set that is on another scale than `white`.

    Attributes:
        inputs: The folder of inputs; for one file, the folder that holds it.
        names: The sorted paths below `inputs` of the images to read.
        targets: The path below `targets` of each input's target; empty without targets.
        shots: For each name that is a video's frame, a label that its whole shot shares.
        skipped: The files left out so far.
    """

    def __init__(self, settings: ReadSettings, *, videos: Videos = "skipped") -> None:
        require(settings.inputs, "No images were given: set inputs to their folder.")
        require(settings.threads >= 0, "threads cannot be negative: use 0 for one per core.")
        self.settings = PairSettings(**_pair_fields(settings))
        self.inputs, self._target_folder = as_path(settings.inputs), as_path(self.settings.targets)
        self.targets: dict[str, str] = {}
        self.names, self.skipped = self._find_files(videos != "skipped")
        self._frames: dict[str, SampledFrame] = {}
        if videos == "frames" and not self.targets:
            self._sample_videos()
        self.shots = {name: frame.shot for name, frame in self._frames.items()}
        refuse_skipped(self.skipped, settings.strict)
        sides = (self.inputs, self.names), (self._target_folder, list(self.targets.values()))
        check_scale(*sides, white=settings.white)

    def _find_files(self, videos: bool) -> tuple[list[str], list[Skipped]]:
        if self.inputs.is_file():
            return [self._single_file()], []
        if split_suffix(self.inputs.name)[1] or is_video(self.inputs.name):
            require(self.inputs.is_dir(), f"There is no file {self.inputs}: check its path.")
        if not self.settings.targets:
            return list_images(self.inputs, videos=videos)
        self.targets, skipped = pair_folders(self.inputs, self._target_folder, self.settings.pair)
        return sorted(self.targets), skipped

    def _single_file(self) -> str:
        """Points the folders at the parents of one input and its target, and returns its name."""
        self.inputs, name = self.inputs.parent, self.inputs.name
        if self.settings.targets:
            target = self._target_folder
            require(target.is_file(), f"inputs is one file, so targets must be too, not {target}.")
            self._target_folder, self.targets = target.parent, {name: target.name}
        return name

    def _sample_videos(self) -> None:
        """Replaces each video's name with those of its sampled frames."""
        clips = list(filter(is_video, self.names))
        failures = []
        for clip in progress(clips, "Finding shots", len(clips), "videos") if clips else ():
            try:
                self._frames |= sample_frames(self.inputs, clip, _HELD_SAMPLES - len(self._frames))
            except UnreadableImage as error:
                failures.append(Skipped(clip, str(error)))
        require_some(failures, len(self.names))
        self.names = sorted({*self.names, *self._frames} - {*clips})
        self.skipped += failures

    @property
    def reading_key(self) -> str:
        """Changes with every setting that changes the pixels read; for the keys of caches."""
        return repr((self.settings.decoding, self.settings.register))

    def skipped_table(self) -> pd.DataFrame:
        """The rows of skipped.csv."""
        return skipped_table(self.skipped)

    def target_path(self, name: str) -> Path:
        """The file of the input's target."""
        return self._target_folder / self.targets[name]

    def stamp(self, name: str) -> bytes:
        """Changes whenever the input's file, or its target's, does."""
        if frame := self._frames.get(name):
            return stamp_all([frame.clip.path]).encode()
        paths = [self.inputs / name, *([self.target_path(name)] if self.targets else [])]
        return stamp_all(paths).encode()

    def read(self, name: str, *, sample: bool = False) -> Photo:
        """One input, whole or as the pixels of `pick_sample`."""
        if frame := self._frames.get(name):
            return frame.read(sample=sample)
        return read_photo(self.inputs / name, sample=sample, **self.settings.decoding)

    def read_pair(self, name: str) -> tuple[Photo, Photo]:
        """One input and its target, of equal size."""
        paths = self.inputs / name, self.target_path(name)
        return read_pair(*paths, register=self.settings.register, **self.settings.decoding)

    def map[R](
        self,
        function: Callable[[str], R],
        label: str,
        names: Sequence[str] | None = None,
        ahead: int = 2,
    ) -> Iterator[tuple[str, R]]:
        """Calls `function` on each name in threads, noting the unreadable ones in `skipped`."""
        strict, threads = self.settings.strict, self.settings.threads
        names = self.names if names is None else names
        return map_images(
            function, names, self.skipped, label=label, strict=strict, threads=threads, ahead=ahead
        )


def _pair_fields(settings: ReadSettings) -> dict:
    return {name: value for name, value in vars(settings).items() if name in vars(PairSettings())}


def read_pair(
    image: Path, target: Path, *, linear: bool = False, white: float = 0, register: bool = False
) -> tuple[Photo, Photo]:
    """Reads an input and its target, of equal size and with one mask: the picture that both show.

    `register` aligns the two and crops both to their overlap.
    """
    before = read_photo(image, linear=linear, white=white)
    try:
        after = read_photo(target, linear=linear, white=white)
    except UnreadableImage as error:
        raise UnreadableImage(f"its partner {target.name} cannot be used: {error}") from error
    if register:
        first, second = register_pair(before.pixels, after.pixels)
        before, after = _with_pixels(before, first), _with_pixels(after, second)
    if before.pixels.shape != after.pixels.shape:
        sizes = " and ".join(f"{p.pixels.shape[1]}×{p.pixels.shape[0]}" for p in (before, after))
        raise UnreadableImage(
            f"the pair's sizes differ, {sizes}: register=True aligns and crops a pair "
            "that differs by a border"
        )
    masks = [photo.mask for photo in (before, after) if photo.mask is not None]
    shared = np.logical_and.reduce(masks) if masks else None
    mask = shared if shared is not None and shared.any() else None
    return before._replace(mask=mask), after._replace(mask=mask)


def _with_pixels(photo: Photo, pixels: Shaped[np.ndarray, "h w 3"]) -> Photo:
    """The photo after registration; if that moved it, its bars are found again."""
    if np.array_equal(pixels, photo.pixels):
        return photo
    return photo._replace(
        pixels=pixels, size=pixels.shape[:2], mask=picture_mask(pixels), alpha=None
    )
