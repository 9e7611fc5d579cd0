"""Whether an operator treats the groups of a grouping differently (CARDIE's Section 2.2)."""

import dataclasses
import itertools
import warnings
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from cardie_jax.analysis.intervals import Estimate
from cardie_jax.analysis.search import Quality
from cardie_jax.auditing.curve_gain import CurveGain, Refit

PARAMETERS = ("gamma", "mu", "delta_variance")
INDICATORS = {"tone": ("gamma", "mu"), "noise": ("delta_variance",)}
"""The parameters behind Eq. 7 and Eq. 8."""
ALPHA = 0.05
MIN_TESTED = 5
"""A group with fewer values is too small to test."""
MAX_TESTED = 40
"""Only this many of the largest groups are tested pair by pair."""
NEGLIGIBLE_DB = 0.1


@dataclasses.dataclass(frozen=True)
class Grouping:
    """A named grouping of the images: the audit's, a baseline's or the user's."""

    name: str
    labels: pd.Series
    """Each image's group; missing where the grouping does not know the image."""
    quality: Quality | None = None
    """For a grouping that the search found."""
    refit: Refit | None = None
    """Refits the grouping in each fold, if it was fitted to the targets."""


@dataclasses.dataclass(frozen=True)
class Relevance:
    """The evidence that an operator treats a grouping's groups differently."""

    gain: Estimate | None
    explained: dict[str, float]
    """For each parameter, the share of its rank variance that the groups explain."""
    tests: pd.DataFrame
    """A KS test for each `parameter` and pair of groups `a`, `b`, with `p` and Holm's `p_holm`."""
    untested: list[str]

    @property
    def verdict(self) -> str:
        """By the curve gain: "different", "alike" or "unclear"."""
        if self.gain is None or self.gain.low is None or self.gain.high is None:
            return "unclear"
        if self.gain.low > 0 and self.gain.mean >= NEGLIGIBLE_DB:
            return "different"
        return "alike" if self.gain.high < NEGLIGIBLE_DB else "unclear"

    def indicator(self, kind: str) -> pd.DataFrame:
        """For each pair of groups, the least `p` and `p_holm` over the parameters of `kind`."""
        tests = self.tests[self.tests["parameter"].isin(INDICATORS[kind])]
        return tests.groupby(["a", "b"], sort=False)[["p", "p_holm"]].min()

    def differing(self, kind: str, column: str = "p") -> float | None:
        """The share of the tested pairs of groups whose indicator is 1."""
        pairs = self.indicator(kind)
        return float((pairs[column] < ALPHA).mean()) if len(pairs) else None

    def to_json(self) -> dict[str, Any]:
        """The entry in summary.json."""
        return {
            "curve_gain_db": self.gain and self.gain.mean,
            "curve_gain_interval_db": self.gain and [self.gain.low, self.gain.high],
            "verdict": self.verdict,
            "explained": self.explained,
            "differing_pairs": {kind: self.differing(kind) for kind in INDICATORS},
            "untested": self.untested,
            "tests": self.tests.to_dict("records"),
        }


def assess_relevance(
    grouping: Grouping, fits: pd.DataFrame, curves: CurveGain | None = None
) -> Relevance:
    """Tests a grouping on each pair's `PARAMETERS`, and on the `curves` of the pairs if given."""
    labels, gain = grouping.labels, None
    known = labels.notna().to_numpy()
    if curves is not None and labels.nunique() > 1:
        gain = curves.of(grouping.refit or labels.factorize(sort=True)[0])
    values = {name: fits[name][known].dropna() for name in PARAMETERS if name in fits}
    explained = {
        name: explained_share(column, labels[column.index])
        for name, column in values.items()
        if column.nunique() > 1
    }
    tests = ks_tests(values, labels)
    untested = sorted(set(labels[known]) - {*tests["a"], *tests["b"]})
    return Relevance(gain, explained, tests, untested)


def ks_tests(values: dict[str, pd.Series], labels: pd.Series) -> pd.DataFrame:
    """Two-sided KS tests between all pairs of groups, adjusted within each indicator."""
    from scipy.stats import ks_2samp

    rows = []
    for parameter, column in values.items():
        groups = [(name, part.to_numpy()) for name, part in column.groupby(labels[column.index])]
        largest = sorted(groups, key=lambda group: -len(group[1]))[:MAX_TESTED]
        tested = sorted(group for group in largest if len(group[1]) >= MIN_TESTED)
        for (a, first), (b, second) in itertools.combinations(tested, 2):
            # SciPy warns when it turns to the asymptotic p-value, which is then accurate.
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                rows.append((parameter, a, b, float(ks_2samp(first, second).pvalue)))
    tests = pd.DataFrame(rows, columns=["parameter", "a", "b", "p"]).astype({"p": float})
    family = tests["parameter"].isin(INDICATORS["tone"])
    return tests.assign(p_holm=tests.groupby(family)["p"].transform(holm))


def holm(p_values: Float[np.ndarray, " m"]) -> Float[np.ndarray, " m"]:
    """Holm's step-down adjustment, which bounds the chance of any false finding."""
    p_values = np.asarray(p_values)
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1)[np.argsort(order)]


def explained_share(values: pd.Series, groups: pd.Series) -> float:
    """How much better a value's rank is predicted by the rest of its group than by all the rest.

    1 is perfect; a useless grouping scores a little under 0.
    """
    ranks = values.rank()
    everyone = (ranks.sum() - ranks) / (len(ranks) - 1)
    by_group = ranks.groupby(groups)
    peers = by_group.transform("size") - 1
    own = ((by_group.transform("sum") - ranks) / peers).where(peers > 0, everyone)
    return float(1 - ((ranks - own) ** 2).sum() / ((ranks - everyone) ** 2).sum())
