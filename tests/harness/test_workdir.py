import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import cardie_jax
from cardie_jax import UserError
from cardie_jax.files.ledger import LEDGER
from cardie_jax.files.writing import write_bytes, write_table
from cardie_jax.harness.presets import load_config
from cardie_jax.harness.workdir import Workdir
from tests.support import cardie, contents, flat, save


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "photos/b.png", flat(50))
    return save(tmp_path / "photos/a.png", flat(100)).parent


def pretend(preset, root, files, overwrite=False, stopped=False, **settings):
    """A run of a real command's config that only writes `files`."""
    with Workdir(root, load_config(preset).replace(**settings), overwrite=overwrite) as workdir:
        for name, content in files.items():
            write_bytes(workdir / name, content)
        if stopped:
            raise KeyboardInterrupt


TRAINED = {"checkpoints/5/best/data": b"weights", "metrics.csv": b"5", "report.html": b"old"}


def test_a_workdir_belongs_to_one_config(photos, capsys):
    assert cardie("audit", "out", inputs=photos) == 0
    assert cardie("audit", "out", inputs="photos/", threads=1) == 0
    assert cardie("audit", "out", inputs=photos, n_overs=2) == 2
    assert "n_overs was 3, not 2" in capsys.readouterr().err
    assert cardie("audit", "out", "--overwrite", inputs="typo") == 2
    assert Path("out/report.html").exists()
    Path("out/notes.txt").touch()
    assert cardie("enhance", "out", "--overwrite", inputs=photos, operator="reinhard") == 0
    assert str(Path("out/images").resolve()) in capsys.readouterr().out
    expected = {"cardie_run.json", "images/a.png", "images/b.png", "skipped.csv", "notes.txt"}
    assert contents("out").keys() == expected


def test_a_folder_of_the_users_is_never_written_to(photos):
    mine = save(Path("set/images/a.png"), flat(7))
    before = contents("set")
    for inputs in (mine.parent, mine.parents[1], photos):
        assert cardie("enhance", "set", "--overwrite", inputs=inputs, operator="noise") == 2
    assert contents("set") == before


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("adverse", {"models": "tuned"}),
        ("adverse", {"models": "resnet18, ./tuned/"}),
        ("route", {"enhancers": "equalize,tuned"}),
        ("enhance", {"operator": "tuned"}),
        ("train_classifier", {"resample": "dro@tuned/metrics.csv:step"}),
    ],
)
def test_a_run_that_a_setting_reads_is_not_replaced(photos, capsys, preset, settings):
    pretend("train_classifier", "tuned", TRAINED)
    before = contents("tuned")
    assert cardie(preset, "tuned", "--overwrite", inputs=photos, **settings) == 2
    assert "choose another --workdir" in capsys.readouterr().err
    assert contents("tuned") == before


def test_a_run_in_a_list_beside_a_function_is_not_replaced(photos):
    pretend("train_hdrnet", "trained", TRAINED)
    before = contents("trained")
    with pytest.raises(UserError, match="choose another --workdir"):
        pretend("evaluate", "trained", {}, overwrite=True, outputs=["trained", abs])
    assert contents("trained") == before


def test_a_run_that_a_mapping_names_as_an_enhancer_is_not_replaced(photos):
    pretend("train_hdrnet", "trained", TRAINED)
    before = contents("trained")
    with pytest.raises(UserError, match="choose another --workdir"):
        cardie_jax.adverse(photos, enhancers={"mine": "trained"}, workdir="trained", overwrite=True)
    assert contents("trained") == before


def test_a_column_that_the_user_added_is_not_lost(photos, capsys):
    assert cardie("audit", "u", inputs=photos) == 0
    pd.read_csv("u/images.csv").assign(mine=["x", "y"]).to_csv("u/images.csv", index=False)
    before = contents("u")
    assert cardie("audit", "u", "--overwrite", inputs=photos, groups="u/images.csv:mine") == 2
    assert "its own input" in capsys.readouterr().err
    assert cardie("audit", "u", inputs=photos) == 2
    assert "images.csv was changed after a run wrote it" in capsys.readouterr().err
    assert contents("u") == before


def test_overwriting_keeps_the_outputs_that_the_new_run_reads(photos):
    assert cardie("enhance", "out", inputs=photos, operator="noise") == 0
    for _ in range(2):
        assert cardie("audit", "out", "--overwrite", inputs="out/images") == 0
    assert Path("out/images/a.png").exists()


def test_a_run_inside_a_studys_folder_of_runs_stays(photos):
    study = {"runs/fold0/seed0/none/checkpoints/1/best/data": b"1", "report.html": b"1"}
    pretend("resampling_tone", ".", study)
    pretend("train_hdrnet", "runs/train_hdrnet", TRAINED)
    before = contents("runs/train_hdrnet")
    pretend("resampling_tone", ".", {"runs/fold1/seed0/none/metrics.csv": b"2"}, overwrite=True)
    assert contents("runs/train_hdrnet") == before
    assert sorted(path.name for path in Path("runs").iterdir()) == ["fold1", "train_hdrnet"]


def test_only_a_runs_own_stale_results_go(photos):
    save(photos / "deep/c.png", flat(9))
    assert cardie("enhance", "out", inputs=photos, operator="dark") == 0
    save(Path("out/images/mine.png"), flat(1))
    (photos / "b.png").write_bytes(b"damaged")
    shutil.rmtree(photos / "deep")
    for flags in [], ["--overwrite"]:
        assert cardie("enhance", "out", *flags, inputs=photos, operator="dark") == 0
        assert sorted(path.name for path in Path("out/images").iterdir()) == ["a.png", "mine.png"]


@pytest.mark.parametrize("inputs", ["unreadable", "linked_file", "linked_folder"])
def test_a_failed_overwrite_changes_nothing(photos, inputs):
    assert cardie("enhance", "out", inputs=photos, operator="dark") == 0
    before, folder = contents("out"), Path(inputs, "deep")
    folder.mkdir(parents=True)
    if inputs == "unreadable":
        (folder / "a.png").write_bytes(b"no image")
    else:
        name = "a.png" if inputs == "linked_file" else ""
        (folder / (name or "all")).symlink_to(Path("out/images", name).resolve())
    assert cardie("enhance", "out", "--overwrite", inputs=inputs, operator="fog") == 2
    assert contents("out") == before


def test_a_stopped_overwrite_keeps_the_old_training_and_resumes_the_new(photos):
    pretend("train_hdrnet", "run", TRAINED)
    before, first = contents("run"), {"checkpoints/1/best/data": b"new"}
    with pytest.raises(KeyboardInterrupt):
        pretend("train_hdrnet", "run", first, overwrite=True, stopped=True, seed=1)
    assert contents("run") == before
    pretend("train_hdrnet", "run", {"metrics.csv": b"1", "report.html": b"new"}, seed=1)
    assert contents("run").items() > (first | {"report.html": b"new"}).items()
    assert not Path("run/checkpoints/5").exists()


def test_a_training_that_failed_before_its_first_checkpoint_does_not_hold_the_folder(photos):
    with pytest.raises(KeyboardInterrupt):
        pretend("train_hdrnet", "run", {"metrics.csv": b"nan"}, stopped=True)
    pretend("train_hdrnet", "run", TRAINED, learning_rate=1e-5)
    with pytest.raises(UserError, match="learning_rate was 1e-05"):
        pretend("train_hdrnet", "run", TRAINED)


def test_a_second_run_in_a_workdir_is_refused(photos, capsys):
    with Workdir("out", load_config("audit")):
        assert cardie("enhance", "out", "--overwrite", inputs=photos, operator="dark") == 2
        assert "Another run is using out" in capsys.readouterr().err
    assert cardie("enhance", "out", "--overwrite", inputs=photos, operator="dark") == 0


def test_a_workdir_may_have_the_name_of_its_operator(photos):
    for flags in [], [], ["--overwrite"]:
        assert cardie("enhance", "dark", *flags, inputs=photos, operator="dark") == 0


def test_only_the_files_that_a_run_wrote_are_left_out_of_the_inputs(photos):
    save(photos / "images/c.png", flat(9))
    assert cardie("enhance", photos / "out", inputs=photos, operator="noise") == 0
    save(photos / "out/images/mine.png", flat(1))
    for _ in range(2):
        images = cardie_jax.audit(photos, workdir=photos).images["image"]
        assert list(images) == ["a.png", "b.png", "images/c.png", "out/images/mine.png"]


def test_changed_code_meets_no_cached_result(photos, tmp_path):
    package = Path(cardie_jax.__file__).parent
    shutil.copytree(package, "copy/cardie_jax", ignore=shutil.ignore_patterns("__pycache__"))
    script = (
        "import pathlib, numpy; from cardie_jax.harness.cache import Cache\n"
        "cache = Cache(pathlib.Path('cache')); print(len(cache.get('key')))\n"
        "cache.put('key', {'score': numpy.ones(1)})"
    )

    def hits():
        return int(subprocess.check_output([sys.executable, "-c", script], cwd="copy"))

    assert [hits(), hits()] == [0, 1]
    with Path("copy/cardie_jax/imaging/operators/retinex.py").open("a") as source:
        source.write("SIGMA = 1\n")
    assert hits() == 0


def test_a_full_disk_is_one_line_with_the_path(photos, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)
    assert cardie("audit", "out", inputs=photos) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "No space left" in line
    assert str(Path("out").resolve()) in line


@pytest.mark.parametrize("name", ["a\rb.png", "a\nb.png", 'a",b.png'])
def test_any_name_stays_in_its_row(tmp_path, name):
    write_table(
        tmp_path / "t.csv", table := pd.DataFrame({"image": [name, "c.png"], "x": [0.5, 2]})
    )
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "t.csv"), table)


RECORD_V1 = {
    "version": 1,
    "task": "EnhanceConfig",
    "config": {"operator": "noise", "seed": 0},
    "versions": {"python": "3.11.7"},
    "writes": ["choices.csv", "images", "skipped.csv"],
}
LEDGER_V1 = (
    '{"version": 1, "files": {"skipped.csv": "ca978112ca1bbdca", "images/old.png": '
    '"3e23e8160039594a"}, "training": [], "replaced": {}, "moving": []}'
)


def test_a_workdir_without_a_ledger_is_recognised_and_loses_nothing(photos, capsys):
    old = save(Path("out/images/a.png"), flat(7)).read_bytes()
    Path("out/skipped.csv").write_text("image,reason\n")
    os.utime(save(Path("out/images/mine.png"), flat(8)), (2e9, 2e9))
    for version, seed, message in (2, 0, "upgrade"), (1, 5, "seed was 0"):
        Path("out/cardie_run.json").write_text(json.dumps(RECORD_V1 | {"version": version}))
        assert cardie("enhance", "out", inputs=photos, operator="noise", seed=seed) == 2
        assert message in capsys.readouterr().err
    assert cardie("enhance", "out", inputs=photos, operator="noise") == 0
    assert ".replaced" in capsys.readouterr().out
    assert Path("out/.replaced/images/a.png").read_bytes() == old
    assert contents("out/images").keys() == {"a.png", "b.png", "mine.png"}


def test_a_ledger_of_version_1_opens(photos):
    for name, content in {"skipped.csv": b"a", "images/old.png": b"b"}.items():
        write_bytes(Path("out", name), content)
    Path("out/cardie_run.json").write_text(json.dumps(RECORD_V1))
    Path("out", LEDGER).write_text(LEDGER_V1)
    assert cardie("enhance", "out", inputs=photos, operator="noise") == 0
    assert contents("out/images").keys() == {"a.png", "b.png"}


def test_a_ledger_cannot_name_files_outside_its_folder(photos):
    write_bytes(Path("out", LEDGER), LEDGER_V1.replace("images/old", "../photos/a").encode())
    with pytest.raises(UserError, match="damaged"):
        Workdir("out", load_config("audit"))
