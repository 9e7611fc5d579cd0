"""Small decision trees on an image's features, kept as one readable box per leaf."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cardie_jax.errors import require
from cardie_jax.imaging.color import ArrayT
from cardie_jax.imaging.measures.features import FEATURES

type Merit = Callable[[Float[np.ndarray, "*batch k"]], Float[np.ndarray, "*batch"]]
"""A leaf's score, from the sum of its images' statistics."""

_CUTS = 64


@dataclasses.dataclass(frozen=True)
class Leaf:
    """The images whose features are at least `lower` and under `upper`, where those are given."""

    lower: dict[str, float]
    upper: dict[str, float]

    def __post_init__(self) -> None:
        unknown = {*self.lower, *self.upper} - FEATURES.keys()
        require(
            not unknown, f"The rule uses unknown features, {sorted(unknown)}: upgrade cardie_jax."
        )

    def conditions(self) -> list[str]:
        """The bounds in symbols, such as "0.1 ≤ contrast < 0.25"."""
        return [
            (f"{self.lower[name]:g} ≤ " if name in self.lower else "")
            + name
            + (f" < {self.upper[name]:g}" if name in self.upper else "")
            for name in FEATURES
            if name in self.lower or name in self.upper
        ]


def leaf_index(leaves: list[Leaf], features: ArrayT) -> ArrayT:
    """The leaf of each row of `features` (..., F), on the host or, under `jit` too, the device."""
    lower = np.array([[leaf.lower.get(f, -np.inf) for f in FEATURES] for leaf in leaves], "f4")
    upper = np.array([[leaf.upper.get(f, np.inf) for f in FEATURES] for leaf in leaves], "f4")
    values = features[..., None, :]
    return ((values >= lower) & (values < upper)).all(axis=-1).argmax(axis=-1)


class _Split(NamedTuple):
    gain: float = 0.0
    feature: int = 0
    threshold: float = 0.0


def grow_tree(
    features: Float[np.ndarray, "n f"],
    statistics: Float[np.ndarray, "n k"],
    merit: Merit,
    *,
    leaves: int,
    min_size: int,
    min_gain: float = 0.0,
) -> list[Leaf]:
    """Grows a tree greedily: each step splits the leaf whose split gains the most merit.

    It stops at `leaves`, or when no split with `min_size` rows on each side gains over `min_gain`.
    """

    def node(leaf: Leaf, rows: Int[np.ndarray, " m"]) -> tuple[Leaf, np.ndarray, _Split]:
        return leaf, rows, _best_split(features[rows], statistics[rows], merit, min_size)

    nodes = [node(Leaf({}, {}), np.arange(len(features)))]
    while len(nodes) < leaves:
        at = max(range(len(nodes)), key=lambda i: nodes[i][2].gain)
        leaf, rows, (gain, feature, threshold) = nodes[at]
        if gain <= min_gain:
            break
        bound = {list(FEATURES)[feature]: threshold}
        below = features[rows, feature] < np.float32(threshold)
        nodes[at : at + 1] = [
            node(Leaf(leaf.lower, leaf.upper | bound), rows[below]),
            node(Leaf(leaf.lower | bound, leaf.upper), rows[~below]),
        ]
    return [leaf for leaf, _, _ in nodes]


def _best_split(
    features: np.ndarray, statistics: np.ndarray, merit: Merit, min_size: int
) -> _Split:
    best, total = _Split(), statistics.sum(axis=0)
    for feature, values in enumerate(features.T):
        order = values.argsort()
        ordered = values[order]
        cuts = np.flatnonzero(np.diff(ordered) > 1e-6) + 1
        cuts = cuts[(cuts >= min_size) & (cuts <= len(values) - min_size)]
        if not len(cuts := cuts[:: len(cuts) // _CUTS + 1]):
            continue
        below = np.add.reduceat(statistics[order], [0, *cuts])[:-1].cumsum(axis=0)
        gains = merit(below) + merit(total - below) - merit(total)
        if gains.max() > best.gain * (1 + 1e-9):
            cut = cuts[gains.argmax()]
            best = _Split(gains.max(), feature, _shortest(ordered[cut - 1], ordered[cut]))
    return best


def _shortest(low: float, high: float) -> float:
    """A number with few digits near the middle of the gap between two values."""
    middle = (float(low) + float(high)) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 12))
    return next(value for value in rounded if abs(value - middle) < (high - low) / 4)
