"""A user's folder of images, or of pairs, and the settings for reading it."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import pandas as pd

from cardie_jax.data.pairing import pair_folders
from cardie_jax.data.registration import register_pair
from cardie_jax.errors import require
from cardie_jax.files.decoders import UnreadableImage
from cardie_jax.files.listing import list_images, skipped_table
from cardie_jax.files.parallel import map_images, refuse_skipped
from cardie_jax.files.paths import as_path, stamp_all
from cardie_jax.files.reading import Photo, read_photo
from cardie_jax.harness.settings import path_field

R = TypeVar("R")


@dataclasses.dataclass(kw_only=True)
class ReadSettings:
    """Where the images are, and how to read them."""

    inputs: str = path_field()
    """The folder of images; subfolders count."""
    linear: bool = False
    """Untagged 16-bit and float files hold linear light, not sRGB-encoded values."""
    strict: bool = False
    """Stop at a file that cannot be used, instead of listing it in skipped.csv."""
    threads: int = dataclasses.field(default=0, metadata={"affects_results": False})
    """Threads that decode; 0 means one per core, up to 16."""


@dataclasses.dataclass(kw_only=True)
class PairSettings(ReadSettings):
    """Where the inputs and their targets are, and how to pair them."""

    targets: str = path_field()
    """The folder of targets, paired with inputs by their path without the extension."""
    pair: str = ""
    """The text by which an input's and a target's names differ, such as _real:_mean."""
    register: bool = False
    """Align each pair by a whole-pixel shift, and crop it to the overlap."""


class Source:
    """The images that `settings` point to.

    Attributes:
        names: The sorted paths below `inputs` of the images to read.
        targets: The path below `targets` of each one's target; empty without targets.
        skipped: The files left out so far.
    """

    def __init__(self, settings: ReadSettings) -> None:
        require(settings.inputs, "No images were given: set inputs to their folder.")
        require(settings.threads >= 0, "threads cannot be negative: use 0 for one per core.")
        self.settings = PairSettings(**_pair_fields(settings))
        self.inputs = as_path(settings.inputs)
        self.targets: dict[str, str] = {}
        self._target_folder = as_path(self.settings.targets)
        if self.settings.targets:
            self.targets, self.skipped = pair_folders(
                self.inputs, self._target_folder, self.settings.pair
            )
            self.names = sorted(self.targets)
        else:
            self.names, self.skipped = list_images(self.inputs)
        refuse_skipped(self.skipped, settings.strict)

    def skipped_table(self) -> pd.DataFrame:
        """The rows of skipped.csv."""
        return skipped_table(self.skipped)

    def target_path(self, name: str) -> Path:
        """The file of the input's target."""
        return self._target_folder / self.targets[name]

    def stamp(self, name: str) -> bytes:
        """Changes whenever the input's file, or its target's, does."""
        paths = [self.inputs / name, *([self.target_path(name)] if self.targets else [])]
        return stamp_all(paths).encode()

    def read(self, name: str, *, sample: bool = False) -> Photo:
        """One input, whole or as the pixels of `pick_sample`."""
        return read_photo(self.inputs / name, linear=self.settings.linear, sample=sample)

    def read_pair(self, name: str) -> tuple[Photo, Photo]:
        """One input and its target, of equal size."""
        linear, register = self.settings.linear, self.settings.register
        return read_pair(
            self.inputs / name, self.target_path(name), linear=linear, register=register
        )

    def map(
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
    image: Path, target: Path, *, linear: bool = False, register: bool = False
) -> tuple[Photo, Photo]:
    """Reads an input and its target, of equal size.

    `register` finds the shift between the two and crops both to what they share.
    """
    before = read_photo(image, linear=linear)
    try:
        after = read_photo(target, linear=linear)
    except UnreadableImage as error:
        raise UnreadableImage(f"its partner {target.name} cannot be used: {error}") from error
    if register:
        first, second = register_pair(before.pixels, after.pixels)
        return before._replace(pixels=first), after._replace(pixels=second)
    if before.pixels.shape != after.pixels.shape:
        sizes = " and ".join(f"{p.pixels.shape[1]}×{p.pixels.shape[0]}" for p in (before, after))
        raise UnreadableImage(
            f"the pair's sizes differ, {sizes}: register=True aligns and crops a pair "
            "that differs by a border"
        )
    return before, after
