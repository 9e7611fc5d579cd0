"""Image-to-image training: from pairs, or from clean photos with noise made on the device."""

import dataclasses
from collections.abc import Sequence
from itertools import batched
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx
from jaxtyping import Array, Float, UInt16
from numpy.typing import ArrayLike

from cardie_jax.analysis.resampling import Plan
from cardie_jax.data.crops import CropSettings, Examples, Stream
from cardie_jax.data.prepared import ImageSet
from cardie_jax.data.tiles import Views
from cardie_jax.errors import require
from cardie_jax.imaging.color import to_float
from cardie_jax.imaging.measures.metrics import psnr
from cardie_jax.imaging.measures.tiles import score_any_size
from cardie_jax.imaging.operators.noise import add_noise, noise_key
from cardie_jax.imaging.sampling import bucket, pad_to, pick_grid
from cardie_jax.models.restoration.tiling import restore
from cardie_jax.models.restoration.traits import Traits, apply_network
from cardie_jax.training.freezing import freeze_except
from cardie_jax.training.loop import Problem
from cardie_jax.training.losses import WeightedLoss
from cardie_jax.training.relighting import fit_light, relight
from cardie_jax.training.step import Batch

_GRID = 64
_GRIDS_TOGETHER = 16


@dataclasses.dataclass(frozen=True)
class RestorerLoss:
    """Each example's loss. The entries of the batch decide how its inputs are made.

    Without `input`, the inputs are the targets plus noise. With `lights`, they are relit. With
    `input_sample`, the network decides from that sample of the whole photo, not from the crop.
    """

    compare: WeightedLoss = dataclasses.field(default_factory=WeightedLoss)
    layers: tuple[str, ...] = ()

    def __call__(self, model: Any, batch: Batch) -> Float[Array, " batch"]:
        model = freeze_except(model, self.layers)
        decision = model.decide(_inputs(batch, "_sample")) if "input_sample" in batch else None
        outputs = apply_network(model, _inputs(batch), decision)
        return self.compare(outputs.astype(jnp.float32), to_float(batch["target"]))


def _inputs(batch: Batch, suffix: str = "") -> Float[Array, "batch h w 3"]:
    targets = to_float(batch[f"target{suffix}"])
    if "input" not in batch:
        return jnp.asarray(add_noise(batch["key"], targets, harder=batch["harder"]))
    inputs = to_float(batch[f"input{suffix}"])
    if "lights" not in batch:
        return inputs
    draw = batch["key"][:, 1] % batch["lights"].shape[1]
    light = batch["lights"][jnp.arange(len(draw)), draw]
    return jnp.asarray(relight(inputs, targets, light, own=batch["own_light"]))


class PixelGrids:
    """Each pair of a set as 64×64 evenly picked pixels: all that a colour mapping needs."""

    def __init__(self, images: ImageSet) -> None:
        self._images = images
        self._grids: dict[int, Views] = {}

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> Views:
        if index not in self._grids:
            self.remember(index, self._images[index])
        return self._grids[index]

    def remember(self, index: int, example: Views) -> None:
        """Picks from a pair that has been read anyway, to spare reading it again."""
        if index not in self._grids:
            picked = {side: pick_grid(view, _GRID).copy() for side, view in example.items()}
            self._grids[index] = picked

    def stack(self, side: str, indices: Sequence[int]) -> UInt16[np.ndarray, "n 64 64 3"]:
        """The grids of some inputs or targets."""
        return np.stack([self[index][side] for index in indices])

    def lights(self) -> Float[np.ndarray, "n 2 3"]:
        """The `fit_light` of every pair."""
        return self._map(fit_light, range(len(self)))

    def psnr(self, model: nnx.Module, indices: Sequence[int]) -> Float[np.ndarray, " n"]:
        """A quick estimate of each pair's score under a tone model."""
        return self._map(lambda inputs, targets: _psnr_of(model, inputs, targets), indices)

    def _map(self, function: Any, indices: Sequence[int]) -> np.ndarray:
        results = []
        for group in batched(indices, _GRIDS_TOGETHER):
            sides = (pad_to(self.stack(s, group), _GRIDS_TOGETHER) for s in ("input", "target"))
            results.append(np.asarray(function(*sides))[: len(group)])
        return np.concatenate(results)


@jax.jit
def _psnr_of(model: Any, inputs: Array, targets: Array) -> Float[Array, " batch"]:
    return psnr(jnp.clip(model(to_float(inputs)), 0, 1), targets)


class Restoration:
    """Learning to turn a set's inputs into its targets.

    Args:
        images: Pairs, or clean photos. Clean photos get fresh noise (Eq. 9) in each training
            crop and, when scored, noise that depends on `seed` and their name alone.
        seed: Decides the noise, and the order and crops of training.
        harder: For each image, whether its noise has twice the variance.
        grids: The set's `PixelGrids`, if several runs share them.
    """

    def __init__(
        self,
        images: ImageSet,
        seed: int = 0,
        harder: ArrayLike = False,
        grids: PixelGrids | None = None,
    ) -> None:
        self.images, self.seed, self.grids = images, seed, grids or PixelGrids(images)
        self.harder = np.broadcast_to(np.asarray(harder, bool), len(images))

    def pair(self, index: int) -> tuple[UInt16[np.ndarray, "h w 3"], UInt16[np.ndarray, "h w 3"]]:
        """A whole input and its target."""
        example = self.images[index]
        if "input" in example:
            return example["input"], example["target"]
        height, width, _ = example["target"].shape
        padded = pad_to(example["target"], bucket(height), bucket(width))
        key = noise_key(self.seed, self.images.table.image[index])
        noisy = np.asarray(add_noise(key, padded, harder=self.harder[index]))
        return noisy[:height, :width], example["target"]

    def score(self, model: nnx.Module | None, indices: Sequence[int]) -> pd.DataFrame:
        """The `psnr` and `ssim` of whole images, by index; without a model, of the inputs."""
        scores = [
            score_any_size(before if model is None else restore(model, before), after)
            for before, after in map(self.pair, indices)
        ]
        return pd.DataFrame(scores, pd.Index(indices), ["psnr", "ssim"])

    def problem(
        self,
        plan: Plan,
        validation: Sequence[int],
        crops: CropSettings,
        loss: RestorerLoss,
        traits: Traits,
        *,
        from_grids: bool = False,
    ) -> Problem:
        """The problem for `run_training`.

        Args:
            plan: How often each image appears, with its weight, group and donors of light.
            validation: The indices of the images that choose the best checkpoint.
            crops: How examples are cut.
            loss: Each example's loss.
            traits: The network's traits.
            from_grids: Whether to train and validate on the pixel grids alone, as a quick trial.
        """
        require(len(validation), "No image is left to validate on: give more distinct scenes.")
        columns = {"harder": self.harder, **plan.columns}
        maps_colors = traits.decides_from_sample and traits.reach == 0 and crops.spread
        source: Examples = self.grids if from_grids or maps_colors else self.images
        donors = {} if plan.donors is None else {"donors": plan.donors}
        identity = Stream(source, plan.repeats, crops, self.seed, **columns).identity(
            validation=validation, **donors
        )
        columns |= self._measured_columns(plan, traits.decides_from_sample and not crops.spread)

        def validate(model: nnx.Module) -> dict[Any, float]:
            if from_grids:
                return {"psnr": self.grids.psnr(model, validation).mean()}
            return self.score(model, validation).mean().to_dict()

        return Problem(
            examples=Stream(source, plan.repeats, crops, self.seed, **columns),
            loss=loss,
            validate=validate,
            identity={"data": self.images.fingerprint, "data_seed": self.seed} | identity,
        )

    def _measured_columns(self, plan: Plan, sampled: bool) -> dict[str, np.ndarray]:
        """The columns that follow from the pixels, and so need no place in the identity."""
        columns: dict[str, np.ndarray] = {}
        if plan.donors is not None:
            lights = self.grids.lights()
            columns |= {"own_light": lights, "lights": lights[plan.donors]}
        for side in ("input", "target") if sampled and self.images.paired else ():
            columns[f"{side}_sample"] = pick_grid(
                self.grids.stack(side, range(len(self.images))), 32
            )
        return columns
