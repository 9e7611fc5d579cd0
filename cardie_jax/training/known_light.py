"""The range of light that a network was trained on, outside which its results need a look.

A photo's light is four numbers: its level, two colour casts and its contrast. It is unlike the
training's if no training photo is nearly as close to it as training photos are to other scenes.
"""

import dataclasses
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy.spatial import KDTree

from cardie_jax.files.paths import as_path
from cardie_jax.files.versioned import StoredFormat
from cardie_jax.imaging.color import white
from cardie_jax.imaging.sampling import GRID, pick_sample
from cardie_jax.models.restoration.curves import FLOOR

FORMAT = StoredFormat("light", 1, "a training run")

_LEAST_SPREAD = 0.05
"""In natural logarithms: light that differs by less than 5% is the same light."""
_NEIGHBOURS = 64


@dataclasses.dataclass(frozen=True)
class KnownLight:
    """The light of the training inputs, and the distance from it at which light is unlike it."""

    points: Float[np.ndarray, "n 4"]
    limit: float

    @classmethod
    def fit(cls, points: Float[np.ndarray, "n 4"], scenes: Int[np.ndarray, " n"]) -> Self:
        """The limit is Tukey's outer fence on each photo's distance to the nearest other scene."""
        scaled = points / _spread(points)
        count = min(_NEIGHBOURS, len(points))
        distances, nearest = KDTree(scaled).query(scaled, list(range(1, count + 1)))
        gaps = np.where(scenes[nearest] != scenes[:, None], distances, distances[:, -1:]).min(1)
        low, high = np.percentile(gaps, [25, 75])
        return cls(points, max(float(high + 3 * (high - low)), 1.0))

    @classmethod
    def load(cls, workdir: str | Path) -> Self | None:
        """The `light.json` of a training run; None for a folder or an operator without one."""
        if not (path := as_path(workdir) / "light.json").is_file():
            return None
        return FORMAT.load(
            path,
            lambda saved, _: cls(
                np.asarray_chkfinite(saved["points"], float).reshape(-1, 4), float(saved["limit"])
            ),
        )

    def to_json(self) -> dict[str, Any]:
        """The content of light.json."""
        return FORMAT.header | {"limit": self.limit, "points": self.points.round(3).tolist()}

    def novelty(self, points: Float[np.ndarray, "*batch 4"]) -> Float[np.ndarray, "*batch"]:
        """The distance to the nearest training photo; above 1, the light is unlike them all."""
        return self._tree.query(points / _spread(self.points))[0] / self.limit

    def is_unlike(
        self, photo: Shaped[np.ndarray, "h w 3"], mask: Shaped[np.ndarray, "h w"] | None = None
    ) -> bool:
        """Whether the light of a photo, within its `mask`, is unlike anything in training."""
        return bool(self.novelty(light_of(pick_sample(photo, mask)[:GRID, :GRID])) > 1)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points / _spread(self.points))


def light_of(pixels: Shaped[np.ndarray, "h w 3"]) -> Float[np.ndarray, " 4"]:
    """The level, the red and blue casts against green, and the contrast, all as logarithms."""
    channels = pixels.reshape(-1, 3).T.astype(np.float32, order="C").clip(0) / white(pixels.dtype)
    red, green, blue = means = np.log(channels.mean(1) + FLOOR)
    contrast = np.log(channels.mean(0) + FLOOR).std()
    return np.array([means.mean(), red - green, blue - green, contrast], float)


def _spread(points: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, " 4"]:
    return np.maximum(points.std(0), _LEAST_SPREAD)
