"""How well bad pairs are found, and how often good ones are suspected.

    python -m benchmarks.flaws INPUTS TARGETS

Each round plants one pair of every kind in the set, which is cut to at most 100 pairs.
"""

import sys
from collections import Counter
from collections.abc import Callable

import cv2
import numpy as np

from benchmarks.mates import jpeg
from cardie_jax.auditing.problems import first_problems, problem_flags
from cardie_jax.auditing.profile import ProfileSettings
from cardie_jax.auditing.scan import sample_of
from cardie_jax.auditing.shards import scan_with_profile
from cardie_jax.data.source import PairSettings, Source

ROUNDS = 20

FLAWS: dict[str, Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "blank": lambda before, after: (before, np.full_like(after, 3)),
    "identical": lambda before, after: (before, jpeg(before, 95)),
    "mirrored": lambda before, after: (before, after[:, ::-1]),
    "misaligned": lambda before, after: (before[:, 3:], after[:, :-3]),
    "swapped": lambda before, after: (after, before),
    "blurry_target": lambda before, after: (before, jpeg(cv2.GaussianBlur(after, None, 2), 95)),
}


def problems(samples: list) -> np.ndarray:
    """The column `problem` of a set."""
    measured, profile = scan_with_profile(
        ((str(k), s) for k, s in enumerate(samples)), ProfileSettings()
    )
    return first_problems(problem_flags(measured, profile.label_measured(measured))).to_numpy()


if __name__ == "__main__":
    source = Source(PairSettings(inputs=sys.argv[1], targets=sys.argv[2]))
    names = source.names[:: len(source.names) // 101 + 1]
    pairs = [[photo.pixels for photo in source.read_pair(name)] for name in names]
    sound, rng = [sample_of(*pair) for pair in pairs], np.random.default_rng(0)
    outcomes, alarms = {kind: Counter() for kind in FLAWS}, Counter()
    for _ in range(ROUNDS):
        samples, rows = list(sound), rng.choice(len(pairs), len(FLAWS), replace=False)
        for row, plant in zip(rows, FLAWS.values(), strict=True):
            samples[row] = sample_of(*plant(*pairs[row]))
        found = problems(samples)
        for row, kind in zip(rows, FLAWS, strict=True):
            outcomes[kind][found[row] or "missed"] += 1
        alarms.update(filter(None, np.delete(found, rows)))
    for kind, outcome in outcomes.items():
        print(f"{kind}: {dict(outcome)}")
    print(f"False alarms: {dict(alarms)} in {ROUNDS * (len(pairs) - len(FLAWS))}")
