"""Trains restorers and classifiers on one set. Importing this loads the networks."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import grain
import jax
import numpy as np
import pandas as pd
from flax import nnx

from cardie_jax.analysis.resampling import Plan
from cardie_jax.analysis.splits import VALIDATION
from cardie_jax.data.classes import are_indices, are_wordnet_ids, class_indices
from cardie_jax.data.labelled_sets import LabelSettings, open_labelled
from cardie_jax.data.labels import Labels
from cardie_jax.data.prepared import open_dataset
from cardie_jax.errors import require
from cardie_jax.experiments.planning import Planner, Split
from cardie_jax.experiments.settings import ClassifierSettings, RestorerSettings
from cardie_jax.files.listing import skipped_table
from cardie_jax.files.mirror import local_weights
from cardie_jax.harness.settings import items
from cardie_jax.models.pretrained import build_model, load_model, replace_head
from cardie_jax.models.restoration.restorers import (
    build_restorer,
    check_restorer,
    resolve_precision,
)
from cardie_jax.models.zoo import ZOO
from cardie_jax.robustness.recognisers import weights_digest
from cardie_jax.training.balancing import balanced
from cardie_jax.training.classification import Classification, CrossEntropy, check_layers
from cardie_jax.training.loop import Trained, train
from cardie_jax.training.restoration import Restoration


class Trainer:
    """Opens the set that `settings` describe, and describes its images."""

    def __init__(self, settings: RestorerSettings) -> None:
        check_restorer(settings.training.network, settings.training.precision)
        self.settings, self.images = settings, open_dataset(settings.files)
        paired = self.images.paired
        require(
            paired or not settings.training.network.startswith("hdrnet"),
            f"{settings.training.network} learns from pairs: set targets, or train a NAFNet to denoise.",
        )
        require(not (paired and settings.harder), "harder adds noise to clean photos: unset it.")
        settings.planning.clustering.check_profile(paired)
        self.planner = Planner(
            self.images.table, lambda i: [*self.images[i].values()], settings.planning
        )

    @property
    def skipped(self) -> pd.DataFrame:
        """The rows of skipped.csv."""
        return skipped_table(self.images.skipped)

    def task(self, split: Split, seed: int) -> Restoration:
        """The pairs that a run sees and is scored on."""
        rarest = np.isin(split.images["cluster"], split.profile.rarest)
        return Restoration(self.images, seed, harder=rarest & self.settings.harder)

    def train(self, split: Split, plan: Plan, seed: int, folder: Path, steps: int = 0) -> Trained:
        """Runs or resumes one training, for `steps` if they are given."""
        s = self.settings.replace(seed=seed, steps=steps or self.settings.training.steps)
        validation = split.indices(VALIDATION)
        problem = self.task(split, seed).problem(plan.repeats, validation, s.crops, **plan.columns)
        model = build_restorer(s.training.network, seed, s.training.precision)
        return train(model, balanced(problem, plan), s.training, folder)


class ClassifierTrainer:
    """Opens the labelled images that `settings` describe, and the network to start from."""

    def __init__(self, settings: ClassifierSettings) -> None:
        s = self.settings = settings
        labels = _labels(s)
        self.model, classes = _start(s, labels.classes)
        check_layers(self.model, items(s.layers))
        outputs = class_indices(labels.classes, classes, s.training.network)

        images = open_dataset(s.files)
        table = images.table[images.table["image"].isin(labels.truths.keys())]
        photos = grain.MapDataset.source(table.index.tolist()).map(images.__getitem__)
        truths = table["image"].map(labels.truths).to_numpy()
        self.labels = [labels.classes[truth] for truth in truths]
        self.skipped = skipped_table({*images.skipped, *labels.skipped})
        self.planner = Planner(
            table.reset_index(drop=True), lambda i: [photos[i]["target"]], s.planning
        )

        self.task = Classification(photos, outputs[truths], _loss(s), s.crops)
        start = weights_digest(self.model) if s.pretrained else "random"
        self._identity: Mapping = {"data": images.fingerprint, "start": start, "classes": classes}

    def train(self, split: Split, plan: Plan, folder: Path) -> Trained:
        """Runs or resumes the training."""
        s, validation = self.settings, split.indices(VALIDATION)
        problem = self.task.problem(
            plan.repeats, validation, s.training.seed, self._identity, **plan.columns
        )
        return train(self.model, balanced(problem, plan), s.training, folder)


def _labels(s: ClassifierSettings) -> Labels:
    shared = {name: value for name, value in vars(s.files).items() if name in vars(LabelSettings())}
    images = open_labelled(
        dataclasses.replace(LabelSettings(**shared), labels=s.labels, split="all")
    )
    require(images.task == "classification", "These labels are boxes: give a class for each image.")
    return images.labels


def _loss(s: ClassifierSettings) -> CrossEntropy:
    conditions, layers = tuple(items(s.conditions)), tuple(items(s.layers))
    frozen = s.pretrained and s.freeze_statistics
    return CrossEntropy(ZOO[s.training.network].preprocessing, conditions, frozen, layers)


def _start(s: ClassifierSettings, classes: Sequence[str]) -> tuple[Any, int | list[str]]:
    """The network, and the names of its classes or, with its pretrained head, their number."""
    rngs = nnx.Rngs(jax.random.key(s.training.seed, impl="unsafe_rbg"))
    if s.pretrained:
        model = load_model(s.training.network, local_weights(s.weights))
    else:
        model = nnx.jit(lambda rngs: build_model(s.training.network, len(classes), rngs=rngs))(rngs)
    familiar = are_indices(classes) or are_wordnet_ids(classes)
    keep = s.pretrained and (s.head == "keep" or (s.head == "auto" and familiar))
    if s.pretrained and not keep:
        replace_head(model, len(classes), rngs=rngs)
    model.set_attributes(dtype=resolve_precision(s.training.precision))
    return model, model.head.out_features if keep else list(classes)
