"""Readable, unique cluster names, as in CARDIE's Table 2."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Int, Shaped

from cardie_jax.imaging.hue import COLORS

OTHER = "other"
"""The group of the images in no cluster."""

LUMINOSITIES = ("dark", "average", "bright")
_SHORT = {"dark": "Da", "average": "Av", "bright": "Br"} | {c: c[0].upper() for c in COLORS}


def typical_descriptors(
    flags: pd.DataFrame, groups: np.ndarray, most: bool = False
) -> dict[object, list[str]]:
    """The columns that every row of each group has or, with `most`, over half of its rows."""
    shares = flags.groupby(groups).mean()
    typical = shares > 0.5 if most else shares == 1
    return {group: [name for name in flags if typical.at[group, name]] for group in shares.index}


def name_clusters(
    table: pd.DataFrame, labels: Int[np.ndarray, " n"], most: bool = False
) -> Shaped[np.ndarray, " n"]:
    """Each row's cluster, named after its `typical_descriptors`: `DaRB` is dark, red and blue.

    Clusters of a real-valued table are numbered from the largest.
    """
    numbers = range(labels.max() + 1)
    if (table.dtypes == "bool").all():
        typical = typical_descriptors(table, labels, most)
        names = unique(_join(typical[label]) for label in numbers)
    else:
        names = [f"cluster{label + 1}" for label in numbers]
    return np.array([*names, OTHER], object)[labels]


def unique(names: Iterable[str]) -> list[str]:
    """Numbers the second and later uses of a name: `DaB#2`."""
    taken, numbered = Counter([OTHER]), []
    for name in names:
        taken[name] += 1
        numbered.append(name if taken[name] == 1 else f"{name}#{taken[name]}")
    return numbered


def _join(descriptors: list[str]) -> str:
    if not descriptors:
        return "mixed"
    if _SHORT.keys() >= set(descriptors):
        return "".join(short for word, short in _SHORT.items() if word in descriptors)
    words = [re.sub(r"^\W+|#|.*=(?=[^\W\d])", "", word) or "flag" for word in descriptors]
    return "+".join(words[:6])
