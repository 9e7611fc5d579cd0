"""The little that is kept of each image, or pair, once it has been decoded."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from cardie_jax.data.source import Source
from cardie_jax.imaging.color import AnyArray
from cardie_jax.imaging.sampling import GRID, pick_grid, pick_sample
from cardie_jax.imaging.variance import variance_parts


class Sample(NamedTuple):
    """A choice of pixels, and what had to be measured on all of them."""

    pixels: Shaped[np.ndarray, "160 160 3"]
    size: tuple[int, ...]
    target: Shaped[np.ndarray, "128 128 3"] | None = None
    variances: Sequence[Float[AnyArray, " 2"]] = (np.full(2, np.nan),)
    """The `variance_parts` of the input and the target, if they were measured."""
    out_of_range: bool = False

    @property
    def grid(self) -> Shaped[np.ndarray, "128 128 3"]:
        """The pixels that descriptors see."""
        return self.pixels[:GRID, :GRID]


Fetch = Callable[[Iterable[str]], list[Sample]]
"""Gives the samples of images by name."""


def sample_of(
    image: Shaped[np.ndarray, "h w 3"], target: Shaped[np.ndarray, "h w 3"] | None = None
) -> Sample:
    """Reduces decoded pixels; Eq. 5 is measured here, at full resolution."""
    if target is None:
        return Sample(pick_sample(image), image.shape[:2])
    return Sample(
        pick_sample(image), image.shape[:2], pick_grid(target).copy(), variance_parts(image, target)
    )


def read_sample(source: Source, name: str) -> Sample:
    """Reads and reduces one of the source's images or pairs."""
    if not source.targets:
        photo = source.read(name, sample=True)
        return Sample(photo.pixels, photo.size, out_of_range=photo.out_of_range)
    before, after = source.read_pair(name)
    sample = sample_of(before.pixels, after.pixels)
    return sample._replace(out_of_range=before.out_of_range or after.out_of_range)
