"""The settings that training a restorer and studying its resampling share."""

import dataclasses
from collections.abc import Iterable

from cardie_jax.data.layouts import DatasetSettings
from cardie_jax.data.pipeline import CropSettings
from cardie_jax.tasks.planning import PlanSettings
from cardie_jax.training.settings import TrainSettings


@dataclasses.dataclass(kw_only=True)
class RestorerSettings(PlanSettings, CropSettings, TrainSettings, DatasetSettings):
    """The images, the network and its training."""

    harder: bool = False
    """For clean photos: double the noise in the two smallest clusters, as the paper does."""

    def check(self, strategies: Iterable[str], fold: int = 0) -> None:
        """Refuses values that mean nothing, before any image is read."""
        self.check_training()
        self.check_crops()
        self.check_plan(strategies, fold)
