"""Pairs on which resampling should help, and pairs on which it should not.

    python -m benchmarks.planted PHOTOS OUT

OUT gets three sets, each with `inputs` and `targets`:

    nothing   The photos as they are, and one tone curve for all.
    light     Every twelfth photo under a blue light and the rest under a warm one; still one curve.
    curve     Those lights, and another curve for the blue ones.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cardie_jax.files.encoding import write_image
from cardie_jax.files.listing import list_images
from cardie_jax.files.reading import read_image

RARE_EVERY = 12
WARM, BLUE = (1, 0.85, 0.7), (0.7, 0.85, 1)
COMMON_GAMMA, RARE_GAMMA = 0.6, 1.6
TARGET_NOISE = 0.02
"""What no network can predict, as in real targets. Shrinking the pairs averages some of it away."""


def plant(photos: Iterable[np.ndarray], out: Path) -> None:
    """Writes the three sets, from uint8 photos."""
    rng = np.random.default_rng(0)
    for number, photo in enumerate(photos):
        rare = number % RARE_EVERY == 0
        lit = photo.mean(axis=-1, keepdims=True) / 255 * (BLUE if rare else WARM)
        noise = rng.normal(0, TARGET_NOISE, lit.shape)
        cases = {
            "nothing": (photo / 255, COMMON_GAMMA),
            "light": (lit, COMMON_GAMMA),
            "curve": (lit, RARE_GAMMA if rare else COMMON_GAMMA),
        }
        name = f"{'rare' if rare else 'common'}{number}.png"
        for case, (before, gamma) in cases.items():
            for side, values in ("inputs", before), ("targets", before**gamma + noise):
                pixels = np.rint(255 * values.clip(0, 1)).astype(np.uint8)
                write_image(out / case / side / name, pixels)


if __name__ == "__main__":
    source, destination = map(Path, sys.argv[1:])
    plant((read_image(source / name) for name in list_images(source)[0]), destination)
