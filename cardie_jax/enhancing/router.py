"""A readable rule from an image's features to an enhancer."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cardie_jax.analysis.intervals import mean_interval
from cardie_jax.analysis.tree import Leaf, grow_tree, leaf_index
from cardie_jax.errors import UserError, require, require_choice
from cardie_jax.files.versioned import StoredFormat
from cardie_jax.harness.signatures import signature
from cardie_jax.imaging.color import ArrayT, Images, Mask, from_float, to_float
from cardie_jax.imaging.devices import map_batch
from cardie_jax.imaging.measures.features import features
from cardie_jax.imaging.operators.enhancers import ENHANCERS, NONE

_FORMAT = StoredFormat("router", version=1, maker="route")
_MIN_SHARE = 0.03
_MIN_GAIN = 0.002
"""A split must raise the mean reward by this much."""
_MARGIN = 0.01
"""An enhancer must raise a leaf's mean reward by this much, or its images are left alone."""
_COMPARISONS = 20
"""A leaf was chosen for its gain, so its interval is widened as for this many independent tries."""


@dataclasses.dataclass(frozen=True, eq=False)
class Router:
    """Gives the images in each of `leaves` the enhancer at the same place in `enhancers`.

    Calling it enhances images. That and `choose` work under `jit` if the enhancers do.

    Attributes:
        leaves: The rules' conditions.
        enhancers: The name of each rule's enhancer.
        others: By name, the enhancers that are not classical: each is a function, or the path or
            name from which `enhance` loads it.
    """

    leaves: list[Leaf]
    enhancers: list[str]
    others: Mapping[str, str | Callable] = dataclasses.field(default_factory=dict)

    @classmethod
    def unchanging(cls) -> Router:
        """The router with the one rule `none`."""
        return cls([Leaf({}, {})], [NONE])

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
        if self.others:
            return self._select(choices.reshape(*images.shape[:-3], 1, 1, 1), images, mask)
        flat = images.reshape(-1, *images.shape[-3:])
        if mask is not None:
            mask = jnp.broadcast_to(mask, images.shape[:-1]).reshape(flat.shape[:-1])
        return map_batch(enhance, choices, flat, mask).reshape(images.shape)

    def _select(self, choices: Array, images: Images, mask: Mask | None) -> Images:
        """Runs every option on all the images, since a user's function may not be traceable."""
        results = []
        for name in self.options:
            function = self.others.get(name, _branch(name))
            if isinstance(function, str):
                raise UserError(
                    f"This router uses {function}: apply it with enhance, or give Router.load a "
                    f"function for {name!r} in enhancers."
                )
            options = {"mask": mask} if "mask" in signature(function).parameters else {}
            levels = from_float(to_float(images), jnp.uint8) if name in self.others else images
            results.append(from_float(to_float(function(levels, **options)), images.dtype))
        result = jnp.select([choices == index for index in range(len(results))], results)
        return result if mask is None else jnp.where(mask[..., None], result, images)

    def to_json(self) -> dict[str, Any]:
        """The content of router.json. A function is stored as null under `operators`."""
        rules = [
            {"enhancer": enhancer, **dataclasses.asdict(leaf)}
            for leaf, enhancer in zip(self.leaves, self.enhancers, strict=True)
        ]
        others = {name: e if isinstance(e, str) else None for name, e in self.others.items()}
        return {**_FORMAT.header, "rules": rules} | ({"operators": others} if others else {})

    @classmethod
    def load(cls, path: str | Path, enhancers: Mapping[str, Callable] | None = None) -> Router:
        """Reads a router.json, or the one in a workdir, with any functions that it uses."""
        return _FORMAT.load(path, lambda saved, path: cls._from_json(saved, path, enhancers or {}))

    @classmethod
    def _from_json(cls, saved: dict[str, Any], path: Path, own: Mapping[str, Callable]) -> Router:
        require(saved["rules"], f"{path} has no rules: run route again.")
        others = {name: own.get(name, entry) for name, entry in saved.get("operators", {}).items()}
        for name, entry in others.items():
            require(
                isinstance(entry, str) or callable(entry),
                f"{path} uses your function {name!r}: give it to Router.load in enhancers.",
            )
        leaves = []
        for rule in saved["rules"]:
            require_choice(f"{path}: enhancer", rule["enhancer"], [NONE, *ENHANCERS, *others])
            bounds = ({k: float(v) for k, v in rule[side].items()} for side in ("lower", "upper"))
            leaves.append(Leaf(*bounds))
        return cls(leaves, [rule["enhancer"] for rule in saved["rules"]], others)


def _branch(name: str) -> Any:
    return lambda image, mask: image if name == NONE else ENHANCERS[name](image, mask=mask)


def fit_router(
    values: Float[np.ndarray, "n features"],
    rewards: dict[str, Float[np.ndarray, " n"]],
    most: int,
    weights: Float[np.ndarray, " n"] | None = None,
    scenes: Int[np.ndarray, " n"] | None = None,
) -> Router:
    """The tree of at most `most` leaves whose choices earn the most, grown greedily.

    Args:
        values: The features of the images, before any enhancer.
        rewards: By enhancer, how well each image went with it, from 0 to 1.
        most: The largest number of leaves.
        weights: How much each image counts.
        scenes: Equal for images whose rewards are not independent.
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
    scenes = np.arange(len(values)) if scenes is None else scenes

    def choice(rows: np.ndarray) -> str:
        gains = statistics[rows] - statistics[rows][:, [names.index(NONE)]]
        best = int(gains.sum(axis=0).argmax())
        gain = mean_interval(gains[:, best], scenes[rows], _COMPARISONS)
        return names[best] if gain.mean > 0 and gain.excludes_zero else NONE

    chosen = [choice(index == leaf) for leaf in range(len(leaves))]
    return Router.unchanging() if set(chosen) == {NONE} else Router(leaves, chosen)
