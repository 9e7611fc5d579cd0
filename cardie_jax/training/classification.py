"""Training a classifier: its examples, its loss, its scores, and loading the result."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from flax import nnx
from jaxtyping import Array, Float, Int, UInt8
from numpy.typing import ArrayLike

from cardie_jax.data.crops import CropSettings, Examples, Stream
from cardie_jax.data.framing import stretch
from cardie_jax.errors import require
from cardie_jax.files.parallel import thread_map
from cardie_jax.imaging.color import to_float
from cardie_jax.imaging.devices import full_precision
from cardie_jax.imaging.operators.conditions import ORIGINAL, degrade
from cardie_jax.imaging.operators.noise import noise_key
from cardie_jax.imaging.sampling import pad_to
from cardie_jax.models.inference import normalize
from cardie_jax.models.pretrained import build_model
from cardie_jax.models.zoo import ZOO, Preprocessing
from cardie_jax.training.checkpoints import RunRecord, load_trained
from cardie_jax.training.freezing import freeze_except
from cardie_jax.training.loop import Problem
from cardie_jax.training.step import Batch


@dataclasses.dataclass(frozen=True)
class CrossEntropy:
    """Each example's loss, under one of `conditions` or none, all equally likely.

    If `layers` names any, such as `head` or `stages.0`, only their weights get a gradient.
    """

    preprocessing: Preprocessing
    conditions: tuple[str, ...] = ()
    freeze_statistics: bool = False
    layers: tuple[str, ...] = ()

    def __call__(self, model: Any, batch: Batch) -> Float[Array, " batch"]:
        if self.freeze_statistics:
            model = nnx.view(model, use_running_average=True, raise_if_not_found=False)
        model = freeze_except(model, self.layers)
        logits = model(normalize(self.augment(batch), self.preprocessing)).astype(jnp.float32)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"])

    def augment(self, batch: Batch) -> Float[Array, "batch h w 3"]:
        """The images that the network is shown."""
        clean = to_float(batch["image"])
        versions = [clean, *(degrade(text, batch["key"], clean) for text in self.conditions)]
        choice = (batch["key"][:, 0] % len(versions)).astype(jnp.int32)
        return jax.lax.select_n(
            jnp.broadcast_to(choice[:, None, None, None], clean.shape), *versions
        )


_MARGIN = 8 / 7
"""Crops are cut from a square this much larger, as 224 pixels are from 256."""
_SCORED_TOGETHER = 16


class Classification:
    """Learning the classes of photos.

    Args:
        images: Each example's "target" is a photo.
        labels: Each photo's class, as an output of the network.
        loss: Its conditions are also those that the photos are scored under.
        crops: How training examples are cut. Photos are scored whole, stretched to a crop's size.
    """

    def __init__(
        self,
        images: Examples,
        labels: Int[np.ndarray, " n"],
        loss: CrossEntropy,
        crops: CropSettings,
    ) -> None:
        self.images, self.labels, self.loss, self.crops = images, labels, loss, crops

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> dict[str, UInt8[np.ndarray, "side side 3"]]:
        return {"image": self._square(index, round(self.crops.crop * _MARGIN))}

    def _square(self, index: int, side: int) -> UInt8[np.ndarray, "side side 3"]:
        return stretch(self.images[index]["target"], side)

    def hits(self, model: nnx.Module, indices: Sequence[int]) -> pd.DataFrame:
        """By index and condition, 100 where the model's first answer is right and 0 elsewhere."""
        answers: dict[str, list] = {text: [] for text in (ORIGINAL, *self.loss.conditions)}
        squares = thread_map(lambda index: self._square(index, self.crops.crop), indices)
        size = min(_SCORED_TOGETHER, len(indices))
        for batch in batched(zip(squares, indices, strict=True), size):
            clean = to_float(pad_to(np.stack([square for square, _ in batch]), size))
            keys = pad_to(np.stack([noise_key(0, str(index)) for _, index in batch]), size)
            for text, found in answers.items():
                shown = clean if text == ORIGINAL else degrade(text, jnp.asarray(keys), clean)
                found += _answer(model, shown, self.loss.preprocessing).tolist()[: len(batch)]
        return 100 * pd.DataFrame(answers, indices).eq(self.labels[list(indices)], axis=0)

    def problem(
        self,
        repeats: ArrayLike,
        validation: Sequence[int],
        seed: int,
        identity: Mapping[str, Any],
        **columns: ArrayLike,
    ) -> Problem:
        """The problem for `run_training`. `identity` describes the images and the classes."""
        stream = Stream(
            self, repeats, self.crops, seed, label=self.labels.astype(np.int32), **columns
        )
        own = stream.identity(validation=validation) | dataclasses.asdict(self.loss)
        return Problem(
            examples=stream,
            loss=self.loss,
            validate=lambda model: {"top1": self.hits(model, validation).mean(axis=None)},
            identity={**identity, **own},
        )


@functools.partial(jax.jit, static_argnums=2)
@full_precision
def _answer(model: Any, images: Array, preprocessing: Preprocessing) -> Int[Array, " batch"]:
    return model(normalize(images, preprocessing)).argmax(axis=-1)


def load_classifier(workdir: str | Path) -> tuple[Any, dict[str, Any]]:
    """The best model of a run of `train_classifier`, and the run's identity.

    The identity holds the `network`, the `crop` and the `classes`: their names or, if the
    pretrained head was kept, their number.
    """

    def build(record: RunRecord) -> Any:
        network = record.identity["network"]
        require(network in ZOO, f"{workdir} trained {network}: give a run of train_classifier.")
        classes = record.identity["classes"]
        count = classes if isinstance(classes, int) else len(classes)
        return jax.eval_shape(lambda: build_model(network, count, rngs=nnx.Rngs(0)))

    return load_trained(workdir, build)
