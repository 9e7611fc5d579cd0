"""Ways to give some training images more say than others, given their groups."""

import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from cardie_jax.analysis.resampling import Oversampling, repeats
from cardie_jax.errors import require

STRENGTHS = {"smooth": 0.5, "dro": 0.25}
"""The default strength of each rule that has one."""
_WEIGHTING = re.compile(r"(smooth|dro)(?::([^@]*))?(?:@(.+))?")


class Plan(NamedTuple):
    """What training does with each image of a set."""

    repeats: Int[np.ndarray, " n"]
    """How often it appears in an epoch; 0 if it is held out."""
    weight: Float[np.ndarray, " n"]
    """The factor on its loss, 1 on average."""
    group: Int[np.ndarray, " n"]
    dro: float
    """How strongly each group's weight follows its loss; 0 for not at all."""

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The values that each example of a batch carries."""
        return {"weight": self.weight, "group": self.group}


class Strategy(NamedTuple):
    """A rule, and the grouping that it is applied to.

    The rules are:
        none: Every image counts once.
        repeat: The minority's images appear `n_overs` times (CARDIE's Section 4).
        random: As many images as that, drawn at random, do.
        smooth: An image's loss is weighted by its group's size to the power −`strength`.
        dro: It is weighted by exp(`strength` × its group's recent loss).
    """

    rule: str
    grouping: str = ""
    """Empty for the profile's clusters."""
    strength: float = 0.0

    @classmethod
    def parse(cls, text: str) -> "Strategy":
        """Reads `none`, `random`, `smooth[:STRENGTH][@GROUPING]`, `dro…`, or a grouping to repeat.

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
        )


def _spread(values: np.ndarray, trained: Bool[np.ndarray, " n"], dtype: type) -> np.ndarray:
    every: np.ndarray = np.zeros(len(trained), dtype)
    every[trained] = values
    return every
