"""The scenes of a scanned set: the one grouping that splits, folds and intervals keep together."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Shaped

from cardie_jax.analysis.scenes import Scenes, find_scenes, join_groups
from cardie_jax.auditing.groupings import label_column, split_spec
from cardie_jax.auditing.measurements import Measurements
from cardie_jax.auditing.problems import PROBLEMS
from cardie_jax.errors import UserError, require, require_choice
from cardie_jax.files.paths import as_path
from cardie_jax.files.tables import join_rows, read_table
from cardie_jax.harness.settings import items, path_field


def scenes_of(measured: Measurements, *groups: Shaped[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Each image's scene, as a number from 0. Images with equal `groups` share one too."""
    return matched_scenes(measured, *groups).labels


def matched_scenes(measured: Measurements, *groups: Shaped[np.ndarray, " n"]) -> Scenes:
    """`scenes_of`, with the overlaps that were found."""
    labels, links = find_scenes(measured.sketches)
    for group in np.where(measured.blank, None, measured.digests), *groups:  # type: ignore[call-overload]
        labels = join_groups(labels, group)
    return Scenes(labels, links)


@dataclasses.dataclass(kw_only=True)
class CurationSettings:
    """The user's own scenes, and the problems that disqualify an image."""

    scenes: str = path_field()
    """Scenes to join with those found: a CSV file with an image and a scene in each row, or a
    regular expression whose first group, in an image's path, names its scene."""
    drop: str = ""
    """The kinds of problem to leave out, with commas between: blank, identical, mirrored,
    misaligned, blurry_target, swapped, odd_curve; or all."""

    def check_curation(self) -> None:
        """Refuses an unknown kind of problem, and `scenes` that are no file and no pattern."""
        for kind in items(self.drop):
            require_choice("drop", kind, (*PROBLEMS, "all"))
        if self.scenes and not self._names_a_file:
            self._pattern()

    def own_scenes(self, names: pd.Series, folder: Path | None = None) -> Shaped[np.ndarray, " n"]:
        """The scene that `scenes` gives each image below `folder`; missing if it gives none."""
        if not self.scenes:
            return np.full(len(names), None)
        if self._names_a_file:
            path, chosen = split_spec(self.scenes)
            table = read_table(path)
            column = table.column(chosen) if chosen else label_column(table, "scene", "group")
            labels = table.categories(column).to_frame()
            return join_rows(names, table, labels, folder).iloc[:, 0].to_numpy(object)
        matches = list(map(self._pattern().search, names))
        require(any(matches), f"The pattern in scenes matches no image, such as {names.iloc[0]}.")
        return np.array([match and match[1] for match in matches], object)

    def kept(self, problems: pd.Series) -> Bool[np.ndarray, " n"]:
        """Which images remain, given the column `problem`."""
        kinds = items(self.drop)
        kept = ~problems.isin(PROBLEMS if "all" in kinds else kinds).to_numpy()
        require(kept.any(), "Every image has a problem that drop names: name fewer kinds.")
        return kept

    @property
    def _names_a_file(self) -> bool:
        return as_path(split_spec(self.scenes)[0]).is_file()

    def _pattern(self) -> re.Pattern:
        try:
            pattern = re.compile(self.scenes)
        except re.error as error:
            raise UserError(f"scenes is no file, and no regular expression: {error}.") from error
        require(
            pattern.groups,
            f"scenes is {self.scenes!r}: give a CSV file that exists, or a regular expression with "
            "the scene's name in parentheses, such as ^(.*)/ for each image's folder.",
        )
        return pattern
