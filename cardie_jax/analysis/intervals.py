"""Confidence intervals for means of values that are not independent."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Estimate(NamedTuple):
    """A mean with its 95% interval; the ends are None where one group is all there is."""

    mean: float
    low: float | None
    high: float | None

    @classmethod
    def from_table(cls, mean: float, low: float, high: float) -> "Estimate":
        """From a table's cells, in which a missing end is NaN."""
        return cls(mean, None, None) if np.isnan(low) else cls(mean, low, high)

    @property
    def excludes_zero(self) -> bool:
        """Whether the mean stands out from noise."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


def mean_interval(values: ArrayLike, groups: ArrayLike) -> Estimate:
    """Student's interval with a cluster-robust error: each group, such as a scene, counts once."""
    from scipy.special import stdtrit

    values = np.asarray(values, np.float64)
    mean = float(values.mean())
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], values - mean)
    if (count := len(totals)) < 2:
        return Estimate(mean, None, None)
    error = np.sqrt(count / (count - 1) * np.square(totals).sum()) / len(values)
    margin = float(stdtrit(count - 1, 0.975) * error)
    return Estimate(mean, mean - margin, mean + margin)
