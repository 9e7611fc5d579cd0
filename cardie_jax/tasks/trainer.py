"""Trains and scores restorers on one set. Importing this loads the networks."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from cardie_jax.analysis.splits import VALIDATION
from cardie_jax.analysis.strategies import Plan
from cardie_jax.data.datasets import open_dataset
from cardie_jax.data.listing import skipped_table
from cardie_jax.errors import require
from cardie_jax.models.restorers import build_restorer, check_restorer
from cardie_jax.tasks.planning import Planner, Split
from cardie_jax.tasks.restoring import RestorerSettings
from cardie_jax.training.balancing import balanced
from cardie_jax.training.loop import Trained, train
from cardie_jax.training.restoration import Restoration


class Trainer:
    """Opens the set that `settings` describe, and describes its images."""

    def __init__(self, settings: RestorerSettings) -> None:
        check_restorer(settings.network, settings.precision)
        self.settings, self.images = settings, open_dataset(settings)
        paired = self.images.paired
        require(
            paired or not settings.network.startswith("hdrnet"),
            f"{settings.network} learns from pairs: set targets, or train a NAFNet to denoise.",
        )
        require(not (paired and settings.harder), "harder adds noise to clean photos: unset it.")
        settings.check_profile(paired)
        self.planner = Planner(self.images.table, lambda i: [*self.images[i].values()], settings)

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
        s = dataclasses.replace(self.settings, seed=seed, steps=steps or self.settings.steps)
        validation = split.indices(VALIDATION)
        problem = self.task(split, seed).problem(plan.repeats, validation, s, **plan.columns)
        model = build_restorer(s.network, seed, s.precision)
        return train(model, balanced(problem, plan), s, folder)
