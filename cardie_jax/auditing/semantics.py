"""Groups photos by their content, as a pretrained network describes it."""

import warnings
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int, Shaped

from cardie_jax.analysis.clustering import cluster
from cardie_jax.analysis.search import Search
from cardie_jax.auditing.groupings import attribute_flags
from cardie_jax.data.framing import stretch
from cardie_jax.files.mirror import local_weights
from cardie_jax.imaging.devices import full_precision
from cardie_jax.models.zoo import ZOO

PLACES = "places365"
NETWORKS = [name for name, info in ZOO.items() if info.family in ("resnet", PLACES)]
_LISTED_ATTRIBUTES = 9

type Photos = Iterable[Shaped[np.ndarray, "h w 3"]]


def describe_content(photos: Photos, network: str, weights: str) -> Shaped[np.ndarray, "n d"]:
    """A ResNet's embeddings or, from places365, flags for the four attributes that CARDIE uses."""
    if network == PLACES:
        return attribute_flags(scene_attributes(photos, weights)).to_numpy()
    return _embed(photos, network, weights)[1]


@full_precision
def scene_attributes(photos: Photos, weights: str) -> pd.Series:
    """Each photo's strongest Places365 attributes, listed as CARDIE's authors list them.

    The attributes that CARDIE does not use appear as their numbers.
    """
    from cardie_jax.models.recognition.resnet import SCENE_ATTRIBUTES

    model, vectors = _embed(photos, PLACES, weights)
    names = {index: name for name, index in SCENE_ATTRIBUTES.items()}
    strongest = np.argsort(-np.asarray(model.attributes(vectors)))[:, :_LISTED_ATTRIBUTES]
    return pd.Series(["#".join(names.get(i, str(i)) for i in row) for row in strongest])


@full_precision
def _embed(photos: Photos, network: str, weights: str) -> tuple[Any, np.ndarray]:
    from cardie_jax.models.inference import normalize
    from cardie_jax.models.pretrained import load_model

    model, preprocessing = load_model(network, local_weights(weights)), ZOO[network].preprocessing
    embed = jax.jit(lambda model, photo: model.features(normalize(photo[None], preprocessing))[0])
    squares = (stretch(photo, preprocessing.size) for photo in photos)
    return model, np.stack([np.asarray(embed(model, square)) for square in squares])


def group_content(
    content: Shaped[np.ndarray, "n d"], count: int, search: Search
) -> Int[np.ndarray, " n"]:
    """Flags go through CARDIE's search, and embeddings through k-means with `count` centres."""
    from scipy.cluster.vq import kmeans2

    if content.dtype == bool:
        return cluster(content, search).labels
    directions = content / np.maximum(np.linalg.norm(content, axis=1, keepdims=True), 1e-12)
    with warnings.catch_warnings(action="ignore"):  # A centre that ends up empty does no harm.
        return kmeans2(directions, count, iter=30, minit="++", seed=0)[1]
