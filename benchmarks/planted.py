"""Pairs on which resampling should help, and pairs on which it should not.

    python -m benchmarks.planted PHOTOS OUT

Every twelfth photo is put under a blue light, and the rest under a warm one, in OUT/inputs.
OUT/uniform has one tone curve for all. OUT/planted has another curve for the blue ones.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from cardie_jax.data.listing import list_images
from cardie_jax.data.reading import read_image
from cardie_jax.data.writing import write_image

RARE_EVERY = 12
WARM, BLUE = (1, 0.85, 0.7), (0.7, 0.85, 1)
COMMON_GAMMA, RARE_GAMMA = 0.6, 1.6
TARGET_NOISE = 0.02
"""What no network can predict, as in real targets. It limits PSNR to 34 dB."""


def plant(photos: Iterable[np.ndarray], out: Path) -> None:
    """Writes the three folders, from uint8 photos."""
    rng = np.random.default_rng(0)
    for number, photo in enumerate(photos):
        rare = number % RARE_EVERY == 0
        lit = photo.mean(axis=-1, keepdims=True) / 255 * (BLUE if rare else WARM)
        noise = rng.normal(0, TARGET_NOISE, lit.shape)
        versions = {
            "inputs": lit,
            "uniform": lit**COMMON_GAMMA + noise,
            "planted": lit ** (RARE_GAMMA if rare else COMMON_GAMMA) + noise,
        }
        for folder, values in versions.items():
            pixels = np.rint(255 * values.clip(0, 1)).astype(np.uint8)
            write_image(out / folder / f"{'blue' if rare else 'warm'}{number}.png", pixels)


if __name__ == "__main__":
    source, destination = map(Path, sys.argv[1:])
    plant((read_image(source / name) for name in list_images(source)[0]), destination)
