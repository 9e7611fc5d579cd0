"""A readable rule from an image's features to an enhancer."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cardie_jax.analysis.tree import Leaf, grow_tree, leaf_index
from cardie_jax.errors import require, require_choice
from cardie_jax.files.formats import StoredFormat
from cardie_jax.imaging.color import ArrayT, Images, Mask
from cardie_jax.imaging.devices import map_batch
from cardie_jax.imaging.measures.features import features
from cardie_jax.imaging.operators.enhancers import ENHANCERS, NONE

_FORMAT = StoredFormat("router", version=1, maker="route")
_MIN_SHARE = 0.03
_MIN_GAIN = 0.002
"""A split must raise the mean reward by this much."""
_MARGIN = 0.01
"""An enhancer must raise a leaf's mean reward by this much, or its images are left alone."""


@dataclasses.dataclass(frozen=True, eq=False)
class Router:
    """Gives the images in each of `leaves` the enhancer at the same place in `enhancers`.

    Calling it enhances images. That and `choose` are pure, and work under `jit`.
    """

    leaves: list[Leaf]
    enhancers: list[str]

    @property
    def options(self) -> list[str]:
        """The distinct enhancers, which `choose` indexes."""
        return list(dict.fromkeys(self.enhancers))

    def choose(self, images: Images, *, mask: Mask | None = None) -> Int[Array, "*batch"]:
        """Each image's enhancer, as an index into `options`."""
        options = jnp.array([self.options.index(name) for name in self.enhancers])
        return options[self.rule_index(features(images, mask=mask))]

    def rule_index(self, values: ArrayT) -> ArrayT:
        """The leaf of each row of features."""
        return leaf_index(self.leaves, values)

    def name_choices(self, values: Float[np.ndarray, "*batch features"]) -> np.ndarray:
        """The name of the enhancer for each row of features."""
        return np.array(self.enhancers)[self.rule_index(values)]

    def __call__(self, images: Images, *, mask: Mask | None = None) -> Images:
        def enhance(choice: Array, image: Array, mask: Array | None) -> Array:
            return jax.lax.switch(choice, [_branch(name) for name in self.options], image, mask)

        choices = self.choose(images, mask=mask).ravel()
        flat = images.reshape(-1, *images.shape[-3:])
        if mask is not None:
            mask = jnp.broadcast_to(mask, images.shape[:-1]).reshape(flat.shape[:-1])
        return map_batch(enhance, choices, flat, mask).reshape(images.shape)

    def to_json(self) -> dict[str, Any]:
        """The content of router.json."""
        rules = [
            {"enhancer": enhancer, **dataclasses.asdict(leaf)}
            for leaf, enhancer in zip(self.leaves, self.enhancers, strict=True)
        ]
        return {**_FORMAT.header, "rules": rules}

    @classmethod
    def load(cls, path: str | Path) -> "Router":
        """Reads a router.json, or the one in the workdir of `route`."""
        return _FORMAT.load(path, cls._from_json)

    @classmethod
    def _from_json(cls, saved: dict[str, Any], path: Path) -> "Router":
        require(saved["rules"], f"{path} has no rules: run route again.")
        leaves = []
        for rule in saved["rules"]:
            require_choice(f"{path}: enhancer", rule["enhancer"], [NONE, *ENHANCERS])
            bounds = ({k: float(v) for k, v in rule[side].items()} for side in ("lower", "upper"))
            leaves.append(Leaf(*bounds))
        return cls(leaves, [rule["enhancer"] for rule in saved["rules"]])


def _branch(name: str) -> Any:
    return lambda image, mask: image if name == NONE else ENHANCERS[name](image, mask=mask)


def fit_router(
    values: Float[np.ndarray, "n features"],
    rewards: dict[str, Float[np.ndarray, " n"]],
    most: int,
    weights: Float[np.ndarray, " n"] | None = None,
) -> Router:
    """The tree of at most `most` leaves whose choices earn the most, grown greedily.

    Args:
        values: The features of the images, before any enhancer.
        rewards: By enhancer, how well each image went with it, from 0 to 1.
        most: The largest number of leaves.
        weights: How much each image counts.
    """
    names = list(rewards)
    statistics = np.stack([rewards[name] - _MARGIN * (name != NONE) for name in names], axis=1)
    if weights is not None:
        statistics *= (weights / weights.mean())[:, None]
    leaves = grow_tree(
        values,
        statistics,
        lambda total: total.max(axis=-1),
        leaves=most,
        min_size=max(5, round(_MIN_SHARE * len(values))),
        min_gain=_MIN_GAIN * len(values),
    )
    index = leaf_index(leaves, values)
    best = [statistics[index == leaf].sum(axis=0).argmax() for leaf in range(len(leaves))]
    return Router(leaves, [names[choice] for choice in best])
