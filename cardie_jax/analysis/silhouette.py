"""The silhouette score of distinct rows with counts."""

import numpy as np
from jaxtyping import Float, Int


def silhouette(
    distances: Float[np.ndarray, "u u"],
    labels: Int[np.ndarray, " u"],
    counts: Int[np.ndarray, " u"],
) -> float:
    """The mean silhouette of the table in which each row occurs `counts` times.

    Rows with a count of 0 are left out. At least two clusters must remain.
    """
    present = np.unique(labels[counts > 0])
    member = labels[:, None] == present
    weights = member * counts[:, None]
    sizes = weights.sum(axis=0)
    totals = (distances @ weights.astype(distances.dtype)).astype(np.float64)
    own_size = member @ sizes
    within = totals.sum(axis=1, where=member) / np.maximum(own_size - 1, 1)
    nearest = np.where(member, np.inf, totals / sizes).min(axis=1)
    scores = (nearest - within) / np.maximum(np.maximum(within, nearest), 1e-30)
    return float(np.average(np.where(own_size > 1, scores, 0), weights=counts))
