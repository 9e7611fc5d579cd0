"""The results of a resampling study: each arm against the baseline, on the same images and seeds.

Every function takes the study's scores: a row for each `arm`, `fold`, `seed` and held-out `image`,
with its `scene`, `part`, `cluster`, `minority`, `psnr` and `ssim`.
"""

import math

import pandas as pd

from cardie_jax.analysis.intervals import Estimate, mean_interval
from cardie_jax.analysis.splits import TEST, VALIDATION

BASELINE = "none"
RIVAL = "cardie"
"""The paper's strategy, with which every other arm is compared too."""
_RUN = ["arm", "fold", "seed"]
_LEAST_IMAGES = 2
"""The worst cluster has this many validation images, and as many test images."""


def run_table(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each run, with its mean scores."""
    subsets = {"minority_psnr": scores["minority"], "worst_psnr": _in_worst_cluster(scores)}
    scores = scores.assign(**{name: scores["psnr"].where(rows) for name, rows in subsets.items()})
    test, validation = (scores[scores["part"] == part] for part in (TEST, VALIDATION))
    runs = test.groupby(_RUN, sort=False).agg(
        images=("psnr", "size"),
        minority_images=("minority", "sum"),
        psnr=("psnr", "mean"),
        minority_psnr=("minority_psnr", "mean"),
        ssim=("ssim", "mean"),
        worst_psnr=("worst_psnr", "mean"),
    )
    tuning = validation.groupby(_RUN)[["psnr", "minority_psnr"]].mean().add_prefix("validation_")
    return runs.join(tuning).reset_index()


def change_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Each arm's mean `change` in PSNR, from `low` to `high`, for each `part` and `subset`.

    The subsets are `all`, `minority`, `worst` and `cluster NAME`; a subset without images has no
    row. If `cardie` is an arm, `over_cardie` and its ends give the change from that arm too.
    """
    paired = scores.assign(baseline=_psnr_of(BASELINE, scores), rival=_psnr_of(RIVAL, scores))
    paired["worst"] = _in_worst_cluster(scores)
    rows = []
    for part, images in paired.groupby("part"):
        for subset, chosen in _subsets(images).items():
            for arm, each in images[chosen].groupby("arm", sort=False):
                size, baseline = each["image"].nunique(), each["baseline"].mean()
                changes = (*_change_from("baseline", each), *_change_from("rival", each))
                rows.append((part, subset, arm, size, baseline, *changes))
    numbers = ["change", "low", "high", "over_cardie", "over_cardie_low", "over_cardie_high"]
    columns = ["part", "subset", "arm", "images", "baseline_psnr", *numbers]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(numbers, float))


def paired_change(changes: pd.DataFrame) -> Estimate:
    """The mean `change`, with a 95% interval that covers both the choice of scenes and training.

    A lucky run lifts all its images, and a scene counts in several runs. So there is a margin with
    the scenes as units and a margin for the luck of runs, and they add in squares.
    """
    by_scene = mean_interval(changes["change"], changes["scene"])
    if by_scene.high is None:
        return by_scene
    margin = math.hypot(by_scene.high - by_scene.mean, _run_margin(changes))
    return Estimate(by_scene.mean, by_scene.mean - margin, by_scene.mean + margin)


def _run_margin(changes: pd.DataFrame) -> float:
    """Student's margin from how runs differ within a fold, where they score the same images.

    With one seed only folds can be compared, which counts the luck of scenes a second time.
    """
    from scipy.special import stdtrit

    if (seeds := changes["seed"].nunique()) == 1:
        mean, _, high = mean_interval(changes["change"], changes["fold"])
        return 0.0 if high is None else high - mean
    shares = changes.groupby(["fold", "seed"])["change"].sum() / len(changes)
    variances = seeds * shares.groupby("fold").var()
    if not (total := variances.sum()):
        return 0.0
    sizes = changes.groupby("fold").size() ** 2.0  # Satterthwaite's freedom, for equal luck.
    freedom = (seeds - 1) * sizes.sum() ** 2 / (sizes**2).sum()
    return float(stdtrit(freedom, 0.975) * math.sqrt(total))


def favoured_arm(changes: pd.DataFrame) -> str:
    """By validation alone, the arm that gains most on the minority and loses nothing overall."""
    validation = changes[changes["part"] == VALIDATION]
    gains = validation.pivot_table("change", "arm", "subset", sort=False)
    return str(gains[gains["all"] >= 0].get("minority", gains["all"]).idxmax())


def _psnr_of(arm: str, scores: pd.DataFrame) -> pd.Series:
    """For each row, an arm's PSNR on the same image with the same fold and seed."""
    keys = ["fold", "seed", "image"]
    return scores[keys].join(scores[scores["arm"] == arm].set_index(keys)["psnr"], on=keys)["psnr"]


def _change_from(reference: str, paired: pd.DataFrame) -> Estimate:
    if paired[reference].isna().any():
        return Estimate(math.nan, None, None)
    return paired_change(paired.assign(change=paired["psnr"] - paired[reference]))


def _in_worst_cluster(scores: pd.DataFrame) -> pd.Series:
    """Marks each fold's cluster with the lowest validation PSNR, averaged over all arms.

    A choice by the test images or by the baseline alone would favour the cluster in which the
    baseline was unlucky, and every other arm would seem to gain there.
    """
    keys = ["fold", "cluster"]
    validation, test = (scores[scores["part"] == part].groupby(keys) for part in (VALIDATION, TEST))
    sizes = pd.concat([part["image"].nunique() for part in (validation, test)], axis=1)
    eligible = sizes.index[(sizes >= _LEAST_IMAGES).all(axis=1)]
    worst = validation["psnr"].mean().reindex(eligible).groupby("fold").idxmin()
    return pd.Series(pd.MultiIndex.from_frame(scores[keys]).isin(list(worst)), scores.index)


def _subsets(paired: pd.DataFrame) -> dict[str, pd.Series]:
    subsets = {"all": paired["psnr"].notna(), **paired[["minority", "worst"]]}
    names = paired["cluster"].value_counts().index
    return subsets | {f"cluster {name}": paired["cluster"] == name for name in names}
