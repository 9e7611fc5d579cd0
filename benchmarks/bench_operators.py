"""Operators and metrics: as functions, and through `enhance` and `evaluate`."""

import tempfile
from collections.abc import Iterator
from functools import partial

import cv2
import jax
import numpy as np

import cardie_jax as cardie
from benchmarks import plain_audit, plain_folders
from benchmarks.harness import Row, time_call, time_command, time_process
from benchmarks.photos import folder, make_pair

_PLAIN = ("-m", "benchmarks.plain_folders")


def _noise(image: np.ndarray) -> np.ndarray:
    normal = np.random.default_rng(0).standard_normal(image.shape, np.float32)
    noisy = image + np.sqrt(np.float32(0.4) * image + np.float32(0.15)) * normal
    return cv2.convertScaleAbs(np.maximum(noisy, 0))


def functions() -> Iterator[Row]:
    """The array functions, called as they are, on a batch."""
    images, targets = np.stack([make_pair(number) for number in range(32)], axis=1)
    keys = jax.random.split(jax.random.key(0), len(images))
    pairs = (images, targets)
    cases = [
        ("reinhard_devlin", cardie.reinhard_devlin, "OpenCV", plain_folders.tone_map, [images]),
        ("add_noise", partial(cardie.add_noise, keys), "NumPy", _noise, [images]),
        (
            "local_variance",
            cardie.local_variance,
            "OpenCV, NumPy",
            plain_audit.local_variance,
            [images],
        ),
        ("psnr", cardie.psnr, "OpenCV", cv2.PSNR, pairs),
        ("ssim", cardie.ssim, "scikit-image", plain_folders.score, pairs),
    ]
    for name, ours, peer, theirs, args in cases:
        looped = partial(lambda function, args: list(map(function, *args)), theirs, args)
        yield Row(
            f"`{name}` of 32 images, 481×321",
            peer,
            time_call(partial(ours, *args)),
            time_call(looped, 2),
        )


def commands() -> Iterator[Row]:
    """The commands on few, mixed and large files."""
    folders = {
        "100 photos": folder(100, paired=True),
        "500 photos of mixed sizes": folder(500, None, paired=True),
        "8 JPEGs of 12 MP": folder(8, (3000, 4000), paired=True),
    }
    for work, root in folders.items():
        inputs, targets = root / "inputs", root / "targets"
        with tempfile.TemporaryDirectory() as out:
            theirs = time_process(*_PLAIN, "enhance", inputs, out)
        ours = time_command("enhance", inputs=inputs, operator="reinhard_devlin")
        yield Row(f"`enhance` of {work}", "OpenCV", ours, theirs)
        ours = time_command("evaluate", inputs=inputs, targets=targets, outputs=inputs)
        yield Row(
            f"`evaluate` of {work}",
            "scikit-image",
            ours,
            time_process(*_PLAIN, "evaluate", inputs, targets),
        )


BENCHMARKS = [functions, commands]
