"""Clusters that are defined on the input's features, but chosen to explain the operator."""

import numpy as np
from jaxtyping import Float, Int

from cardie_jax.analysis.tree import Leaf, grow_tree, leaf_index
from cardie_jax.auditing.naming import unique

_MIN_SHARE = 0.02
_MIN_GAIN = 1e-3
_TINT = 0.07
"""The log ratio of red's gain to blue's from which a cluster's name mentions it."""


def operator_leaves(
    features: Float[np.ndarray, "n f"], gains: Float[np.ndarray, "n 3"], most: int
) -> dict[str, Leaf]:
    """A regression tree for the log gain of each channel. A leaf is named after its gain.

    `x4.5-warmer` is made 4.5 times brighter, in red more than in blue.
    """
    leaves = grow_tree(
        features,
        np.column_stack([np.ones(len(gains)), gains]),
        lambda total: np.square(total[..., 1:]).sum(axis=-1) / total[..., 0],
        leaves=most,
        min_size=max(5, round(_MIN_SHARE * len(gains))),
        min_gain=_MIN_GAIN * len(gains),
    )
    index = leaf_index(leaves, features)
    names = unique(_name(gains[index == leaf].mean(axis=0)) for leaf in range(len(leaves)))
    return dict(zip(names, leaves, strict=True))


def refitted_labels(
    features: Float[np.ndarray, "n f"], gains: Float[np.ndarray, "n 3"], most: int, seen: np.ndarray
) -> Int[np.ndarray, " n"]:
    """Every pair's leaf in a tree that has only seen some of the pairs."""
    return leaf_index(list(operator_leaves(features[seen], gains[seen], most).values()), features)


def _name(gain: Float[np.ndarray, "3"]) -> str:
    tint = gain[0] - gain[2]
    suffix = "" if abs(tint) < _TINT else "-warmer" if tint > 0 else "-cooler"
    return f"x{float(f'{np.exp(gain.mean()):.2g}'):g}{suffix}"
