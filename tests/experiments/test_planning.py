import numpy as np
import pandas as pd
import pytest

from cardie_jax import read_image
from cardie_jax.analysis.search import Search
from cardie_jax.auditing.semantics import group_content
from cardie_jax.data.crops import CropSettings, Stream
from cardie_jax.errors import UserError
from cardie_jax.experiments.planning import RULES, Planner, PlanSettings
from tests.support import ramp


@pytest.fixture(scope="module")
def photos(lit_set):
    return {path.name: read_image(path) for path in sorted((lit_set / "inputs").iterdir())}


def planner(photos, splits="train", rules=RULES, **settings):
    pixels = list(photos.values())
    table = pd.DataFrame({"image": list(photos), "split": splits})
    return Planner(table, lambda index: [pixels[index]], PlanSettings(**settings), rules)


def table(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return str(path)


def test_the_pipeline_yields_the_minority_n_overs_times_and_nothing_held_out(photos):
    plans = planner(photos, n_overs=4, minority_share=0.49)
    split = plans.split(2)
    plan = plans.plan(split, "cardie", 0)
    examples = [{"target": photo} for photo in photos.values()]
    stream = Stream(examples, plan.repeats, CropSettings(crop=2), 0, index=range(60))
    seen = np.bincount(stream.read(0, 2 * plan.repeats.sum())["index"], minlength=60)
    expected = np.where(split.images["minority"], 8, 2) * (split.images["part"] == "train")
    assert seen.tolist() == expected.tolist() and set(seen) == {0, 2, 8}


def test_near_duplicates_stay_together(photos):
    doubled = photos | {f"darker_{name}": photo // 2 for name, photo in photos.items()}
    for split, together in ("scenes", True), ("random", False):
        parts = planner(doubled, split=split).split().images["part"].to_numpy()
        assert (parts[:60] == parts[60:]).all() == together


def test_held_out_images_do_not_move_the_profile(photos):
    splits = np.resize(["train", "train", "train", "val", "test"], 60)
    changed = {
        name: photo if part == "train" else 255 - photo
        for (name, photo), part in zip(photos.items(), splits, strict=True)
    }
    first, second = (planner(p, splits, split="dataset").split() for p in (photos, changed))
    assert first.profile == second.profile
    assert sum(cluster.count for cluster in first.profile.clusters) == 36


def test_a_table_gives_the_split_and_validation_is_set_aside(photos, tmp_path):
    names = list(photos)[:50]
    path = table(tmp_path / "a.csv", file=names, Split=["Test."] * 10 + ["TRAIN"] * 40)
    parts = planner(photos, split=path).split().images["part"]
    assert parts.value_counts().to_dict() == {
        "train": 36,
        "test": 10,
        "unused": 10,
        "validation": 4,
    }
    assert set(parts[:10]) == {"test"}
    with pytest.raises(UserError, match="line 2: 'spare'"):
        planner(photos, split=table(tmp_path / "b.csv", file=names, split="spare")).split()


def test_a_table_of_labels_gives_the_groups(photos, tmp_path):
    labels = np.array(["cat"] * 55 + ["dog"] * 5)
    path = table(tmp_path / "a.csv", image=list(photos), label=labels)
    plans = planner(photos, semantic=path)
    split = plans.split()
    expected = np.where(labels == "dog", 3, 1) * split.trained
    for resample in path, "semantic":
        assert plans.plan(split, resample, 0).repeats.tolist() == expected.tolist()
    with pytest.raises(UserError, match="has no label for"):
        plans.plan(split, table(tmp_path / "b.csv", image=list(photos)[:9], label="cat"), 0)
    with pytest.raises(UserError, match="needs pairs"):
        plans.plan(split, "operator", 0)


def test_one_scene_cannot_be_split(photo):
    with pytest.raises(UserError, match="30 images of 1 distinct scene"):
        planner({f"{i}.png": photo for i in range(30)}).split()


def test_embeddings_are_grouped_by_direction_and_attributes_by_the_search(rng):
    kinds = np.repeat([0, 1, 2], [20, 12, 6])
    flags = np.eye(8, dtype=bool)[kinds]
    embeddings = (flags + 0.02 * rng.normal(size=flags.shape)) * rng.uniform(1, 9, (38, 1))
    for content in embeddings, flags:
        groups = group_content(content, 3, Search())
        assert len(set(groups)) == len(set(zip(groups, kinds, strict=True))) == 3


def test_a_sets_own_split_is_the_default_but_not_for_a_run_of_the_first_release(photos):
    splits = np.resize(["train"] * 9 + ["test"], 60)
    plans = planner(photos, splits)
    assert ((plans.split().images["part"] == "test") == (splits == "test")).all()
    assert not plans.rotates and planner(photos, splits, split="scenes").rotates
    assert planner(photos, splits, rules=1).split_name == "scenes"


def test_the_first_rules_give_the_first_releases_split():
    photos = {
        f"{k}": np.pad(ramp(k) // (1 + k % 2), ((0, 0), (k % 3 * 4,) * 2, (0, 0)))
        for k in range(24)
    }
    images = planner(photos, rules=1).split(1).images
    assert (
        "".join(part[:2] for part in images["part"])
        == "vatetrtrtrtrtetrtetrtrtrtrtetrtrtrtetrtrtrtrtetr"
    )
    assert images["cluster"].value_counts().to_dict() == {"AvB": 16, "DaB": 8}
