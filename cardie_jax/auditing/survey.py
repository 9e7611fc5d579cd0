"""Scenes, clusters and the minority of any named images, for commands other than the audit."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from cardie_jax.auditing.profile import Profile, ProfileSettings
from cardie_jax.auditing.scan import Sample, sample_of
from cardie_jax.auditing.scenes import scenes_of
from cardie_jax.auditing.shards import scan_with_profile
from cardie_jax.files.parallel import progress, thread_map

type Read = Callable[[str], Shaped[np.ndarray, "h w 3"] | Sample]
"""Gives an image by name, as whole pixels or as a `Sample`. It is called in threads."""


class Survey(NamedTuple):
    """The groups that a set's images fall in."""

    images: pd.DataFrame
    """`image`, `scene`, `cluster` and `minority`, in the order of the names."""
    profile: Profile


def survey(
    names: Sequence[str],
    read: Read,
    settings: ProfileSettings | None = None,
    saved: Profile | None = None,
    *,
    threads: int = 0,
) -> Survey:
    """Reads each image once, and finds its scene and cluster. A `saved` profile is not refitted."""
    samples = _samples(names, read, threads)
    measured, profile = scan_with_profile(samples, settings or ProfileSettings(), saved)
    clusters = profile.label_measured(measured)
    images = pd.DataFrame({"image": list(names), "scene": scenes_of(measured), "cluster": clusters})
    return Survey(images.assign(minority=np.isin(clusters, profile.minority)), profile)


def _samples(names: Sequence[str], read: Read, threads: int) -> Iterator[tuple[str, Sample]]:
    def sample(name: str) -> tuple[str, Sample]:
        image = read(name)
        return name, image if isinstance(image, Sample) else sample_of(image)

    return iter(progress(thread_map(sample, names, threads=threads), "Describing", len(names)))
