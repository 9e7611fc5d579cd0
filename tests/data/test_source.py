import unicodedata

import pytest

from cardie_jax import UserError
from cardie_jax.data.pairing import pair_names
from cardie_jax.data.source import PairSettings, Source
from cardie_jax.files.listing import RUN_RECORD, list_images
from cardie_jax.files.parallel import thread_map


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_each_image_is_found_once(tmp_path):
    names = ["IMG.JPG", "a b/é.png", "z/deep/x[1].tif"]
    touch(tmp_path / "in", *names)
    touch(tmp_path, "sibling/b.png", "elsewhere/c.png")
    links = {"z/loop": "in", "up": ".", "alias": "in/z", "linked": "elsewhere", "self": "in/self"}
    for link, target in links.items():
        (tmp_path / "in" / link).symlink_to(tmp_path / target)
    assert list_images(tmp_path / "in") == (sorted([*names, "linked/c.png"]), [])


def test_clutter_and_earlier_outputs_are_ignored(tmp_path):
    clutter = [".DS_Store", "._a.png", "Thumbs.db", ".ipynb_checkpoints/a.png", "README.md", "png"]
    touch(tmp_path, "a.png", "images/b.png", *clutter, f"out/{RUN_RECORD}", "out/images/a.png")
    assert list_images(tmp_path) == (["a.png", "images/b.png"], [])


def test_a_name_that_is_not_text_is_listed(tmp_path):
    touch(tmp_path, "a.png", "caf\udce9.png")
    assert "UTF-8" in list_images(tmp_path)[1][0].reason


def test_pairs_go_by_name_and_strays_are_listed():
    targets, skipped = pair_names(["a.png", "b.png", "x/c.dng"], ["a.jpg", "d.png", "x/c.tif"])
    assert targets == {"a.png": "a.jpg", "x/c.dng": "x/c.tif"}
    assert [row.image for row in skipped] == ["b.png", "d.png"]


def test_accents_pair_however_they_are_composed():
    decomposed = unicodedata.normalize("NFD", "é.png")
    assert pair_names(["é.png"], [decomposed]).targets == {"é.png": decomposed}


@pytest.mark.parametrize("swap", [False, True])
def test_two_files_with_one_stem_are_ambiguous(swap):
    sides = [["a.jpg", "a.png", "b.png"], ["a.png", "b.png"]]
    targets, skipped = pair_names(*sides[:: -1 if swap else 1])
    assert list(targets) == ["b.png"]
    assert all("ambiguous" in row.reason and "a.jpg, a.png" in row.reason for row in skipped)
    assert skipped


@pytest.mark.parametrize(
    ("before", "after", "tags"),
    [
        ("x{}_real.JPG", "x{}_mean.JPG", "_real:_mean"),
        ("low00{}.png", "normal00{}.png", "low:normal"),
        ("{}.png", "{}_gt.png", ":_gt"),
        ("{}_NOISY_SRGB.png", "{}_GT_SRGB.png", "_NOISY:_GT"),
    ],
)
@pytest.mark.parametrize("one_folder", [False, True])
def test_tags_pair_and_the_error_suggests_them(before, after, tags, one_folder):
    pairs = {before.format(i): after.format(i) for i in range(8)}
    sides = [sorted([*pairs, *pairs.values()])] * 2 if one_folder else [[*pairs], [*pairs.values()]]
    with pytest.raises(UserError, match=f"pair={tags}"):
        pair_names(*sides, one_folder=one_folder)
    assert pair_names(*sides, tags, one_folder=one_folder) == (pairs, [])


def test_a_folder_can_be_its_own_targets():
    names = ["cat.png", "dog.png"]
    assert pair_names(names, names, one_folder=True).targets == {name: name for name in names}


def test_targets_inside_the_inputs_are_not_inputs(tmp_path):
    touch(tmp_path, "a.png", "gt/a.png")
    source = Source(PairSettings(inputs=str(tmp_path), targets=str(tmp_path / "gt")))
    assert (source.names, source.skipped) == (["a.png"], [])


def test_threads_stay_only_a_little_ahead():
    started = []
    results = thread_map(started.append, range(1000), threads=2, ahead=3)
    next(results)
    results.close()
    assert len(started) <= 7
