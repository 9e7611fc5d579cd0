"""The columns of images.csv on a set's health: scenes, duplicates, problems and rarity."""

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from cardie_jax.analysis.scenes import Scenes, find_scenes
from cardie_jax.auditing.measurements import Measurements
from cardie_jax.auditing.problems import first_problems, problem_flags
from cardie_jax.auditing.rarity import rarity
from cardie_jax.imaging.measures.sketches import Sketches


def check_health(
    measured: Measurements,
    clusters: Shaped[np.ndarray, " n"],
    scenes: Scenes,
    other: Measurements | None = None,
) -> pd.DataFrame:
    """A row for each image, with a column for each check that applies.

    Args:
        measured: The set.
        clusters: Each image's cluster.
        scenes: The set's scenes.
        other: Another set, such as a test set, that should share no scene with it.
    """
    names = measured.table["image"]
    first = names.groupby(measured.digests).transform("first")
    checks = pd.DataFrame({"scene": scenes.labels, "duplicate_of": first.where(first != names, "")})
    if other is not None:
        checks["shared_with"] = _shared(measured, other)
    flags = problem_flags(measured, clusters)
    checks = checks.join(flags.filter(["misaligned", "odd_curve"]).astype(int))
    return checks.assign(problem=first_problems(flags), rarity=rarity(measured))


def _shared(measured: Measurements, other: Measurements) -> pd.Series:
    """For each image, an image of `other` that shows its scene, or "". A direct match leads."""
    own, theirs = len(measured.table), other.table["image"]
    scenes, links = find_scenes(Sketches.concatenate([measured.sketches, other.sketches]))
    found = theirs.groupby(scenes[own:]).first().reindex(scenes[:own]).to_numpy(object, copy=True)
    ours, partners = np.sort([links.a, links.b], axis=0)
    across = (ours < own) & (partners >= own)
    found[ours[across]] = theirs.to_numpy(object)[partners[across] - own]
    copies = theirs.groupby(other.digests).first().reindex(measured.digests).reset_index(drop=True)
    return copies.fillna(pd.Series(found)).fillna("").astype(str)
