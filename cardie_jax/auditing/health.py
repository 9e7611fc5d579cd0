"""Flaws that spoil a training set: repeats, leaks, misaligned pairs and odd tone curves."""

import numpy as np
import pandas as pd
from jaxtyping import Bool

from cardie_jax.analysis.scenes import find_scenes, signatures
from cardie_jax.auditing.curve_gain import group_errors
from cardie_jax.auditing.measurements import Measurements
from cardie_jax.data.registration import CLEAR_PEAK
from cardie_jax.imaging.measures.tone_sums import ToneSums

_UNRELATED = 0.3
"""The correlation of signatures under which input and target show different things."""
_SMALL_SHIFT = 5
"""In 64ths of the image. A larger shift leaves no likeness, or is a chance peak."""
_FEATURELESS = 256
"""The range of a 16-bit thumbnail under which nothing in it can be matched."""
_ODD_DEVIATIONS, _ODD_DB = 3.5, 8.0


def check_health(
    measured: Measurements, clusters: np.ndarray, other: Measurements | None = None
) -> pd.DataFrame:
    """A row for each image, with a column for each check that applies.

    Args:
        measured: The set.
        clusters: Each image's cluster.
        other: Another set, such as a test set, that should share no scene with it.
    """
    names = measured.table["image"]
    first = names.groupby(measured.digests).transform("first")
    checks = {
        "scene": find_scenes(*measured.thumbnails),
        "duplicate_of": first.where(first != names, ""),
    }
    if other is not None:
        checks["shared_with"] = _shared(measured, other)
    if measured.tone_sums is not None:
        misaligned = _misaligned(measured)
        odd = _odd_curves(measured.tone_sums, clusters) & ~misaligned
        checks |= {"misaligned": misaligned.astype(int), "odd_curve": odd.astype(int)}
    return pd.DataFrame(checks)


def _shared(measured: Measurements, other: Measurements) -> pd.Series:
    """For each image, one of `other` that shows the scene of its input or its target, or ""."""
    own = np.concatenate(measured.thumbnails)
    scenes = find_scenes(np.concatenate([own, other.thumbnails[0]]))
    theirs = other.table["image"].groupby(scenes[len(own) :]).first()
    found = theirs.reindex(scenes[: len(own)]).to_numpy(object).reshape(-1, len(measured.table))
    return pd.DataFrame(found).bfill().iloc[0].fillna("").astype(str)


def _misaligned(measured: Measurements) -> Bool[np.ndarray, " n"]:
    """Pairs with a clear shift between their sides, or with no likeness at all."""
    assert measured.shifts is not None
    shift, peak = measured.shifts
    before, after = measured.thumbnails
    likeness = np.einsum("nd,nd->n", signatures(before), signatures(after))
    detailed = np.minimum(*(np.ptp(side, axis=(1, 2)) for side in (before, after))) > _FEATURELESS
    unrelated = detailed & (np.abs(likeness) < _UNRELATED)
    believed = (peak > CLEAR_PEAK) & (np.abs(shift).max(axis=1) <= _SMALL_SHIFT)
    return np.where(believed, shift.any(axis=1), unrelated)


def _odd_curves(sums: ToneSums, clusters: np.ndarray) -> Bool[np.ndarray, " n"]:
    """Pairs that their cluster's curve fits far worse than the rest, in deviations and in dB."""
    errors = pd.Series(10 * np.log10(group_errors(sums, clusters)))
    excess = (errors - errors.groupby(clusters).transform("median")).to_numpy()
    return excess > max(_ODD_DEVIATIONS * 1.4826 * float(np.median(np.abs(excess))), _ODD_DB)
