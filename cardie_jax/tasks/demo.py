"""The demo: an audit of pairs made from the photos that scikit-image ships."""

import dataclasses
import importlib.resources
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from cardie_jax.errors import require
from cardie_jax.files.encoding import write_image
from cardie_jax.files.reading import read_image
from cardie_jax.harness.workdir import Workdir
from cardie_jax.tasks.audit import AuditConfig

_PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")
_HEIGHT, _WIDTH = 132, 200
"""The size of the tiles. They do not overlap, so that each is a scene of its own."""
# How often each light occurs, and its gain on red, green and blue.
_LIGHTS = {
    "day": (0.45, (1.0, 1.0, 1.0)),
    "dusk": (0.3, (0.42, 0.3, 0.2)),
    "glare": (0.17, (1.7, 1.7, 1.6)),
    "night": (0.08, (0.08, 0.16, 0.42)),
}
_PREFACE = (
    "This is a demo. Its targets are tiles of five photos that scikit-image ships, and its inputs "
    "are the same tiles under simulated light."
)


@dataclasses.dataclass(init=False)
class DemoConfig(AuditConfig):
    """The settings of `demo`."""

    writes = (*AuditConfig.writes, "demo")

    shares_work = False

    pairs: int = 240
    """How many pairs to make."""

    def run(self, workdir: Workdir) -> list[str]:
        require(
            not (self.files.inputs or self.files.targets),
            "The demo makes its own images: use --config=audit.",
        )
        require(0 < self.pairs <= 10_000, "pairs must be from 1 to 10,000.")
        inputs, targets = workdir / "demo/inputs", workdir / "demo/targets"
        for name, before, after in demo_pairs(self.pairs):
            write_image(inputs / name, before)
            write_image(targets / name, after)
        config = self.replace(inputs=str(inputs), targets=str(targets))
        return config.compute(None).write(workdir, _PREFACE)


def demo_pairs(count: int) -> Iterator[tuple[str, UInt8[np.ndarray, "h w 3"], np.ndarray]]:
    """The name, input and target of each pair; the same on every call."""
    folder = Path(str(importlib.resources.files("skimage"))) / "data"
    photos = [read_image(folder / name) for name in _PHOTOS]
    tiles = [
        photo[top : top + _HEIGHT, left : left + _WIDTH]
        for photo in photos
        for top in range(0, photo.shape[0] - _HEIGHT + 1, _HEIGHT)
        for left in range(0, photo.shape[1] - _WIDTH + 1, _WIDTH)
    ]
    rng = np.random.default_rng(0)
    for number in range(count):
        target = tiles[number % len(tiles)][:, :: rng.choice([1, -1])]
        light = rng.choice(list(_LIGHTS), p=[share for share, _ in _LIGHTS.values()])
        gain = np.multiply(_LIGHTS[light][1], rng.uniform(0.85, 1.15), dtype=np.float32)
        yield f"{number:04}_{light}.jpg", np.clip(target * gain, 0, 255).astype(np.uint8), target
