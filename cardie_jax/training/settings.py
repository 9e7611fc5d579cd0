"""The settings that every training run has. The defaults are CARDIE's."""

import dataclasses
import math
from typing import Any

from cardie_jax.errors import require, require_choice
from cardie_jax.harness.settings import path_field


@dataclasses.dataclass(kw_only=True)
class TrainSettings:
    """How long to train, and how."""

    network: Any = ""
    """A built-in network's name or, for images to images, your own as file.py:Name."""
    init: str = path_field()
    """The weights to start from: a training run's workdir, or a file of NAFNet's makers."""
    layers: str = ""
    """Train only these layers, such as head, or conv1,bn1,stages.0 for a ResNet's first ones."""
    precision: str = "auto"
    """float32, bfloat16, or auto for bfloat16 wherever it is faster."""
    seed: int = 0
    """Decides the initial weights, the order of the images, their crops and their noise."""
    epochs: int = 30
    """Passes over the resampled training images, unless steps is set."""
    steps: int = 0
    """Optimiser steps; 0 means as many as the epochs take."""
    batch_size: int = 16
    """Examples in a step, over all devices."""
    learning_rate: float = 1e-4
    """Adam's step size, at its peak."""
    schedule: str = "constant"
    """constant, or cosine for a warm-up over 5% of the steps and then a decay to 0."""
    beta2: float = 0.999
    """The decay of Adam's second moment."""
    weight_decay: float = 0.0
    """AdamW's decay of every weight."""
    clip_norm: float = 0.0
    """The largest norm of a gradient; 0 means no clipping."""
    evaluations: int = 30
    """How many times to validate and save a checkpoint, evenly over the run."""

    def check_training(self) -> None:
        """Refuses values that mean nothing."""
        require_choice("schedule", self.schedule, ("constant", "cosine"))
        for name in "epochs", "batch_size", "learning_rate", "evaluations":
            require(0 < getattr(self, name) < math.inf, f"{name} must be above 0.")
        for name in "steps", "weight_decay", "clip_norm":
            require(0 <= getattr(self, name) < math.inf, f"{name} must be 0 or more.")
        require(0 <= self.seed < 2**31, "seed must be from 0 to 2147483647.")
        require(0 <= self.beta2 < 1, "beta2 must be at least 0 and below 1.")
        require(
            not (self.layers and self.weight_decay),
            "weight_decay would shrink the frozen layers: set weight_decay=0.",
        )

    def total_steps(self, epoch_size: int) -> int:
        """The length of a run whose epoch has `epoch_size` examples."""
        return self.steps or math.ceil(self.epochs * epoch_size / self.batch_size)
