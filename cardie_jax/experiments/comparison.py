"""What a resampling study found: each arm against the baseline, on the same images and seeds.

Every function takes the study's scores: a row for each `arm`, `fold`, `seed` and held-out `image`,
with its `scene`, `part`, `cluster`, `minority`, `psnr` and `ssim`.
"""

import math

import pandas as pd

from cardie_jax.analysis.intervals import Estimate, mean_interval
from cardie_jax.analysis.splits import TEST, VALIDATION

BASELINE = "none"
_RUN = ["arm", "fold", "seed"]


def run_table(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each run, with its mean scores."""
    scores = scores.assign(minority_psnr=scores["psnr"].where(scores["minority"]))
    test, validation = (scores[scores["part"] == part] for part in (TEST, VALIDATION))
    runs = test.groupby(_RUN, sort=False).agg(
        images=("psnr", "size"),
        minority_images=("minority", "sum"),
        psnr=("psnr", "mean"),
        minority_psnr=("minority_psnr", "mean"),
        ssim=("ssim", "mean"),
    )
    runs["worst_psnr"] = test.groupby([*_RUN, "cluster"])["psnr"].mean().groupby(_RUN).min()
    tuning = validation.groupby(_RUN)[["psnr", "minority_psnr"]].mean().add_prefix("validation_")
    return runs.join(tuning).reset_index()


def change_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Each arm's mean `change` in PSNR, from `low` to `high`, for each `part` and `subset`.

    The subsets are `all`, `minority`, `worst` (in each fold, the baseline's worst cluster), and
    `cluster NAME`. One with no images has no row.
    """
    rows = []
    for part, paired in _paired(scores).groupby("part"):
        for subset, chosen in _subsets(paired).items():
            for arm, changes in paired[chosen].groupby("arm", sort=False):
                size, baseline = changes["image"].nunique(), changes["baseline"].mean()
                rows.append((part, subset, arm, size, baseline, *paired_change(changes)))
    columns = ["part", "subset", "arm", "images", "baseline_psnr", "change", "low", "high"]
    return pd.DataFrame(rows, columns=columns).astype({"low": float, "high": float})


def paired_change(changes: pd.DataFrame) -> Estimate:
    """The mean `change`, with a 95% interval that covers both the choice of scenes and training.

    A lucky run lifts all its images, and a scene counts in several runs. So there is a margin with
    the scenes as units and one with the runs, and they add in squares. That errs on the wide side.
    """
    runs = changes.groupby(["fold", "seed"]).ngroup()
    by_scene, by_run = (mean_interval(changes["change"], unit) for unit in (changes["scene"], runs))
    mean = by_scene.mean
    if by_scene.high is None:
        return by_scene
    margin = math.hypot(by_scene.high - mean, 0 if by_run.high is None else by_run.high - mean)
    return Estimate(mean, mean - margin, mean + margin)


def favoured_arm(changes: pd.DataFrame) -> str:
    """By validation alone, the arm that gains most on the minority and loses nothing overall."""
    validation = changes[changes["part"] == VALIDATION]
    gains = validation.pivot_table("change", "arm", "subset", sort=False)
    return str(gains[gains["all"] >= 0].get("minority", gains["all"]).idxmax())


def _paired(scores: pd.DataFrame) -> pd.DataFrame:
    keys = ["fold", "seed", "image"]
    baseline = scores[scores["arm"] == BASELINE].set_index(keys)["psnr"].rename("baseline")
    paired = scores.join(baseline, on=keys)
    return paired.assign(change=paired["psnr"] - paired["baseline"])


def _subsets(paired: pd.DataFrame) -> dict[str, pd.Series]:
    level = paired.groupby(["fold", "cluster"])["baseline"].transform("mean")
    subsets = {
        "all": paired["psnr"].notna(),
        "minority": paired["minority"],
        "worst": level == level.groupby(paired["fold"]).transform("min"),
    }
    names = paired["cluster"].value_counts().index
    return subsets | {f"cluster {name}": paired["cluster"] == name for name in names}
