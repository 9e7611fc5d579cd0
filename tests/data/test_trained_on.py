import shutil

import pytest

from cardie_jax.data.trained_on import trained_on
from tests.support import ramp, save, training_workdir

PARTS = {"a.png": "train", "b.png": "validation", "c.png": "test"}


@pytest.fixture
def run(tmp_path):
    for number, name in enumerate(PARTS):
        save(tmp_path / "low" / name, ramp(number))
        save(tmp_path / "high" / name, ramp(number + 3))
    folders = {"inputs": tmp_path / "low", "targets": tmp_path / "high"}
    return training_workdir(tmp_path / "run", PARTS, **folders)


def test_files_count_by_content_and_not_by_name(run, tmp_path):
    assert trained_on(run, tmp_path / "low", PARTS) == {"a.png", "b.png"}
    save(tmp_path / "other/a.png", ramp(9))
    shutil.copy(tmp_path / "low/b.png", tmp_path / "other/renamed.png")
    assert trained_on(run, tmp_path / "other", ["a.png", "renamed.png"]) == {"renamed.png"}


def test_names_decide_once_the_set_has_moved(run, tmp_path):
    (tmp_path / "low").rename(tmp_path / "moved")
    assert trained_on(run, tmp_path / "moved", PARTS) == {"a.png", "b.png"}


def test_a_fine_tuned_run_has_seen_its_parents_images(run, tmp_path):
    child = training_workdir(tmp_path / "2", {"c.png": "train"}, inputs=tmp_path / "low", init=run)
    assert trained_on(child, tmp_path / "low", PARTS) == set(PARTS)


def test_anything_else_has_seen_nothing(run, tmp_path):
    for entry in ("clahe", tmp_path / "low", tmp_path / "low/a.png"):
        assert trained_on(entry, tmp_path / "low", PARTS) == set()


def test_a_look_has_seen_every_image_of_its_workdir(run, tmp_path):
    (run / "checkpoints").rmdir()
    (run / "images.csv").write_text("image,scene\na.png,0\nc.png,1\n")
    assert trained_on(run, tmp_path / "low", PARTS) == set()
    (run / "look.json").touch()
    assert trained_on(run / "look.json", tmp_path / "low", PARTS) == {"a.png", "c.png"}
