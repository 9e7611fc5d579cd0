"""The ways in which real sets lay out and align their pairs."""

import re

import cv2
import numpy as np
import pytest

from cardie_jax import UserError, audit
from cardie_jax.data.layouts import DatasetSettings, fivek_layout, folder_layout
from cardie_jax.data.pairing import pair_folders
from cardie_jax.data.registration import register_pair
from cardie_jax.files.decoders import UnreadableImage
from tests.support import save, scene


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    ("before", "after", "tags"),
    [
        ("video{}/blur/1.png", "video{}/sharp/1.png", "blur:sharp"),
        ("low/{}.png", "high/{}.png", "low:high"),
        ("low/low{}.png", "normal/normal{}.png", "low:normal"),
    ],
)
def test_sides_in_folders_pair_as_the_error_advises(tmp_path, before, after, tags):
    pairs = {before.format(k): after.format(k) for k in range(4)}
    touch(tmp_path, *pairs, *pairs.values())
    with pytest.raises(UserError, match=f"set pair={tags} "):
        pair_folders(tmp_path, tmp_path, "")
    assert pair_folders(tmp_path, tmp_path, tags) == (pairs, [])


@pytest.mark.parametrize("name", ["{0}_{1}_0.8{1}.png", "{0}/{1}.JPG", "{0}_N{1}.5.jpg"])
def test_inputs_share_the_target_whose_name_they_extend(tmp_path, name):
    pairs = {name.format(k, j): f"{k}.png" for k in (1, 2, 12) for j in (1, 2)}
    touch(tmp_path, *pairs, name.format(3, 1))
    touch(tmp_path / "Label", *pairs.values(), "7.png")
    targets, skipped = pair_folders(tmp_path, tmp_path / "Label", "")
    assert targets == pairs and [row.image for row in skipped] == [name.format(3, 1), "7.png"]


def test_a_star_lets_inputs_extend_a_name_that_one_input_equals(tmp_path):
    touch(tmp_path, "in/a.png", "in/a_dark.png", "gt/a.png")
    assert list(pair_folders(tmp_path / "in", tmp_path / "gt", "")[0]) == ["a.png"]
    assert list(pair_folders(tmp_path / "in", tmp_path / "gt", "*:")[0]) == ["a.png", "a_dark.png"]


def test_a_folder_of_pairs_is_recognised_and_a_shared_target_makes_a_scene(tmp_path, rng):
    for k in range(3):
        for name in f"low/{k}.png", f"high/{k}.png", f"../many/{k}_a.png", f"../many/{k}_b.png":
            save(tmp_path / "set" / name, scene(rng))
    advice = dict(re.findall(r"(\w+)=([^\s,]+)", audit(tmp_path / "set").notes[0]))
    assert len(audit(tmp_path / "set", **advice).images) == 3
    images = audit(tmp_path / "many", targets=tmp_path / "set/high").images
    assert len(images) == 6 and images["scene"].nunique() == 3


def test_a_file_is_its_own_target_only_knowingly(tmp_path, photo):
    save(tmp_path / "a.png", photo)
    folders = {"inputs": str(tmp_path), "targets": str(tmp_path)}
    assert "its own target" in audit(**folders).notes[0]
    with pytest.raises(UserError, match="pair=: "):
        folder_layout(DatasetSettings(**folders))
    assert list(folder_layout(DatasetSettings(**folders, pair=":")).entries) == ["a.png"]


def test_fiveks_archive_takes_its_targets_from_elsewhere(tmp_path):
    touch(
        tmp_path, "tar/raw_photos/HQa1/photos/a1-x y.dng", "tar/raw_photos/HQa1/photos/a2-z+1.dng"
    )
    touch(tmp_path / "tiffs", "a1-x+y.tif", "a2-z 1.tif")
    with pytest.raises(UserError, match="separate download: set targets"):
        fivek_layout(DatasetSettings(inputs=str(tmp_path / "tar")))
    settings = DatasetSettings(inputs=str(tmp_path / "tar"), targets=str(tmp_path / "tiffs"))
    found = {name: entry.target.name for name, entry in fivek_layout(settings).entries.items()}
    assert found == {"a1-x y": "a1-x+y.tif", "a2-z+1": "a2-z 1.tif"}


@pytest.mark.parametrize("turn", [lambda p: p[::-1, ::-1], np.rot90, np.fliplr])
def test_registration_turns_a_target_back(photo, turn):
    first, second = register_pair(photo // 2, turn(photo[3:, 5:]))
    np.testing.assert_array_equal(first, second // 2)
    assert first.shape == (197, 295, 3)


@pytest.mark.parametrize("zoom", [1.05, 1.3])
def test_registration_refuses_a_zoomed_target(photo, zoom):
    zoomed = cv2.warpAffine(photo, cv2.getRotationMatrix2D((150, 100), 0, zoom), (300, 200))
    with pytest.raises(UnreadableImage, match="rescaled"):
        register_pair(photo, zoomed)


def test_a_centred_blur_is_no_shift(photo, tmp_path):
    for name, kernel in ("a", (21, 1)), ("b", (1, 15)), ("c", (9, 1)):
        blurred = cv2.blur(photo, kernel)
        assert register_pair(blurred, photo)[0].shape == photo.shape
        np.testing.assert_array_equal(register_pair(blurred[4:, 6:], photo)[1], photo[4:, 6:])
        save(tmp_path / f"in/{name}.png", blurred)
        save(tmp_path / f"gt/{name}.png", photo)
    assert set(audit(tmp_path / "in", targets=tmp_path / "gt").images["problem"]) == {""}
