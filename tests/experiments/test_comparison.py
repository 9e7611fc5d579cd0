import numpy as np
import pandas as pd
import pytest

from cardie_jax.experiments.comparison import change_table, favoured_arm, paired_change, run_table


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

    assert np.mean([alarm() for _ in range(200)]) < 0.08
    assert paired_change(layout.assign(change=1 + rng.normal(size=80))).excludes_zero
