import numpy as np
import pandas as pd
import pytest
import scipy.stats

from cardie_jax.experiments.comparison import (
    _in_worst_cluster,
    change_table,
    favoured_arm,
    paired_change,
    run_table,
)


def study(**gains):
    """Each arm's gain on (common test, rare test, common validation, rare validation) images."""
    kinds = [(part, rare) for part in ("test", "validation") for rare in (False, True)]
    rows = [
        (arm, 0, seed, f"{part}{rare}{i}", i, part, "AB"[rare], rare, 30 - 10 * rare + gain, 0.9)
        for arm, changes in {"none": (0, 0, 0, 0), **gains}.items()
        for (part, rare), gain in zip(kinds, changes, strict=True)
        for seed in range(2)
        for i in range(2 if rare else 6)
    ]
    columns = "arm fold seed image scene part cluster minority psnr ssim"
    return pd.DataFrame(rows, columns=columns.split())


def test_runs_and_changes_are_means_over_the_right_images():
    scores = study(cardie=(0, 4, 1, 1))
    run = run_table(scores).iloc[-1]
    assert run[["arm", "seed", "images", "minority_images"]].tolist() == ["cardie", 1, 8, 2]
    names = ["psnr", "minority_psnr", "worst_psnr", "validation_psnr", "validation_minority_psnr"]
    assert run[names].tolist() == [28.5, 24, 24, 28.5, 21]
    changes = change_table(scores).query("part == 'test' and arm == 'cardie'").set_index("subset")
    expected = {"all": 1, "minority": 4, "worst": 4, "cluster A": 0, "cluster B": 4}
    assert changes["change"].to_dict() == expected
    assert changes["images"].tolist() == [8, 2, 2, 6, 2]


def test_every_arm_is_also_compared_with_cardie():
    changes = change_table(study(cardie=(0, 1, 0, 0), relight=(0, 3, 0, 0)))
    rare = changes.query("part == 'test' and subset == 'minority'")
    assert rare["over_cardie"].tolist() == rare["over_cardie_low"].tolist() == [-1, 0, 2]
    assert change_table(study(relight=(0, 3, 0, 0)))["over_cardie"].isna().all()


def test_the_worst_cluster_is_chosen_on_validation_and_is_never_a_single_image():
    scores = study(cardie=(1, 4, 0, 0))
    scores.loc[(scores["part"] == "validation") & scores["minority"], "psnr"] += 20
    scores.loc[scores["image"].isin(["validationFalse0", "testFalse0"]), ["cluster", "psnr"]] = (
        "C",
        3,
    )
    worst = change_table(scores).query("part == 'test' and subset == 'worst' and arm == 'cardie'")
    assert worst[["images", "change"]].to_numpy().tolist() == [[5, 1]]


def test_without_an_effect_the_worst_cluster_gains_nothing_and_its_interval_covers_zero(rng):
    """Clusters are equally hard, and each run is lucky in its own way on each of them."""
    levels = {
        "arm": ["none", "same"],
        "fold": range(4),
        "seed": range(2),
        "cluster": list("ABCDEF"),
    }
    levels |= {"part": ["validation", "test"], "copy": range(2)}
    scores = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    image = scores.groupby(["fold", "cluster", "part", "copy"]).ngroup()
    scores = scores.assign(image=image, scene=image, minority=False)

    def worst():
        noisy = scores.assign(psnr=rng.normal(size=96).repeat(4) + rng.normal(0, 0.5, len(scores)))
        chosen = noisy[_in_worst_cluster(noisy) & (noisy["part"] == "test")]
        before, after = (rows for _, rows in chosen.groupby("arm"))
        return paired_change(after.assign(change=after["psnr"] - before["psnr"].to_numpy()))

    estimates = [worst() for _ in range(100)]
    assert abs(np.mean([estimate.mean for estimate in estimates])) < 0.15
    assert np.mean([estimate.excludes_zero for estimate in estimates]) <= 0.07


def test_scenes_that_differ_are_not_counted_again_as_the_luck_of_runs(rng):
    scene, seed = np.indices((40, 2)).reshape(2, -1)
    change = rng.normal(size=40)[scene]
    changes = pd.DataFrame({"scene": scene, "seed": seed, "fold": scene % 4, "change": change})
    expected = scipy.stats.ttest_1samp(change[::2], 0).confidence_interval()
    assert paired_change(changes)[1:] == pytest.approx(tuple(expected))


def test_the_favoured_arm_ignores_test_images_and_must_lose_nothing_overall():
    scores = study(lucky=(9, 9, 0, 0.1), greedy=(0, 0, -3, 5), steady=(-9, -9, 0, 1))
    assert favoured_arm(change_table(scores)) == "steady"
    assert favoured_arm(change_table(study(greedy=(0, 0, -3, 5)))) == "none"
    assert favoured_arm(change_table(scores[~scores["minority"]])) == "none"


@pytest.mark.parametrize(("of_runs", "of_scenes"), [(1, 0), (0, 1), (1, 1)])
def test_intervals_cover_the_luck_of_both_runs_and_scenes(rng, of_runs, of_scenes):
    scene, seed = np.indices((40, 2)).reshape(2, -1)
    layout = pd.DataFrame({"scene": scene, "seed": seed, "fold": scene % 4})

    def alarm():
        luck = of_runs * rng.normal(size=(4, 2))[scene % 4, seed]
        luck += of_scenes * rng.normal(size=40)[scene] + 0.1 * rng.normal(size=80)
        return paired_change(layout.assign(change=luck)).excludes_zero

    assert np.mean([alarm() for _ in range(500)]) < 0.08
    assert paired_change(layout.assign(change=1 + rng.normal(size=80))).excludes_zero
