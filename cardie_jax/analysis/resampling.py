"""Which clusters are rare, and how often their images are repeated (CARDIE's Section 4)."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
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
        """Refuses values that mean nothing."""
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
