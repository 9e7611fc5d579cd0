"""Sweeps made from given records, without a model."""

import numpy as np
import pandas as pd

from cardie_jax.robustness.results import Sweep


def sweep_of(records, scenes, truths=None, clusters="all"):
    scenes = np.arange(scenes) if isinstance(scenes, int) else scenes
    names = list(map(str, range(len(scenes))))
    images = pd.DataFrame({"image": names, "scene": scenes, "cluster": clusters})
    return Sweep(images, truths or [0] * len(scenes), records)
