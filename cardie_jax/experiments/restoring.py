"""The subject of restorers: pairs, or clean photos that get noise."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float

from cardie_jax.analysis.resampling import Plan
from cardie_jax.analysis.splits import VALIDATION
from cardie_jax.data.prepared import open_dataset
from cardie_jax.errors import require
from cardie_jax.experiments.planning import Split
from cardie_jax.experiments.settings import RestorerSettings
from cardie_jax.files.listing import skipped_table
from cardie_jax.files.paths import digest
from cardie_jax.harness.settings import items
from cardie_jax.models.restoration.restorers import (
    build_restorer,
    is_built_in_network,
    network_name,
)
from cardie_jax.models.restoration.traits import apply_network, in_mode, traits_of
from cardie_jax.training.checkpoints import weights_digest
from cardie_jax.training.known_light import KnownLight, light_of
from cardie_jax.training.loop import Problem
from cardie_jax.training.losses import LOSSES, WeightedLoss
from cardie_jax.training.restoration import PixelGrids, Restoration, RestorerLoss

_SSIM_WINDOW = 11


class PhotosToRestore:
    """The `Subject` of a network from images to images."""

    def __init__(self, settings: RestorerSettings, version: int) -> None:
        self._original, self._harder = version == 1, settings.harder
        model = self.model(settings)
        _describe_code(settings, model)  # Mistakes in the user's code show before the set is read.
        self.images = open_dataset(settings.files, as_first_prepared=version == 1)
        self.table, self.skipped = self.images.table, skipped_table(self.images.skipped)
        self.grids, paired = PixelGrids(self.images), self.images.paired
        require(
            paired or not traits_of(model).needs_pairs,
            f"{network_name(settings.training.network)} learns from pairs: set targets, or train "
            "a NAFNet to denoise.",
        )
        require(not (paired and self._harder), "harder adds noise to clean photos: unset it.")
        settings.planning.clustering.check_profile(paired)

    def views(self, index: int) -> list[np.ndarray]:
        example = self.images[index]
        if self.images.paired:
            self.grids.remember(index, example)
        return [*example.values()]

    def model(self, settings: RestorerSettings) -> Any:
        s = settings.training
        return build_restorer(s.network, s.seed, s.precision, original=self._original)

    def task(self, split: Split, seed: int) -> Restoration:
        """The pairs that a run sees and is scored on."""
        harder = np.isin(split.images["cluster"], split.profile.rarest) & self._harder
        return Restoration(self.images, seed, harder, self.grids)

    def known_light(self, split: Split) -> tuple[KnownLight | None, Float[np.ndarray, " n"]]:
        """The light of the training inputs, and each image's novelty. A denoiser needs neither."""
        if not self.images.paired:
            return None, np.zeros(len(self.images))
        points = np.stack([light_of(self.grids[i]["input"]) for i in range(len(self.images))])
        light = KnownLight.fit(
            points[split.trained], split.images["scene"].to_numpy()[split.trained]
        )
        return light, light.novelty(points)

    def problem(
        self, settings: RestorerSettings, model: nnx.Module, split: Split, plan: Plan
    ) -> Problem:
        require(
            self.images.paired or plan.donors is None,
            "Relighting needs pairs: give targets, or set resample=none.",
        )
        task = self.task(split, settings.training.seed)
        problem = task.problem(
            plan,
            split.indices(VALIDATION),
            settings.crops,
            restorer_loss(settings),
            traits_of(model),
        )
        identity = {**problem.identity, **_describe_code(settings, model)}
        return dataclasses.replace(problem, identity=identity)


def restorer_loss(settings: RestorerSettings) -> RestorerLoss:
    """The loss that the settings describe."""
    return RestorerLoss(WeightedLoss.parse(settings.loss), tuple(items(settings.training.layers)))


def _describe_code(settings: RestorerSettings, model: Any) -> dict[str, str]:
    """The entries of a run's identity for its network and loss, after checking that they fit."""
    compare, crops, traits = WeightedLoss.parse(settings.loss), settings.crops, traits_of(model)
    name, side = network_name(settings.training.network), crops.crop
    require(
        side % traits.multiple == 0 or hasattr(model, "restore_tiles"),
        f"{name} needs multiples of {traits.multiple}: set crop={side + -side % traits.multiple}.",
    )
    require(
        side >= _SSIM_WINDOW or not compare.uses("ssim"),
        f"SSIM's window does not fit a crop of {side}: set crop=16.",
    )
    require(
        not (crops.spread and traits.reach),
        f"{name} needs neighbouring pixels, which a spread crop lacks: set spread=False.",
    )
    images = jax.ShapeDtypeStruct((2, side, side, 3), np.float32)
    entries = {"layers": settings.training.layers} if settings.training.layers else {}
    if not is_built_in_network(settings.training.network):
        entries["network_code"] = _trace(apply_network, in_mode(model, training=True), images)
    if any(term not in LOSSES.values() for term, _ in compare.terms):
        entries["loss_code"] = _trace(compare, images, images)
    elif compare != WeightedLoss():
        entries["loss"] = settings.loss
    return entries


def _trace(function: Callable, *arguments: Any) -> str:
    """A digest of a function's computation, which changes with its code but not its comments."""
    program = jax.make_jaxpr(lambda *traced: function(*traced))(*arguments)
    return digest((re.sub(r" at \S+", "", str(program)), weights_digest(program.consts)))
