"""Rarity: the distance of an image's light and colour from the rest of its set."""

import numpy as np
from jaxtyping import Float

from cardie_jax.auditing.measurements import Measurements

_REFERENCE = 512
"""The most images that each one is compared with."""
_NEIGHBOURS = 0.1
"""The share of the reference that counts as neighbours, so that a few alike images stay rare."""


def rarity(measured: Measurements) -> Float[np.ndarray, " n"]:
    """The mean distance to an image's nearest tenth of the set, over the set's median of that."""
    points = _light_and_colour(measured)
    reference = points[np.argsort(measured.digests, kind="stable")[:_REFERENCE]]
    nearest = min(max(round(_NEIGHBOURS * len(reference)), 4), len(reference))
    distances = []
    for block in np.array_split(points, len(points) // 1024 + 1):
        squares = np.add.outer(np.vecdot(block, block), np.vecdot(reference, reference))
        squares = np.partition(squares - 2 * block @ reference.T, nearest - 1)[:, :nearest]
        distances.append(np.sqrt(squares.clip(0)).mean(axis=1))
    means = np.concatenate(distances) + 0.01
    return (means / np.median(means)).round(2)


def _light_and_colour(measured: Measurements) -> Float[np.ndarray, "n 11"]:
    """Three luminances, the mean colour's chromaticity, and the hues' shares, on like scales."""
    table = measured.table
    light = np.sqrt(table[["luminance_p10", "luminance_p50", "luminance_p90"]].to_numpy(float))
    casts = 2 ** table[["red_cast", "blue_cast"]].to_numpy(float)
    chromaticity = casts / (1 + casts.sum(axis=1, keepdims=True))
    return np.hstack([light, 3 * chromaticity, 0.5 * np.sqrt(measured.color_shares)])
