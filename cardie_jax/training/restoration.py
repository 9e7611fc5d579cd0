"""Image-to-image training: from pairs, or from clean photos with noise made on the device."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, UInt16
from numpy.typing import ArrayLike

from cardie_jax.data.crops import CropSettings, Stream
from cardie_jax.data.prepared import ImageSet
from cardie_jax.errors import require
from cardie_jax.imaging.color import to_float
from cardie_jax.imaging.measures.metrics import score_any_size
from cardie_jax.imaging.operators.noise import add_noise, noise_key
from cardie_jax.imaging.sampling import bucket, pad_to
from cardie_jax.models.restoration.restorers import Restorer
from cardie_jax.models.restoration.tiling import restore
from cardie_jax.training.loop import Problem
from cardie_jax.training.step import Batch


def psnr_loss(model: Restorer, batch: Batch) -> Float[Array, " batch"]:
    """Minus each example's PSNR, unclipped. Without inputs, they are the targets plus noise."""
    targets = to_float(batch["target"])
    if "input" in batch:
        inputs = to_float(batch["input"])
    else:
        inputs = jnp.asarray(add_noise(batch["key"], targets, harder=batch["harder"]))
    return 10 * jnp.log10(jnp.square(model(inputs) - targets).mean((1, 2, 3)) + 1e-8)


class Restoration:
    """Learning to turn a set's inputs into its targets.

    Args:
        images: Pairs, or clean photos. Those get fresh noise (Eq. 9) in each training crop, and
            when scored, noise that depends on `seed` and their name alone.
        seed: Decides the noise, and the order and crops of training.
        harder: For each image, whether its noise has twice the variance.
    """

    def __init__(self, images: ImageSet, seed: int = 0, harder: ArrayLike = False) -> None:
        self.images, self.seed = images, seed
        self.harder = np.broadcast_to(np.asarray(harder, bool), len(images))

    def pair(self, index: int) -> tuple[UInt16[np.ndarray, "h w 3"], UInt16[np.ndarray, "h w 3"]]:
        """One whole input and its target."""
        example = self.images[index]
        if "input" in example:
            return example["input"], example["target"]
        height, width, _ = example["target"].shape
        padded = pad_to(example["target"], bucket(height), bucket(width))
        key = noise_key(self.seed, self.images.table.image[index])
        noisy = np.asarray(add_noise(key, padded, harder=self.harder[index]))
        return noisy[:height, :width], example["target"]

    def score(self, model: Restorer | None, indices: Sequence[int]) -> pd.DataFrame:
        """The `psnr` and `ssim` of whole images, by index; without a model, of the inputs."""
        scores = [
            score_any_size(before if model is None else restore(model, before), after)
            for before, after in map(self.pair, indices)
        ]
        return pd.DataFrame(scores, pd.Index(indices), ["psnr", "ssim"])

    def problem(
        self,
        repeats: ArrayLike,
        validation: Sequence[int],
        settings: CropSettings,
        **columns: ArrayLike,
    ) -> Problem:
        """What `train` needs.

        Args:
            repeats: How often each image appears in an epoch; 0 for those held out.
            validation: The indices of the images that choose the best checkpoint.
            settings: How to crop.
            **columns: Values for each image that batches should carry, such as a loss `weight`.
        """
        require(len(validation), "No image is left to validate on: give more distinct scenes.")
        stream = Stream(self.images, repeats, settings, self.seed, harder=self.harder, **columns)
        data = {"data": self.images.fingerprint, "data_seed": self.seed}
        return Problem(
            examples=stream,
            loss=psnr_loss,
            validate=lambda model: self.score(model, validation).mean().to_dict(),
            identity=data | stream.identity(validation=validation),
        )
