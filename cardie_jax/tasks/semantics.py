"""Groups photos by what they show, as a pretrained network sees it."""

import warnings
from collections.abc import Iterable

import jax
import numpy as np
from jaxtyping import Int, Shaped
from PIL import Image

from cardie_jax.analysis.clustering import cluster
from cardie_jax.analysis.search import Search
from cardie_jax.data.srgb import as_dtype
from cardie_jax.models.zoo import ZOO

NETWORKS = [name for name, info in ZOO.items() if info.family in ("resnet", "places365")]
_LEADING_ATTRIBUTES = 4


def describe_content(
    photos: Iterable[Shaped[np.ndarray, "h w 3"]], network: str, weights: str | None
) -> Shaped[np.ndarray, "n d"]:
    """A ResNet's embeddings or, from places365, flags for the four attributes that CARDIE uses."""
    from cardie_jax.models.inference import normalize
    from cardie_jax.models.pretrained import load_model
    from cardie_jax.models.resnet import SCENE_ATTRIBUTES

    model, preprocessing = load_model(network, weights), ZOO[network].preprocessing
    embed = jax.jit(lambda model, photo: model.features(normalize(photo[None], preprocessing))[0])
    vectors = np.stack([np.asarray(embed(model, _stretch(p, preprocessing.size))) for p in photos])
    if network != "places365":
        return vectors
    leading = np.argsort(-model.attributes(vectors), axis=1)[:, :_LEADING_ATTRIBUTES]
    return np.stack([(leading == i).any(axis=1) for i in SCENE_ATTRIBUTES.values()], axis=1)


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


def _stretch(photo: Shaped[np.ndarray, "h w 3"], side: int) -> Shaped[np.ndarray, "side side 3"]:
    image = Image.fromarray(as_dtype(photo, np.uint8))
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))
