"""The settings for training a restorer or a classifier."""

import dataclasses
import importlib
from collections.abc import Iterable, Mapping
from typing import Any

from cardie_jax.analysis.resampling import Strategy
from cardie_jax.data.crops import CropSettings
from cardie_jax.data.layouts import DatasetSettings
from cardie_jax.errors import UserError, require, require_choice
from cardie_jax.experiments.planning import PlanSettings
from cardie_jax.harness.settings import Settings, group, items, path_field
from cardie_jax.imaging.operators.conditions import condition
from cardie_jax.models.zoo import ZOO
from cardie_jax.training.settings import TrainSettings

AUTO = "auto"
CLASSIFIERS = [name for name, info in ZOO.items() if info.task == "classification"]


@dataclasses.dataclass(init=False)
class ExperimentSettings(Settings):
    """The groups of settings that every training has."""

    files: DatasetSettings = group(DatasetSettings)
    planning: PlanSettings = group(PlanSettings)
    crops: CropSettings = group(CropSettings)
    training: TrainSettings = group(TrainSettings)

    def check(self, strategies: Iterable[str], fold: int = 0) -> None:
        """Refuses values that mean nothing, before any image is read."""
        self.training.check_training()
        self.crops.check_crops()
        self.planning.check_plan(strategies, fold)
        try:
            importlib.import_module("grain")
        except ImportError as error:
            raise UserError(
                f"Training needs {(error.name or 'grain').partition('.')[0]}, which is missing: "
                "run `pip install grain`, or use Linux or macOS and a Python that grain supports."
            ) from error


@dataclasses.dataclass(init=False)
class RestorerSettings(ExperimentSettings):
    """Training a network from images to images."""

    loss: Any = "psnr"
    """A weighted sum of psnr, mse, l1, charbonnier, ssim or file.py:function: l1,ssim:0.2."""
    harder: bool = False
    """For clean photos: double the noise in the two smallest clusters, as the paper does."""


@dataclasses.dataclass(init=False)
class ClassifierSettings(ExperimentSettings):
    """Training a classifier."""

    labels: str = path_field()
    """A CSV file of images and labels; without it, folders name the classes."""
    class_map: str = path_field()
    """Renames the labels' classes, as in van:car, or leaves one out, as in rider:. For numbered
    labels also from_0, from_1, or a file of names."""
    pretrained: bool = True
    """Start from the network's published weights, not from random ones."""
    weights: str = path_field()
    """Those weights, as a file or a folder; by default they are downloaded."""
    head: str = "auto"
    """keep the pretrained last layer, or make a new one for the labels; auto keeps it if they are
    class indices or WordNet ids."""
    freeze_statistics: bool = True
    """Keep a pretrained network's batch-norm statistics as they are."""
    conditions: str = ""
    """Show each example under one of these or as it is, such as dark,overexposed,fog:0.5."""
    resample: str = path_field("none")
    """How to rebalance the training part, as in train_hdrnet: none, cardie, dro and so on."""
    fold: int = 0
    """Which of the folds is the test part, from 0."""

    def check_classifier(self) -> None:
        """Refuses values that mean nothing, before any image is read."""
        self.check([self.resample], self.fold)
        require(
            Strategy.parse(self.resample).rule != "relight",
            "Relighting needs pairs: set resample=none, or conditions=night for other light.",
        )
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
        for text in items(self.conditions):
            condition(text)


def default_preset(settings: Mapping[str, Any], curves: str, spread: str, plain: str) -> str:
    """Chooses among three presets by a Python caller's `network`.

    Args:
        settings: The caller's keywords.
        curves: The preset for `curves` from scratch, which is the default for pairs.
        spread: The preset for other networks that learn from spread crops, as HDRNet does.
        plain: The preset for the rest.
    """
    from cardie_jax.models.restoration.restorers import RESTORERS, is_built_in_network
    from cardie_jax.models.restoration.traits import traits_of

    network = settings.get("network")
    if network is None and not any(map(settings.get, ("targets", "dataset", "pair"))):
        return plain
    if network in (None, AUTO, "curves"):
        return spread if settings.get("init") or settings.get("layers") else curves
    factory = RESTORERS[network] if is_built_in_network(network) else network
    return spread if traits_of(getattr(factory, "func", factory)).learns_from_spread else plain
