"""Confidence intervals for means of values that are not independent."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Estimate(NamedTuple):
    """A mean with its 95% interval; the ends are None if there is only one group."""

    mean: float
    low: float | None
    high: float | None

    @classmethod
    def from_table(cls, mean: float, low: float, high: float) -> Estimate:
        """From a table's cells, in which a missing end is NaN."""
        return cls(mean, None, None) if np.isnan(low) else cls(mean, low, high)

    @property
    def excludes_zero(self) -> bool:
        """Whether the mean stands out from noise."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


def mean_interval(values: ArrayLike, groups: ArrayLike, comparisons: int = 1) -> Estimate:
    """The mean of `values`, with an interval in which each group, such as a scene, counts once.

    The error is the jackknife's, leaving out one group at a time, and large groups lower
    Student's degrees of freedom. For equal groups this is Student's interval of their means.

    Args:
        values: One number for each image.
        groups: The group of each value.
        comparisons: This many intervals hold together at 95%, by Bonferroni's correction.

    >>> [round(end, 2) for end in mean_interval([1, 1, 2, 2, 3, 3], [0, 0, 1, 1, 2, 2])]
    [2.0, -0.48, 4.48]
    """
    from scipy.special import stdtrit

    values, groups = np.asarray(values, np.float64), np.unique(groups, return_inverse=True)[1]
    mean, sizes = float(values.mean()), np.bincount(groups)
    if (count := len(sizes)) < 2:
        return Estimate(mean, None, None)
    shifts = np.bincount(groups, values - mean) / (len(values) - sizes)
    error = np.sqrt((count - 1) / count * np.square(shifts).sum())
    margin = float(stdtrit(_freedom(sizes / len(values)), 1 - 0.025 / comparisons) * error)
    return Estimate(mean, mean - margin, mean + margin)


def _freedom(shares: np.ndarray) -> float:
    """Bell and McCaffrey's degrees of freedom for a mean, from the groups' shares of the values."""
    odds = shares / (1 - shares)
    return float(1 / (odds**2 @ (1 - 2 * shares) + (odds @ shares) ** 2))
