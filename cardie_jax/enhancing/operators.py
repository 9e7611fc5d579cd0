"""The operators that `enhance` applies, each as a function of one named image of any size."""

import threading
from collections.abc import Callable, Collection

import numpy as np
from jaxtyping import Shaped

from cardie_jax.enhancing.router import Router
from cardie_jax.imaging.color import AnyArray
from cardie_jax.imaging.measures.features import sample_features
from cardie_jax.imaging.operators.enhancers import ENHANCERS, NONE
from cardie_jax.imaging.operators.noise import add_noise, noise_key
from cardie_jax.imaging.operators.tone_mapping import reinhard, reinhard_devlin
from cardie_jax.imaging.sampling import bucket, pad_to, pick_sample

Image = Shaped[np.ndarray, "h w 3"]
Operator = Callable[[str, Image], Image]

POINTWISE: dict[str, Callable] = {"reinhard": reinhard, "reinhard_devlin": reinhard_devlin}
"""The functions for which it does not matter where a pixel lies."""

_ROW = 1024


def from_function(function: Callable) -> Operator:
    """A function that takes a `mask` and may see the pixels in any arrangement."""

    def apply(_: str, image: Image) -> Image:
        mask = _in_rows(np.ones(image.shape[:2], bool))
        return _from_rows(function(_in_rows(image), mask=mask), image)

    return apply


def in_place(function: Callable) -> Operator:
    """A function that takes a `mask` and needs each pixel where it is, at a few padded sizes."""

    def apply(_: str, image: Image) -> Image:
        height, width = image.shape[:2]
        sides = bucket(height), bucket(width)
        mask = pad_to(np.ones((height, width), bool), *sides)
        return np.asarray(function(pad_to(image, *sides), mask=mask))[:height, :width]

    return apply


def router_operator(router: Router, choices: dict[str, str]) -> Operator:
    """Gives each image the enhancer that `router` chooses, and notes its name in `choices`."""

    def apply(name: str, image: Image) -> Image:
        choices[name] = str(router.name_choices(np.asarray(sample_features(pick_sample(image)))))
        return image if choices[name] == NONE else in_place(ENHANCERS[choices[name]])(name, image)

    return apply


def noise_operator(seed: int, harder: Collection[str] = ()) -> Operator:
    """Eq. 9, with the harder setting for the images named in `harder`."""

    def apply(name: str, image: Image) -> Image:
        # A pixel's random number depends on its place in the sequence, not on what follows it.
        noisy = add_noise(noise_key(seed, name), _in_rows(image), harder=name in harder)
        return _from_rows(noisy, image)

    return apply


def network_operator(workdir: str) -> Operator:
    """The best checkpoint of a training run."""
    from cardie_jax.models.restoration.tiling import restore
    from cardie_jax.training.checkpoints import load_model

    model, turn = load_model(workdir), threading.Lock()

    def apply(_: str, image: Image) -> Image:
        with turn:  # A network fills the device by itself, and each photo in it costs memory.
            return restore(model, image)

    return apply


def _in_rows(image: np.ndarray) -> np.ndarray:
    """The pixels in rows of one length, padded to one of a few heights."""
    pixels = image.reshape(-1, *image.shape[2:])
    return pad_to(pixels, bucket(len(pixels), 16 * _ROW)).reshape(-1, _ROW, *image.shape[2:])


def _from_rows(rows: AnyArray, like: Image) -> Image:
    return np.asarray(rows).ravel()[: like.size].reshape(like.shape)
