"""The subject of `train_classifier`: labelled photos, and the classifier to start from."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import grain
import jax
import numpy as np
from flax import nnx

from cardie_jax.analysis.resampling import Plan
from cardie_jax.analysis.splits import VALIDATION
from cardie_jax.data.classes import are_indices, are_wordnet_ids, class_indices
from cardie_jax.data.labelled_sets import LabelSettings, open_labelled
from cardie_jax.data.labels import Labels
from cardie_jax.data.prepared import open_dataset
from cardie_jax.errors import require
from cardie_jax.experiments.planning import Split
from cardie_jax.experiments.settings import ClassifierSettings
from cardie_jax.files.listing import skipped_table
from cardie_jax.files.mirror import local_weights
from cardie_jax.harness.settings import items
from cardie_jax.models.pretrained import build_model, load_model, replace_head
from cardie_jax.models.restoration.restorers import resolve_precision
from cardie_jax.models.zoo import ZOO
from cardie_jax.training.checkpoints import weights_digest
from cardie_jax.training.classification import Classification, CrossEntropy
from cardie_jax.training.loop import Problem


class LabelledPhotos:
    """The `Subject` of a classifier.

    Attributes:
        labels: Each photo's class name.
        task: The examples and their scoring.
    """

    def __init__(self, settings: ClassifierSettings, version: int) -> None:
        labels = _labels(settings)
        self._model, classes = _start(settings, labels.classes)
        outputs = class_indices(labels.classes, classes, settings.training.network)

        images = open_dataset(settings.files, as_first_prepared=version == 1)
        table = images.table[images.table["image"].isin(labels.truths.keys())]
        photos = grain.MapDataset.source(table.index.tolist()).map(images.__getitem__)
        truths = table["image"].map(labels.truths).to_numpy()
        self.table = table.reset_index(drop=True)
        self.labels = [labels.classes[truth] for truth in truths]
        self.skipped = skipped_table({*images.skipped, *labels.skipped})
        self.task = Classification(photos, outputs[truths], _loss(settings), settings.crops)
        start = weights_digest(self._model) if settings.pretrained else "random"
        self._identity = {"data": images.fingerprint, "start": start, "classes": classes}

    def views(self, index: int) -> list[np.ndarray]:
        return [self.task.images[index]["target"]]

    def model(self, settings: ClassifierSettings) -> nnx.Module:
        return self._model

    def problem(
        self, settings: ClassifierSettings, model: nnx.Module, split: Split, plan: Plan
    ) -> Problem:
        validation, seed = split.indices(VALIDATION), settings.training.seed
        return self.task.problem(plan.repeats, validation, seed, self._identity, **plan.columns)


def _labels(s: ClassifierSettings) -> Labels:
    shared = {name: value for name, value in vars(s.files).items() if name in vars(LabelSettings())}
    images = open_labelled(
        dataclasses.replace(
            LabelSettings(**shared), labels=s.labels, class_map=s.class_map, split="all"
        )
    )
    require(images.task == "classification", "These labels are boxes: give a class for each image.")
    return images.labels


def _loss(s: ClassifierSettings) -> CrossEntropy:
    conditions, layers = tuple(items(s.conditions)), tuple(items(s.training.layers))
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
