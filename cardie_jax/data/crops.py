"""The training stream: resampled, shuffled and endless paired crops."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
from jaxtyping import Int, Shaped, UInt32
from numpy.typing import ArrayLike

from cardie_jax.errors import require, require_choice
from cardie_jax.files.paths import digest
from cardie_jax.imaging.color import AnyArray
from cardie_jax.imaging.sampling import take_pixels

type Draws = UInt32[AnyArray, "n 9"]
"""For each example: its image's index, a random key, and three random numbers for each axis."""

_FLIPPED_AXES = {"none": (), "horizontal": (1,), "both": (0, 1)}


class Examples(Hashable, Protocol):
    """Scenes, each as named views of one size."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Mapping[str, Shaped[np.ndarray, "h w 3"]]: ...


@runtime_checkable
class Windowed(Protocol):
    """Examples that can read a window without decoding the whole photo."""

    def size(self, index: int) -> tuple[int, int]: ...

    def window(self, index: int, rows: slice, columns: slice) -> Mapping[str, np.ndarray]: ...

    def thinned(self, crop: int) -> Examples: ...


@dataclasses.dataclass(kw_only=True)
class CropSettings:
    """How a training example is cut from a photo. Pixels are picked, never blended."""

    crop: int = 256
    """The side of an example. A smaller photo is mirrored to fill it."""
    spread: bool = False
    """Spread the crop's pixels evenly over most of the photo, as HDRNet's thumbnail does."""
    flips: str = "horizontal"
    """Random mirroring: none, horizontal or both."""

    def check_crops(self) -> None:
        """Refuses invalid settings."""
        require(self.crop > 0, "crop must be at least 1.")
        require_choice("flips", self.flips, _FLIPPED_AXES)


@dataclasses.dataclass(frozen=True)
class Cropper:
    """Picks crops by `CropSettings`, on the host or, as a static argument, on a device."""

    crop: int
    spread: bool
    flips: str

    def pick(self, sizes: Int[Any, " n"], draws: Draws, axis: int) -> Int[Any, "n crop"]:
        """The pixels that each crop takes along an `axis` on which the photos have `sizes`."""
        xp: Any = sizes.__array_namespace__()
        flip, length, start = (draws[:, 3 * axis + k, None] >> 1 for k in (3, 4, 5))
        steps, sizes = xp.arange(self.crop), sizes[:, None]
        if axis in _FLIPPED_AXES[self.flips]:
            steps = xp.where(flip % 2, steps[::-1], steps)
        room = xp.maximum(sizes, self.crop)
        least = xp.maximum(sizes * 3 // 4, self.crop)
        span = least + length.astype(int) % (room - least + 1) if self.spread else self.crop
        picks = (start.astype(int) % (room - span + 1) + steps * span // self.crop) % (2 * sizes)
        return xp.minimum(picks, 2 * sizes - 1 - picks)


class Stream:
    """Epoch after epoch, each a new shuffle in which image i appears `repeats[i]` times.

    An example depends only on the arguments and its position, so a stream resumes anywhere.
    Beside its crops it has a fresh random `key`, and its image's entry of each of `columns`, such
    as a loss `weight`. Held-out images have 0 repeats.
    """

    def __init__(
        self,
        images: Examples,
        repeats: ArrayLike,
        settings: CropSettings,
        seed: int,
        **columns: ArrayLike,
    ) -> None:
        settings.check_crops()
        self._windowed = isinstance(images, Windowed)
        if isinstance(images, Windowed) and settings.spread:
            images = images.thinned(settings.crop)
        self.images, self.cropper = images, Cropper(settings.crop, settings.spread, settings.flips)
        self.columns = {name: np.asarray(column) for name, column in columns.items()}
        self._repeats = np.asarray(repeats)
        indices = np.repeat(np.arange(len(images), dtype=np.uint32), self._repeats)
        require(len(indices), "No image is left to train on: give more images, or hold out fewer.")
        self.epoch_size = len(indices)
        self._epoch = functools.lru_cache(2)(functools.partial(_draw_epoch, indices, seed))

    def identity(self, **others: ArrayLike) -> dict[str, Any]:
        """The crop settings, and a digest of the repeats, of each column and of `others`."""
        arrays = {"repeats": self._repeats, **self.columns, **others}
        digests = {name: digest(np.asarray(array).tolist()) for name, array in arrays.items()}
        return digests | dataclasses.asdict(self.cropper)

    def draws(self, start: int, count: int) -> Draws:
        """The random numbers of `count` examples, from the position `start` on."""
        first, offset = divmod(start, self.epoch_size)
        begins = enumerate(range(-offset, count, self.epoch_size), first)
        return np.concatenate([self._epoch(n)[max(-at, 0) : count - at] for n, at in begins])

    def read(self, start: int, count: int) -> dict[str, AnyArray]:
        """A batch of `count` examples, from the position `start` on."""
        draws = self.draws(start, count)
        crops = [self._crop(draw) for draw in draws]
        views = {name: np.stack([crop[name] for crop in crops]) for name in crops[0]}
        return views | extras(self.columns, draws)

    def _crop(self, draw: UInt32[np.ndarray, " 9"]) -> dict[str, np.ndarray]:
        index, images = int(draw[0]), cast(Windowed, self.images)
        views: Mapping[str, np.ndarray] = {} if self._windowed else self.images[index]
        size = np.array([next(iter(views.values())).shape if views else images.size(index)])
        rows, columns = (self.cropper.pick(size[:, axis], draw[None], axis)[0] for axis in (0, 1))
        if self._windowed:
            views = images.window(index, *(slice(p.min(), p.max() + 1) for p in (rows, columns)))
            rows, columns = rows - rows.min(), columns - columns.min()
        return {name: take_pixels(view, rows, columns) for name, view in views.items()}


def extras(columns: Mapping[str, AnyArray], draws: Draws) -> dict[str, AnyArray]:
    """A batch's entries beside its crops: each example's random key and `columns`."""
    return {"key": draws[:, 1:3], **{name: values[draws[:, 0]] for name, values in columns.items()}}


def _draw_epoch(indices: UInt32[np.ndarray, " n"], seed: int, number: int) -> Draws:
    rng = np.random.default_rng((seed, number))
    order = rng.permutation(indices)
    return np.column_stack([order, rng.integers(2**32, size=(len(order), 8), dtype=np.uint32)])
