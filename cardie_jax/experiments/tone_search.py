"""How `train_tone` chooses its network and strategy, without looking at a test image.

Tone models are compared by cross-validation on the training part, which takes seconds on picked
pixels. The best is then tried with another loss and with relighting. If `curves` wins, a short
trial on the validation part shows whether to denoise after it.
"""

import math
from typing import Any

import jax
import numpy as np
import pandas as pd
from flax import nnx

from cardie_jax.analysis.intervals import mean_interval
from cardie_jax.analysis.resampling import Plan, Strategy
from cardie_jax.analysis.scenes import scene_folds
from cardie_jax.analysis.splits import VALIDATION
from cardie_jax.experiments.planning import Split
from cardie_jax.experiments.restoring import PhotosToRestore, restorer_loss
from cardie_jax.experiments.settings import AUTO, RestorerSettings
from cardie_jax.experiments.trainer import Trainer
from cardie_jax.models.restoration.traits import traits_of
from cardie_jax.training.balancing import balanced
from cardie_jax.training.loop import run_training

type Recipe = dict[str, Any]
"""A `resample`, and the settings in which a candidate differs from the user's."""

_FOLDS = 3
_WORTH_DENOISING = {"psnr": 0.25, "ssim": 0.02}
"""The local stage must gain one of these on validation, and lose neither, to earn its cost."""


class ToneSearch:
    """Tries the candidates that the settings leave open."""

    def __init__(
        self, trainer: Trainer[PhotosToRestore], settings: RestorerSettings, split: Split
    ) -> None:
        self._trainer, self._settings, self._split = trainer, settings, split
        self._trials: list[dict[str, Any]] = []

    def choose(self, resample: str) -> tuple[dict[str, Any], nnx.Module | None]:
        """The notes of the search and, if the winner denoises, its network with trained curves.

        The notes hold the winner's `network`, `resample` and `recipe`, and a row for each of the
        `trials`.
        """
        network = self._settings.training.network
        strategy = {"resample": "none" if resample == AUTO else resample}
        winner, *rivals = (recipe | strategy for recipe in self._tone_models())
        changes = [{"loss": "mse"}] if self._settings.loss == "psnr" else []
        changes += [{"resample": "relight"}] if resample == AUTO else []
        best = self._cross_validate(winner)
        for change in *rivals, *changes:
            scores = self._cross_validate(candidate := winner | change)
            gain = mean_interval(scores - best, self._split.images["scene"][best.index])
            # HDRNet has twelve times the weights and fails worse, so luck must not select it.
            same_network = candidate["network"] == winner["network"]
            if gain.mean > 0 and (same_network or gain.excludes_zero):
                winner, best = candidate, scores
        recipe, start = winner, None
        if winner["network"] == "curves" and network != "curves":
            recipe, start = self._try_denoising(winner, forced=network == "curves_denoise")
        notes = {"network": recipe["network"], "resample": winner["resample"], "recipe": recipe}
        return notes | {"trials": self._trials}, start

    def prepare(self, recipe: Recipe) -> tuple[RestorerSettings, Plan]:
        """The settings and the plan of a recipe."""
        changes = {name: value for name, value in recipe.items() if name != "resample"}
        seed = self._settings.training.seed
        plan = self._trainer.planner.plan(self._split, recipe["resample"], seed)
        return self._settings.replace(**changes), plan

    def _tone_models(self) -> list[Recipe]:
        s = self._settings.training
        # As a prior does, decay matters less the more pairs there are. The setting is for 100.
        decay = s.weight_decay * 100 / max(int(self._split.trained.sum()), 16)
        decays = dict.fromkeys(float(f"{k * decay:.2g}") for k in (1, 4))
        curves = [{"network": "curves", "weight_decay": value} for value in decays]
        hdrnet = {"weight_decay": 0.0, "learning_rate": 0.3 * s.learning_rate}
        hdrnet["crop"] = 2 * self._settings.crops.crop
        if s.network == AUTO:
            return [*curves, {"network": "hdrnet_tiny", **hdrnet}]
        return curves if s.network != "hdrnet_tiny" else [{"network": s.network, **hdrnet}]

    def _cross_validate(self, recipe: Recipe) -> pd.Series:
        """The PSNR of each training pair, under a model that did not see its scene."""
        settings, whole = self.prepare(recipe)
        settings.training.evaluations = 1
        subject, seed = self._trainer.subject, settings.training.seed
        task, model = subject.task(self._split, seed), subject.model(settings)
        scores = []
        for held in self._folds():
            trained = self._split.trained & ~np.isin(np.arange(len(task.images)), held)
            rule, groups = Strategy.parse(recipe["resample"]), whole.group[trained]
            plan = rule.plan(trained, groups, settings.planning.clustering, seed)
            problem = task.problem(
                plan,
                held,
                settings.crops,
                restorer_loss(settings),
                traits_of(model),
                from_grids=True,
            )
            fitted = run_training(model, balanced(problem, plan), settings.training, None).model
            scores.append(pd.Series(task.grids.psnr(fitted, held), held, float))
        self._note(recipe, "cross-validation", {"psnr": float(pd.concat(scores).mean())})
        return pd.concat(scores)

    def _folds(self) -> list[list[int]]:
        """The held-out images of each fold; the validation part if there is only one scene."""
        trained = np.flatnonzero(self._split.trained)
        scenes = self._split.images["scene"].to_numpy()[trained]
        if (count := min(_FOLDS, len(np.unique(scenes)))) < 2:
            return [self._split.indices(VALIDATION)]
        folds = scene_folds(scenes, count)
        return [trained[folds == fold].tolist() for fold in range(count)]

    def _try_denoising(self, toning: Recipe, forced: bool) -> tuple[Recipe, nnx.Module | None]:
        toned, plain = self._validate(toning | {"evaluations": 1})
        recipe = self._denoising()
        start = self._trainer.subject.model(self.prepare(recipe)[0])
        nnx.update(start, nnx.state(toned))
        if forced:
            return recipe, start
        _, denoised = self._validate(
            recipe | {"steps": -(-recipe["steps"] // 12), "evaluations": 1}, start
        )
        margins = (denoised - plain) / pd.Series(_WORTH_DENOISING)
        return (recipe, start) if margins.max() >= 1 and margins.min() > -1 else (toning, None)

    def _denoising(self) -> Recipe:
        """Trains the local stage on plain crops, and leaves the curves as they were chosen."""
        s = self._settings.training
        recipe = {
            "network": "curves_denoise",
            "resample": "none",  # Relighting moves light, but not the noise that goes with it.
            "layers": "local",
            "weight_decay": 0.0,
            "learning_rate": 0.3 * s.learning_rate,
            "batch_size": math.lcm(-(-s.batch_size // 2), jax.device_count()),
            "steps": 4 * s.total_steps(int(self._split.trained.sum())),
            "crop": 64,
            "spread": False,
        }
        return recipe | ({"loss": "mse,ssim:0.075"} if self._settings.loss == "psnr" else {})

    def _validate(
        self, recipe: Recipe, start: nnx.Module | None = None
    ) -> tuple[nnx.Module, pd.Series]:
        settings, plan = self.prepare(recipe)
        trained = self._trainer.train(settings, self._split, plan, None, start=start)
        last = trained.history.iloc[-1]
        scores = {name: float(last[f"validation_{name}"]) for name in _WORTH_DENOISING}
        self._note(recipe, "validation", scores)
        return trained.model, pd.Series(scores)

    def _note(self, recipe: Recipe, method: str, scores: dict[str, float]) -> None:
        named = {name: recipe[name] for name in ("network", "resample", "weight_decay")}
        loss = recipe.get("loss", self._settings.loss)
        named["loss"] = loss if isinstance(loss, str) else "own"
        finite = {name: score for name, score in scores.items() if math.isfinite(score)}
        self._trials.append(named | {"method": method, "psnr": None, "ssim": None} | finite)
