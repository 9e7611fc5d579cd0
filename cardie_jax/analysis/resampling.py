"""Finds the rare clusters, and repeats or weights their images (CARDIE's Section 4)."""

import dataclasses
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

from cardie_jax.errors import require


@dataclasses.dataclass(kw_only=True)
class Oversampling:
    """The minority rule."""

    minority_share: float = 0.15
    """The minority is the smallest clusters that together hold at most this share of the images."""
    n_overs: int = 3
    """How many times each minority image appears."""

    def check_oversampling(self) -> None:
        """Refuses invalid settings."""
        require(0 <= self.minority_share <= 1, "minority_share must be from 0 to 1.")
        require(1 <= self.n_overs <= 1000, "n_overs must be from 1 to 1000.")


def rarest_first(clusters: ArrayLike) -> pd.Series:
    """The size of each cluster, from the smallest up; equal sizes go by name."""
    return pd.Series(clusters).value_counts().sort_index().sort_values(kind="stable")


def minority_clusters(clusters: ArrayLike, share: float = Oversampling.minority_share) -> list:
    """The smallest clusters, each under an equal share, that together hold at most `share`."""
    sizes = rarest_first(clusters)
    total = sizes.sum()
    rare = (sizes * len(sizes) < total) & (sizes.cumsum() <= share * total + 1e-9)
    return sizes.index[rare].tolist()


def repeats(
    clusters: ArrayLike,
    *,
    n_overs: int = Oversampling.n_overs,
    minority_share: float = Oversampling.minority_share,
) -> Int[np.ndarray, " n"]:
    """How often each image appears in the resampled set, given its cluster.

    Example:
        >>> repeats(["day"] * 9 + ["night"]).tolist()
        [1, 1, 1, 1, 1, 1, 1, 1, 1, 3]
    """
    Oversampling(n_overs=n_overs, minority_share=minority_share).check_oversampling()
    rare = pd.Series(clusters).isin(minority_clusters(clusters, minority_share))
    return np.where(rare, n_overs, 1)


def sampling_weights(repeat_counts: ArrayLike) -> Float[np.ndarray, " n"]:
    """Probabilities that sum to 1, for any weighted sampler."""
    counts = np.asarray(repeat_counts, np.float64)
    return counts / counts.sum()


STRENGTHS = {"smooth": 0.5, "dro": 0.25, "relight": 0.5}
"""The default strength of each rule that has one."""
_WEIGHTING = re.compile(r"(smooth|dro|relight)(?::([^@]*))?(?:@(.+))?")
_DONORS = 128


class Plan(NamedTuple):
    """How training treats each image of a set."""

    repeats: Int[np.ndarray, " n"]
    """How often it appears in an epoch; 0 if it is held out."""
    weight: Float[np.ndarray, " n"]
    """The factor on its loss, 1 on average."""
    group: Int[np.ndarray, " n"]
    dro: float
    """How strongly each group's weight follows its loss; 0 for not at all."""
    donors: Int[np.ndarray, "n draws"] | None = None
    """For relighting: the images under whose light it is shown, each draw equally often."""

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The values that each example of a batch carries."""
        return {"weight": self.weight, "group": self.group}

    def as_weights(self) -> Plan:
        """The plan with repeats turned into weights, which gives the same expected gradient."""
        trained, shares = self.repeats > 0, self.repeats * self.weight
        weight = (shares / shares[trained].mean()).astype(np.float32)
        return self._replace(repeats=trained.astype(np.int32), weight=weight)


class Strategy(NamedTuple):
    """A rule, and the grouping that it is applied to.

    The rules are:
        none: Every image counts once.
        repeat: The minority's images appear `n_overs` times (CARDIE's Section 4).
        random: The same number of images, drawn at random, appear `n_overs` times.
        smooth: An image's loss is weighted by its group's size to the power −`strength`.
        dro: An image's loss is weighted by exp(`strength` × its group's recent loss).
        relight: The share `strength` of the examples gets the light of another training pair. With
            a grouping, every group lends its light equally often.
    """

    rule: str
    grouping: str = ""
    """Empty for the profile's clusters."""
    strength: float = 0.0

    @classmethod
    def parse(cls, text: str) -> Strategy:
        """Reads `none`, `random`, `RULE[:STRENGTH][@GROUPING]`, or a grouping to repeat.

        Example:
            >>> Strategy.parse("smooth:1@operator")
            Strategy(rule='smooth', grouping='operator', strength=1.0)
        """
        if text in ("none", "random"):
            return cls(text)
        if not (match := _WEIGHTING.fullmatch(text)):
            require(text, "resample is empty: use none to train on every image alike.")
            return cls("repeat", text)
        rule, strength, grouping = match.groups()
        require(
            strength is None or re.fullmatch(r"\d|\d?\.\d+", strength),
            f"{text} has no usable strength: write a number below 10, as in {rule}:0.5.",
        )
        require(
            rule != "relight" or float(strength or 0) <= 1,
            f"The strength of {text} is a share of the examples: write relight:1 at most.",
        )
        return cls(rule, grouping or "", float(strength or STRENGTHS[rule]))

    def plan(
        self,
        trained: Bool[np.ndarray, " n"],
        groups: Shaped[np.ndarray, " trained"],
        settings: Oversampling,
        seed: int = 0,
    ) -> Plan:
        """Applies the rule to the images that are `trained` on, whose groups are given."""
        _, index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        counts = np.ones(len(index), int)
        if self.rule in ("repeat", "random"):
            share = settings.minority_share
            counts = repeats(groups, n_overs=settings.n_overs, minority_share=share)
        if self.rule == "random":
            counts = np.random.default_rng(seed).permutation(counts)
        weights = sizes[index] ** -(self.strength if self.rule == "smooth" else 0.0)
        return Plan(
            _spread(counts, trained, np.int32),
            _spread(weights / weights.mean(), trained, np.float32),
            _spread(index, trained, np.int32),
            self.strength if self.rule == "dro" else 0.0,
            self._donors(trained, sizes[index], seed) if self.rule == "relight" else None,
        )

    def _donors(
        self, trained: Bool[np.ndarray, " n"], group_sizes: Int[np.ndarray, " trained"], seed: int
    ) -> Int[np.ndarray, "n draws"]:
        """Each image's donors: random training images for the share `strength`, else itself."""
        odds = sampling_weights(1 / group_sizes if self.grouping else np.ones(len(group_sizes)))
        donors = np.arange(len(trained))[:, None].repeat(_DONORS, 1)
        shape = len(odds), round(self.strength * _DONORS)
        lenders = np.random.default_rng(seed).choice(np.flatnonzero(trained), shape, p=odds)
        donors[trained, : shape[1]] = lenders
        return donors


def _spread(values: np.ndarray, trained: Bool[np.ndarray, " n"], dtype: type) -> np.ndarray:
    every: np.ndarray = np.zeros(len(trained), dtype)
    every[trained] = values
    return every
