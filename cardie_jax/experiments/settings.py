"""The settings for training a restorer or a classifier."""

import dataclasses
from collections.abc import Iterable

from cardie_jax.data.crops import CropSettings
from cardie_jax.data.layouts import DatasetSettings
from cardie_jax.errors import require, require_choice
from cardie_jax.experiments.planning import PlanSettings
from cardie_jax.harness.settings import Settings, group, items, path_field
from cardie_jax.imaging.operators.conditions import condition
from cardie_jax.models.zoo import ZOO
from cardie_jax.training.settings import TrainSettings


@dataclasses.dataclass(init=False)
class RestorerSettings(Settings):
    """The images, the network and its training."""

    files: DatasetSettings = group(DatasetSettings)
    planning: PlanSettings = group(PlanSettings)
    crops: CropSettings = group(CropSettings)
    training: TrainSettings = group(TrainSettings)

    harder: bool = False
    """For clean photos: double the noise in the two smallest clusters, as the paper does."""

    def check(self, strategies: Iterable[str], fold: int = 0) -> None:
        """Refuses values that mean nothing, before any image is read."""
        self.training.check_training()
        self.crops.check_crops()
        self.planning.check_plan(strategies, fold)


CLASSIFIERS = [name for name, info in ZOO.items() if info.task == "classification"]


@dataclasses.dataclass(init=False)
class ClassifierSettings(Settings):
    """The labelled images, the network and its training."""

    files: DatasetSettings = group(DatasetSettings)
    planning: PlanSettings = group(PlanSettings)
    crops: CropSettings = group(CropSettings)
    training: TrainSettings = group(TrainSettings)

    labels: str = path_field()
    """A CSV file of images and labels; without it, folders name the classes."""
    pretrained: bool = True
    """Start from the network's published weights, not from random ones."""
    weights: str = path_field()
    """Those weights, as a file or a folder; by default they are downloaded."""
    head: str = "auto"
    """keep the pretrained last layer, or make a new one for the labels; auto keeps it if they are
    class indices or WordNet ids."""
    layers: str = ""
    """Train only these layers, such as head, or conv1,bn1,stages.0 for a ResNet's first ones."""
    freeze_statistics: bool = True
    """Keep a pretrained network's batch-norm statistics as they are."""
    conditions: str = ""
    """Show each example under one of these or as it is, such as dark,overexposed,fog:0.5."""
    resample: str = path_field("none")
    """How to rebalance the training part, as in train_hdrnet: none, cardie, dro and so on."""
    fold: int = 0
    """Which of the folds is the test part, from 0."""

    def check(self) -> None:
        """Refuses values that mean nothing, before any image is read."""
        self.training.check_training()
        self.crops.check_crops()
        self.planning.check_plan([self.resample], self.fold)
        self.planning.clustering.check_profile(paired=False)
        require_choice("network", self.training.network, CLASSIFIERS)
        require(
            ZOO[self.training.network].family != "vit" or self.crops.crop == 224,
            "A ViT needs crop=224.",
        )
        require_choice("head", self.head, ("auto", "keep", "new"))
        require(not self.files.targets, "A classifier learns from labels: unset targets.")
        require(
            self.files.dataset not in ("fivek", "hdrplus", "lol"),
            f"{self.files.dataset} has no labels.",
        )
        require(
            not (self.files.dataset and self.labels), "A prepared set has its labels: unset labels."
        )
        require(
            self.pretrained or not (self.weights or self.head == "keep"),
            "weights and head=keep need pretrained=True: set it, or unset them.",
        )
        require(
            not (self.layers and self.training.weight_decay),
            "weight_decay would shrink the frozen layers: set it to 0.",
        )
        for text in items(self.conditions):
            condition(text)
