"""The split by scene that training uses by default, and that the audit writes to split.csv."""

import re

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Shaped

from cardie_jax.analysis.scenes import find_scenes, join_groups
from cardie_jax.analysis.splits import (
    TEST,
    TRAIN,
    UNUSED,
    VALIDATION,
    Parts,
    hold_out_fold,
    with_validation,
)
from cardie_jax.auditing.measurements import Measurements
from cardie_jax.wording import count

TEST_FOLDS, VALIDATION_SHARE = 4, 0.1
_TOLERANCE = 2
"""The factor by which the training or test part may miss its intended size."""
_GAPS = 0.3, 0.18, 0.1, 0.05
"""The shares of a stretch that are left out on each side of a cut, in the order tried."""


class SceneSplit:
    """Splits a set so that no scene lies in two parts.

    A scene that is too large for that, such as a long pan, is cut into stretches of time, with
    gaps of unused frames so wide that no two stretches overlap.

    Args:
        measured: The set. The order of its names is taken for the order in time.
        scenes: Each image's scene.
        own_scenes: The user's scenes, which are never cut; missing where there are none.
        kept: The images to split. The others are `UNUSED`.
        folds: The test part is one of this many.
        validation_share: The share of the other folds that is set aside for validation.
    """

    def __init__(
        self,
        measured: Measurements,
        scenes: Int[np.ndarray, " n"],
        own_scenes: Shaped[np.ndarray, " n"],
        kept: Bool[np.ndarray, " n"],
        folds: int = TEST_FOLDS,
        validation_share: float = VALIDATION_SHARE,
    ) -> None:
        self._measured, self._scenes, self._own_scenes = measured, scenes, own_scenes
        self._folds, self._share = folds, validation_share
        self._names = measured.table["image"].tolist()
        self._kept = np.array(sorted(np.flatnonzero(kept), key=lambda i: _time(self._names[i])))
        self._units = self._choose_units()

    def parts(self, fold: int = 0) -> Parts:
        """Each image's part."""
        return self._parts(self._units, fold)

    def flaw(self, fold: int = 0) -> str:
        """A sentence on why the parts are far from their intended sizes, or ""."""
        if self._is_fair(parts := self.parts(fold)):
            return ""
        scenes = self._scenes[self._kept]
        largest = self._kept[scenes == np.bincount(scenes).argmax()]
        train, validation, test = (np.sum(parts == part) for part in (TRAIN, VALIDATION, TEST))
        crowded = f" One scene holds {len(largest):,}, such as {self._names[largest[0]]}."
        return (
            f"A split of {count(len(scenes), 'image')} of "
            f"{count(len(set(scenes)), 'distinct scene')} leaves {train:,} to train on, "
            f"{validation:,} to validate on and {test:,} to test on."
        ) + crowded * (len(largest) > 1)

    def _choose_units(self) -> Int[np.ndarray, " n"]:
        """The groups that stay in one part: the scenes, or their stretches. −1 is unused."""
        units, sizes = self._scenes, np.bincount(self._scenes[self._kept])
        for stretches in 2 * self._folds, self._folds, 0:
            if all(self._is_fair(self._parts(units, fold)) for fold in range(self._folds)):
                return units
            units = self._scenes.copy()
            for scene in np.flatnonzero(sizes * self._folds > sizes.sum()) if stretches else ():
                rows = self._kept[self._scenes[self._kept] == scene]
                pieces = self._cut(rows, -(-len(rows) * stretches // int(sizes.sum())))
                units[rows] = np.where(pieces < 0, -1, pieces + units.max() + 1)
        return units

    def _cut(self, rows: Int[np.ndarray, " m"], stretches: int) -> Int[np.ndarray, " m"]:
        """Each frame's stretch, and −1 in the gaps. All are 0 if no gap parts the stretches."""
        place = (np.arange(len(rows)) + 0.5) * stretches / len(rows)
        stretch, nearest_cut = place.astype(int), place.round().clip(1, stretches - 1)
        narrowest = np.zeros(len(rows), int)
        for gap in _GAPS if len(rows) >= 3 * stretches else ():
            used = np.abs(place - nearest_cut) > max(gap, stretches / len(rows))
            units = find_scenes(self._measured.sketches.take(rows[used])).labels
            for group in stretch, self._own_scenes[rows], self._measured.digests[rows]:
                units = join_groups(units, group[used])
            if units.max() + 1 < stretches:
                break
            narrowest = np.where(used, stretch, -1)
        return narrowest

    def _parts(self, units: Int[np.ndarray, " n"], fold: int) -> Parts:
        rows = self._kept[units[self._kept] >= 0]
        # Numbered by name, the same scenes give the same split at any resolution or depth.
        numbers = pd.factorize(units[rows])[0]
        parts = np.full(len(units), UNUSED, object)
        parts[rows] = with_validation(
            hold_out_fold(numbers, self._folds, fold), numbers, self._share
        )
        return parts

    def _is_fair(self, parts: Parts) -> bool:
        train, validation, test = (np.sum(parts == part) for part in (TRAIN, VALIDATION, TEST))
        fold = (train + validation + test) / self._folds
        enough = train + 1 >= fold * (self._folds - 1) * (1 - self._share) / _TOLERANCE
        near = fold / _TOLERANCE - 1 <= test <= fold * _TOLERANCE + 1
        return bool(min(train, validation, test) and enough and near)


def _time(name: str) -> tuple[str, str]:
    """Sorts frame9 before frame10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name), name
