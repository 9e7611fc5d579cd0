"""Training a classifier: its examples, its scores, and loading the result."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from flax import nnx
from jaxtyping import Array, Int, UInt8
from numpy.typing import ArrayLike

from cardie_jax.analysis.sweep import ORIGINAL
from cardie_jax.data.framing import stretch
from cardie_jax.data.parallel import batched, thread_map
from cardie_jax.data.pipeline import CropSettings, Examples, Stream
from cardie_jax.errors import require
from cardie_jax.imaging.color import to_float
from cardie_jax.imaging.conditions import condition
from cardie_jax.imaging.devices import full_precision
from cardie_jax.imaging.sampling import pad_to
from cardie_jax.models.inference import normalize
from cardie_jax.models.pretrained import build_model
from cardie_jax.models.zoo import ZOO, Preprocessing
from cardie_jax.training.checkpoints import load_trained
from cardie_jax.training.cross_entropy import CrossEntropy
from cardie_jax.training.loop import Problem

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
        for batch in batched(squares, _SCORED_TOGETHER):
            clean = to_float(pad_to(np.stack(batch), min(_SCORED_TOGETHER, len(indices))))
            for text, found in answers.items():
                shown = clean if text == ORIGINAL else condition(text)(clean)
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
        """What `train` needs. `identity` says what the images and the initial weights are."""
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

    That has its `network`, its `crop`, and its `classes`: their names or, if it has kept its
    pretrained head, their number.
    """

    def build(identity: dict[str, Any]) -> Any:
        network = identity["network"]
        require(network in ZOO, f"{workdir} trained {network}: give a run of train_classifier.")
        classes = identity["classes"]
        count = classes if isinstance(classes, int) else len(classes)
        return build_model(network, count, rngs=nnx.Rngs(0))

    return load_trained(workdir, build)
