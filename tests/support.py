"""Helpers of many tests. Files are written with libraries other than the product's."""

import json
import re
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import ExifTags, Image

from cardie_jax.main import main

ROUTER_V1 = Path(__file__).with_name("enhancing") / "router_v1.json"
CHECKPOINTS_V2 = Path(__file__).with_name("training") / "checkpoints_v2"
BRIEF = {"network": "hdrnet_tiny", "crop": 16, "steps": 10, "evaluations": 2}
"""Settings for a training run that only has to happen."""


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() in (".tif", ".tiff"):
        tifffile.imwrite(path, pixels, photometric="rgb" if pixels.ndim == 3 else None, **options)
    elif pixels.dtype == np.uint16:
        assert cv2.imwrite(str(path), pixels[..., ::-1] if pixels.ndim == 3 else pixels)
    else:
        Image.fromarray(pixels).save(path, **options)
    return path


def flat(color, size=(24, 32), dtype=np.uint8):
    return np.full((*size, 3), color, dtype)


def ramp(number, size=(16, 24)):
    """A picture that no library's version can change."""
    return (np.arange(size[0] * size[1] * 3).reshape(*size, 3) * (number + 1) % 251).astype("u1")


def scene(rng, tint=(1, 1, 1), size=(64, 96)):
    """A smooth random picture, unlike any other."""
    coarse = rng.uniform(30, 255, (8, 12)).astype(np.float32)
    grey = cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_LINEAR)
    return (grey[..., None] * tint).astype(np.uint8)


def cardie(preset, workdir, *flags, **settings):
    """Runs a command line in this process, and returns its exit status."""
    overrides = [f"--config.{name}={value}" for name, value in settings.items()]
    return main([f"--config={preset}", f"--workdir={workdir}", *overrides, *flags])


def contents(folder):
    """The bytes of each file below `folder` that is not hidden, by its path."""
    files = {p.relative_to(folder).as_posix(): p for p in Path(folder).rglob("*") if p.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if "/." not in f"/{name}"}


def adobe_exif():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 65535, ExifTags.IFD.Interop: {1: "R03"}}
    return exif


def training_workdir(folder, parts, **config):
    (folder / "checkpoints").mkdir(parents=True)
    rows = "".join(f"{name},{part}\n" for name, part in parts.items())
    (folder / "images.csv").write_text(f"image,part\n{rows}")
    config = {name: str(value) for name, value in config.items()}
    record = {"version": 1, "task": "TrainConfig", "config": config}
    (folder / "cardie_run.json").write_text(json.dumps(record))
    return folder


def suggestions(message):
    """The settings that the last clause of a message gives a value, in order."""
    advice = message.rpartition(": ")[2]
    return re.findall(r"(?<![\w.-])([a-z_]+)=([^\s,]*[^\s,.])", advice)
