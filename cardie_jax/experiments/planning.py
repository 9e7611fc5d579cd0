"""From a set of images to its parts, clusters and resampling: how every training run starts."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Shaped

from cardie_jax.analysis.resampling import Plan, Strategy
from cardie_jax.analysis.splits import (
    TEST,
    TRAIN,
    UNUSED,
    VALIDATION,
    Parts,
    hold_out_fold,
    with_validation,
)
from cardie_jax.auditing.groupings import read_groupings, split_spec
from cardie_jax.auditing.measurements import Measurements
from cardie_jax.auditing.problems import first_problems, problem_flags
from cardie_jax.auditing.profile import Profile, ProfileSettings, fit_profile
from cardie_jax.auditing.scan import Sample, sample_of, scan
from cardie_jax.auditing.scenes import CurationSettings, scenes_of
from cardie_jax.auditing.semantics import NETWORKS, describe_content, group_content
from cardie_jax.auditing.splitting import TEST_FOLDS, VALIDATION_SHARE, SceneSplit
from cardie_jax.errors import UserError, require
from cardie_jax.experiments.first_rules import first_gains, first_scenes, first_thumbnails
from cardie_jax.files.parallel import progress, thread_map
from cardie_jax.files.paths import as_path
from cardie_jax.files.tables import join_rows, read_table
from cardie_jax.harness.settings import Settings, group, path_field
from cardie_jax.wording import count

type ViewReader = Callable[[int], Sequence[Shaped[np.ndarray, "h w 3"]]]
"""Gives an image by its index, followed by its target if it has one."""

RULES = 2
"""The version of the rules that find scenes, splits and clusters. A run resumes under its own."""

_SPLITS = "auto", "scenes", "random", "dataset"
_PARTS = {TRAIN: TRAIN, VALIDATION: VALIDATION, TEST: TEST}
_PARTS |= {"training": TRAIN, "val": VALIDATION, "valid": VALIDATION, "dev": VALIDATION}


@dataclasses.dataclass(init=False)
class PlanSettings(Settings):
    """How a set is split, and how its training part is grouped."""

    clustering: ProfileSettings = group(ProfileSettings)
    curation: CurationSettings = group(CurationSettings)

    split: str = dataclasses.field(default="auto", metadata={"path": True, "was": "scenes"})
    """scenes, which keeps each scene in one part; random; dataset, for the set's own splits; auto,
    for dataset if the set has splits and else scenes; or a CSV file with an image and a split
    (train, validation or test) in each row."""
    folds: int = TEST_FOLDS
    """The test part is one of this many, unless the split is given."""
    validation_share: float = VALIDATION_SHARE
    """The share of the training part that is set aside to choose the best checkpoint."""
    semantic: str = path_field("resnet18")
    """The source of the semantic groups: places365, a ResNet's name, or a CSV file of labels."""
    semantic_weights: str = path_field()
    """That network's weights, as a file or a folder; by default they are downloaded."""

    def check_plan(self, strategies: Iterable[str], fold: int = 0) -> None:
        """Refuses values that mean nothing, and `strategies` that cannot be followed."""
        self.clustering.check_profile()
        self.curation.check_curation()
        require(self.folds >= 2, "folds must be 2 or more.")
        require(0 <= fold < self.folds, f"fold must be from 0 to {self.folds - 1}.")
        require(0 < self.validation_share <= 0.5, "validation_share must be above 0, up to 0.5.")
        _require_name_or_file("split", self.split, _SPLITS)
        _require_name_or_file("semantic", self.semantic, NETWORKS)
        for text in strategies:
            if grouping := Strategy.parse(text).grouping:
                rules = ("none", "random", "smooth", "dro", "relight") if grouping == text else ()
                names = ("cardie", "operator", "semantic", *rules)
                _require_name_or_file("The resampling", grouping, names)


class Split(NamedTuple):
    """A set in parts, with the profile of its training part."""

    images: pd.DataFrame
    """`image`, `scene`, `part`, `cluster`, `minority` and, if `drop` is set, `problem`."""
    profile: Profile
    training: Measurements

    def indices(self, part: str) -> list[int]:
        """The images of a part."""
        return np.flatnonzero(self.images["part"] == part).tolist()

    @property
    def trained(self) -> Bool[np.ndarray, " n"]:
        """Which images are in the training part."""
        return (self.images["part"] == TRAIN).to_numpy()

    @property
    def scored(self) -> str:
        """The part that results are reported on."""
        return TEST if self.indices(TEST) else VALIDATION


class Planner:
    """Measures one set once, and gives its splits and resampling plans.

    Args:
        table: Each image's name (`image`), and the `split` that the set itself puts it in.
        views: Reads the images.
        settings: Checked already.
        rules: The version of the rules, for a run that resumes from an earlier release.

    Attributes:
        split_name: The setting `split`, with `auto` resolved.
    """

    def __init__(
        self, table: pd.DataFrame, views: ViewReader, settings: PlanSettings, rules: int = RULES
    ) -> None:
        self._table, self._views, self._settings, self._rules = table, views, settings, rules
        self.split_name = self._resolve(settings.split)
        self._measured = self._scan(range(len(table)))
        self._images = table[["image"]].copy()
        self._own_scenes = settings.curation.own_scenes(table["image"])
        if rules == 1:
            thumbnails = thread_map(lambda i: first_thumbnails(views(i)), range(len(table)))
            self._scenes = first_scenes(np.stack(list(thumbnails)))
        else:
            self._scenes = scenes_of(self._measured, self._own_scenes)
        self._kept = np.ones(len(table), bool)
        if settings.curation.drop:
            clusters = self._profile(self._measured).label_measured(self._measured)
            problems = first_problems(problem_flags(self._measured, clusters))
            self._images["problem"] = problems.to_numpy()
            self._kept = settings.curation.kept(problems)

    @property
    def rotates(self) -> bool:
        """Whether each fold has another test part."""
        return self.split_name in ("scenes", "random")

    def split(self, fold: int = 0) -> Split:
        """Holds out a test and a validation part, and clusters the training part."""
        parts = self._parts(fold)
        training = self._scan(np.flatnonzero(parts == TRAIN).tolist())
        profile = self._profile(training)
        clusters = profile.label_measured(self._measured)
        images = self._images.assign(scene=self._scenes, part=parts, cluster=clusters)
        return Split(images.assign(minority=np.isin(clusters, profile.minority)), profile, training)

    def plan(self, split: Split, resample: str, seed: int) -> Plan:
        """Each image's repeats and weight under the strategy called `resample`."""
        strategy = Strategy.parse(resample)
        groups = self._groups(split, strategy.grouping or self._settings.clustering.clusters)
        return strategy.plan(split.trained, groups, self._settings.clustering, seed)

    def _resolve(self, split: str) -> str:
        if split != "auto":
            return split
        own = set(self._table["split"].map(_PARTS))
        has_splits = self._rules > 1 and TRAIN in own and own & {VALIDATION, TEST}
        return "dataset" if has_splits else "scenes"

    def _scan(self, indices: Sequence[int]) -> Measurements:
        def sample(index: int) -> tuple[str, Sample]:
            image, *targets = self._views(index)
            whole = np.broadcast_to(True, image.shape[:2]) if self._rules == 1 else None
            return self._table["image"][index], sample_of(image, next(iter(targets), None), whole)

        s = self._settings.clustering
        samples = progress(thread_map(sample, indices), "Describing", len(indices))
        measured = scan(samples, s.hue, mean_of=s.mean_of)
        if self._rules == 1 and measured.pairs:
            measured.pairs.log_gains[:] = [first_gains(self._views(index)) for index in indices]
        return measured

    def _profile(self, measured: Measurements, clusters: str = "") -> Profile:
        s = self._settings.clustering
        settings = dataclasses.replace(s, clusters=clusters or s.clusters)
        settings.check_profile(paired=measured.pairs is not None)
        return fit_profile(measured, settings, first_rules=self._rules == 1)[0]

    @cached_property
    def _scene_split(self) -> SceneSplit:
        s = self._settings
        return SceneSplit(
            self._measured, self._scenes, self._own_scenes, self._kept, s.folds, s.validation_share
        )

    def _parts(self, fold: int) -> Parts:
        if self.split_name == "scenes" and self._rules > 1:
            flaw = self._scene_split.flaw(fold)
            random = ", or set split=random, whose scores will flatter" * bool(
                self._kept.sum() >= 4
            )
            require(not flaw, f"{flaw} Add photos of other scenes{random}.")
            return self._scene_split.parts(fold)
        s, kept = self._settings, self._kept
        units = (np.arange(len(kept)) if self.split_name == "random" else self._scenes)[kept]
        held = hold_out_fold(units, s.folds, fold) if self.rotates else self._given_parts()[kept]
        parts = np.full(len(kept), UNUSED, object)
        parts[kept] = with_validation(held, units, s.validation_share)
        for part in (TRAIN, VALIDATION, TEST)[: 2 + self.rotates]:
            require(
                part in parts,
                f"The split “{self.split_name}” leaves no {part} image among "
                f"{count(len(parts), 'image')} of {count(self._scenes.max() + 1, 'distinct scene')}"
                ": give more, or another split.",
            )
        return parts

    def _given_parts(self) -> Parts:
        if self.split_name == "dataset":
            return self._table["split"].map(_PARTS).fillna(UNUSED).to_numpy(object)
        table = read_table(self._settings.split)
        column = table.column("split", "part", "set", "subset")
        parts = table.keywords(column).map(_PARTS | {UNUSED: UNUSED})
        table.refuse(column, parts.isna(), "is not train, validation or test")
        joined = join_rows(self._table["image"], table, parts.to_frame())
        return joined[column].fillna(UNUSED).to_numpy(object)

    def _groups(self, split: Split, grouping: str) -> Shaped[np.ndarray, " trained"]:
        s, training = self._settings, split.training
        if grouping in ("cardie", "operator"):
            return self._profile(training, grouping).label_measured(training)
        if grouping == "semantic" and s.semantic in NETWORKS:
            content = self._content[split.trained]
            return group_content(content, len(split.profile.clusters), s.clustering.search)
        spec, names = s.semantic if grouping == "semantic" else grouping, training.table["image"]
        labels = read_groupings(spec, names, s.clustering.search)[0].labels
        for name in names[labels.isna()][:1]:
            raise UserError(f"{spec} has no label for {name}: give every training image one.")
        return labels.to_numpy(str)

    @cached_property
    def _content(self) -> np.ndarray:
        s, total = self._settings, len(self._table)
        photos = progress((self._views(i)[-1] for i in range(total)), "Recognising", total)
        return describe_content(photos, s.semantic, s.semantic_weights)


def _require_name_or_file(setting: str, value: str, names: Sequence[str]) -> None:
    require(
        value in names or as_path(split_spec(value)[0]).is_file(),
        f"{setting} {value!r} is unknown: use {', '.join(names)} or a CSV file that exists.",
    )
