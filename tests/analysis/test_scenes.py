"""Which photos share a scene."""

import cv2
import numpy as np
import pandas as pd
import pytest
import skimage.data

from benchmarks import mates
from cardie_jax.analysis import neighbours
from cardie_jax.analysis.scenes import find_scenes, join_groups, scene_folds
from tests.support import scene


@pytest.fixture(scope="module")
def photos():
    names = "astronaut", "camera", "chelsea", "coffee", "coins", "rocket", "immunohistochemistry"
    loaded = (getattr(skimage.data, name)() for name in names)
    return [p if p.ndim == 2 else cv2.cvtColor(p, cv2.COLOR_RGB2GRAY) for p in loaded]


def scenes(photos):
    return find_scenes(mates.sketches_of(photos)).labels


@pytest.mark.parametrize("kind", mates.MATES)
def test_mates_share_a_scene_and_nothing_else_does(photos, kind):
    found = find_scenes(mates.mates_of(photos, kind)).labels
    groups = found.reshape(len(photos), -1)
    assert mates.recall(found, len(photos)) >= 6 / 7  # A crop of the rocket is mostly sky.
    assert sum(len(set(group)) for group in groups) == found.max() + 1


def test_most_frames_match_by_a_fainter_half_beside_two_busy_ones(rng):
    contrast = np.interp(np.arange(450), [110, 150, 300, 340], [1, 0.65, 0.65, 1])
    textures = (cv2.resize(rng.uniform(-90, 90, (14, 32)), (450, 200)) for _ in range(20))
    pans = [(128 + contrast * texture).astype(np.uint8) for texture in textures]
    assert mates.recall(scenes([half for p in pans for half in mates.halves(p, rng)]), 20) >= 0.7


def test_a_copy_of_another_shape_shares_the_scene(photos):
    found = scenes(photos + [cv2.resize(photo, (200, 400)) for photo in photos])
    assert found[:7].tolist() == found[7:].tolist()


@pytest.mark.parametrize("border", mates.BORDERS)
def test_shared_borders_join_nothing(photos, border):
    assert mates.joined(scenes([mates.jpeg(mates.BORDERS[border](p)) for p in photos])) == 0


def test_plain_frames_join_only_their_copies():
    skies = [np.linspace(top, 200, 60).astype("u1")[:, None].repeat(90, 1) for top in (90, 91, 200)]
    found = scenes([*skies, skies[0], skies[0] * 0])
    assert found[0] == found[3] and found.max() == 3


def test_a_links_warp_says_where_the_crop_lies(photos):
    photo = photos[0]  # 512×512
    _, (a, _, (warp,)) = find_scenes(mates.sketches_of([photo, photo[:384, 128:]]))
    to_crop = np.array([[4 / 3, 0, 1 / 6], [0, 4 / 3, -1 / 6], [0, 0, 1]])
    np.testing.assert_allclose(warp, (np.linalg.inv(to_crop) if a[0] else to_crop)[:2], atol=0.03)


def test_the_tree_finds_crops_among_many_in_any_order(rng, monkeypatch):
    monkeypatch.setattr(neighbours, "_COMPARISONS", 0)  # Leaves as small as in the largest sets.
    originals = [scene(rng, size=(128, 192))[..., 0] for _ in range(300)]
    sketches = mates.sketches_of(originals + [mates.window(p, rng, 0.7) for p in originals])
    found = find_scenes(sketches).labels
    assert np.mean(found[:300] == found[300:]) > 0.97 and np.bincount(found).max() == 2
    backwards = find_scenes(sketches.take(slice(None, None, -1))).labels
    np.testing.assert_array_equal(backwards[::-1], found)
    folds = scene_folds(found, 5)
    assert pd.Series(folds).groupby(found).nunique().max() == 1
    assert np.ptp(np.bincount(folds)) <= 2


def test_equal_patches_end_the_tree():
    hits = neighbours.similar_patches(np.full((9000, 36), 21, np.int8), np.zeros(9000, int), 0)
    assert len(hits.p) == 0


def test_groups_merge_scenes_and_a_missing_group_merges_none():
    groups = np.array([None, "a", "a", None, np.nan], object)
    assert join_groups(np.array([0, 0, 1, 2, 3]), groups).tolist() == [0, 0, 0, 1, 2]
