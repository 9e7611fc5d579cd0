"""How often the audit calls clusters `different` on real photos when they are not.

python -m benchmarks.nulls PHOTOS
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.mates import burst
from cardie_jax.auditing.curve_gain import CurveGain
from cardie_jax.auditing.profile import ProfileSettings
from cardie_jax.auditing.relevance import Grouping, assess_relevance
from cardie_jax.auditing.scan import sample_of
from cardie_jax.auditing.scenes import scenes_of
from cardie_jax.auditing.shards import scan_with_profile
from cardie_jax.files.reading import read_image
from cardie_jax.imaging.color import LUMA

Pairs = Iterator[tuple[np.ndarray, np.ndarray]]


def edited_bursts(photos: list[np.ndarray], rng: np.random.Generator) -> Pairs:
    """Bursts of 24 photos, each with a gamma of its own that owes nothing to its cluster."""
    for photo in photos[:24]:
        curve = (255 * np.linspace(0, 1, 256) ** rng.uniform(0.6, 1.4)).astype(np.uint8)
        yield from ((frame, curve[frame]) for frame in burst(photo, rng))


def mapped(mapping: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Callable[..., Pairs]:
    """One mapping of colour and luminance, on 80 photos."""

    def pairs(photos: list[np.ndarray], _: np.random.Generator) -> Pairs:
        for photo in photos[:80]:
            light = photo @ np.array(LUMA, np.float32)[:, None]
            yield photo, np.rint(mapping(photo, light)).clip(0, 255).astype(np.uint8)

    return pairs


NULLS = {
    "bursts": (30, edited_bursts),
    "saturation": (10, mapped(lambda rgb, light: light + 1.5 * (rgb - light))),
    "luminance curve": (10, mapped(lambda rgb, light: rgb * ((light + 1) / 256) ** -0.4)),
}


def verdict(pairs: Pairs) -> str:
    """The audit's verdict on its own clusters."""
    samples = ((str(number), sample_of(*pair)) for number, pair in enumerate(pairs))
    measured, profile = scan_with_profile(samples, ProfileSettings())
    clusters = Grouping("CARDIE", pd.Series(profile.label_measured(measured)))
    curves = CurveGain(measured.pairs.pixels, scenes_of(measured))
    return assess_relevance(clusters, pd.DataFrame(), curves).verdict


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).rglob("*.jpg"))[:300]
    originals, rng = [read_image(file)[::2, ::2].copy() for file in files], np.random.default_rng(0)
    for name, (sets, make) in NULLS.items():
        draws = ([originals[k] for k in rng.permutation(len(files))] for _ in range(sets))
        print(name, dict(Counter(verdict(make(photos, rng)) for photos in draws)))
