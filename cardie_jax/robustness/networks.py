"""The built-in classifiers and detectors: as published, fine-tuned, or with adapted norms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.data.classes import COCO_CLASSES
from cardie_jax.errors import require
from cardie_jax.files.mirror import local_weights
from cardie_jax.files.paths import as_path
from cardie_jax.files.versioned import StoredFormat
from cardie_jax.models.inference import normalize
from cardie_jax.models.pretrained import load_model
from cardie_jax.models.zoo import ZOO, ModelInfo
from cardie_jax.training.checkpoints import weights_digest
from cardie_jax.training.classification import load_classifier

type Norms = dict[str, Float[Array, " channels"]]
"""The scales and offsets of a network's normalisation layers, by their dotted paths."""

NORMS_FILE = "norms.json"
_FORMAT = StoredFormat("norms", version=1, maker="tune")


class Network(NamedTuple):
    """A network in evaluation mode.

    Attributes:
        module: It takes images that `info.preprocessing` has normalised.
        info: Its entry in the zoo, with the size that it was last trained at.
        classes: The names of its outputs, or their number.
        origin: The `network` and `weights` that load it before any norms are adapted, and the
            `digest` of those weights.
    """

    module: Any
    info: ModelInfo
    classes: int | Sequence[str]
    origin: dict[str, str]

    def with_norms(self, norms: Mapping[str, Any]) -> Network:
        """A copy in which `norms` replace the network's own."""
        return self._replace(module=with_norms(self.module, norms))

    def norms_json(self) -> dict[str, Any]:
        """The content of norms.json."""
        norms = {path: np.asarray(v).tolist() for path, v in norms_of(self.module).items()}
        return {**_FORMAT.header, **self.origin, "norms": norms}


def load_network(entry: str, weights: str = "") -> Network:
    """A network of the zoo by its name, or the one in a workdir of `train_classifier` or `tune`."""
    if entry in ZOO:
        module, info = load_model(entry, local_weights(weights)), ZOO[entry]
        classes = COCO_CLASSES if info.task == "detection" else module.head.out_features
    elif (as_path(entry) / NORMS_FILE).is_file():
        return _FORMAT.load(as_path(entry), lambda saved, path: _adapted(saved, path, weights))
    else:
        module, identity = load_classifier(entry)
        info, classes = ZOO[identity["network"]], identity["classes"]
        seen = replace(info.preprocessing, fit="stretch", size=identity["crop"], short_side=None)
        info, entry = replace(info, preprocessing=seen), str(as_path(entry).resolve())
    weights = weights and str(as_path(weights).resolve())
    origin = {"network": entry, "weights": weights, "digest": weights_digest(module)}
    return Network(module, info, classes, origin)


def _adapted(saved: dict[str, Any], path: Path, weights: str) -> Network:
    entry, recorded = saved["network"], saved["weights"]
    require(
        entry in ZOO or (as_path(entry) / "checkpoints").is_dir(),
        f"{path} adapts {entry}, which is not there: put it back, or run tune again.",
    )
    base = load_network(entry, weights or (recorded if as_path(recorded).exists() else ""))
    require(
        base.origin["digest"] == saved["digest"],
        f"{path} adapts other weights of {entry}: set weights to the file that tune was given.",
    )
    return base.with_norms({k: np.float32(values) for k, values in saved["norms"].items()})


def network_function(entry: str, weights: str = "") -> tuple[Callable[[Array], Any], Network]:
    """`load_network`'s network as a pure function of (batch, h, w, 3) images in [0, 1].

    The function gives logits, or boxes (batch, n, 4) as corners in pixels and their scores
    (batch, n, classes) before suppression.
    """
    network = load_network(entry, weights)
    return lambda images: network.module(normalize(images, network.info.preprocessing)), network


def norms_of(module: nnx.Module) -> Norms:
    """The scales and offsets of the batch norms or, in a ViT, of the layer norms."""
    return {path: variable[...] for path, variable in _norm_variables(module).items()}


def with_norms(module: nnx.Module, norms: Mapping[str, Any]) -> nnx.Module:
    """A copy of `module` with other values for some of `norms_of(module)`. They may be traced."""
    copy = nnx.merge(*nnx.split(module), copy=True)
    variables = _norm_variables(copy)
    for path, values in norms.items():
        variables[path].set_value(jnp.reshape(values, variables[path].shape))
    return copy


def _norm_variables(module: nnx.Module) -> dict[str, Any]:
    return {
        ".".join(map(str, (*path, name))): getattr(layer, name)
        for path, layer in nnx.iter_modules(module)
        if isinstance(layer, nnx.BatchNorm | nnx.LayerNorm)
        for name in ("scale", "bias")
    }
