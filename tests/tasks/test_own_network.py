"""A user's own network and loss, in a file outside the package."""

import errno
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from flax import nnx

import cardie_jax
from cardie_jax.errors import UserError
from cardie_jax.training import checkpoints
from cardie_jax.training.checkpoints import Checkpoints, load_model, weights_digest
from tests.support import cardie, save, scene

CODE = """
from flax import nnx

class Net(nnx.Module):
    def __init__(self, *, rngs):
        self.first = nnx.Linear(3, 4, rngs=rngs)
        self.norm = nnx.BatchNorm(4, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.last = nnx.Linear(4, 3, rngs=rngs)

    def __call__(self, images):
        return images + self.last(self.dropout(self.norm(self.first(images)))) / 9

def squares(outputs, targets):
    return ((outputs - targets) ** 2).mean((1, 2, 3))
"""
QUICK = {"steps": 40, "evaluations": 2, "crop": 8, "learning_rate": 0.1}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("own"), np.random.default_rng(0)
    for i in range(8):
        save(root / f"high/{i}.png", photo := scene(rng))
        save(root / f"low/{i}.png", photo // 2)
    (root / "mine.py").write_text(CODE)
    assert train(root, root / "run") == 0
    return root


def folders(root):
    return {"inputs": root / "low", "targets": root / "high", "data_dir": root / "tfds"}


def train(root, workdir, *flags, code=None, **changes):
    code = code or root / "mine.py"
    own = {"network": f"{code}:Net", "loss": f"{code}:squares"}
    return cardie("train_network", workdir, *flags, **folders(root) | QUICK | own | changes)


def digest_of(root, workdir):
    return weights_digest(load_model(workdir, f"{root}/mine.py:Net"))


def test_objects_in_python_train_as_the_command_does_and_write_nothing(root, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    mine = runpy.run_path(str(root / "mine.py"))
    run = cardie_jax.train(**folders(root), **QUICK, network=mine["Net"], loss=mine["squares"])
    assert weights_digest(run.model) == weights_digest(load_model(root / "run", mine["Net"]))
    assert run.summary["psnr"] > run.summary["input_psnr"] + 8 and run.summary["network"] == "Net"
    assert np.any(run.model.norm.mean[...]) and not list(tmp_path.iterdir())
    assert "None of the 2 test images got worse" in run._repr_html_()


def test_a_run_stopped_by_a_full_disk_says_where_and_resumes_to_the_same_weights(
    root, tmp_path, monkeypatch, capsys
):
    free = iter([2**40, 1000])
    with monkeypatch.context() as patch:
        disk = SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=next(free)))
        patch.setattr(checkpoints, "shutil", disk)
        assert train(root, tmp_path) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert f"{tmp_path}/checkpoints" in line and "No space left" in line
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["20"]
    assert train(root, tmp_path) == 0
    assert digest_of(root, tmp_path) == digest_of(root, root / "run")


def test_the_storage_librarys_own_report_of_a_full_disk_becomes_an_os_error(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise ValueError(
            "RESOURCE_EXHAUSTED: Failed writing [OS error 28: No space left on device]"
        )

    state = checkpoints.State(nnx.Dict(), nnx.Dict(), (), np.int32(1))
    with Checkpoints(tmp_path) as saver, pytest.raises(OSError) as caught:
        monkeypatch.setattr(saver._manager, "save", fail)
        saver.save(state, state.model, checkpoints.RunRecord({}))
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, f"{tmp_path}/checkpoints")


def test_opening_the_workdir_asks_for_the_network_and_imports_nothing(root, tmp_path, capsys):
    (code := tmp_path / "mine.py").write_text(CODE)
    assert train(root, tmp_path / "run", code=code, steps=2) == 0
    code.write_text("raise SystemExit('imported')")
    with pytest.raises(UserError, match=r"your own network Net.*network=FILE\.py:Net"):
        load_model(tmp_path / "run")
    code.write_text(CODE.replace("Linear(4, 3,", "Linear(4, 3, use_bias=False,"))
    with pytest.raises(UserError, match=r"does not fit .*last\.bias is \(3,\) and not absent"):
        load_model(tmp_path / "run", f"{code}:Net")

    capsys.readouterr()
    for before, after, refusal in [
        ("/ 9", "/ 9  # A comment changes nothing.", ""),
        ("/ 9", "/ 8", "the network computes something else"),
        ("** 2", "** 4", "the loss computes something else"),
    ]:
        code.write_text(CODE.replace(before, after))
        assert train(root, tmp_path / "run", code=code, steps=2) == 2 * bool(refusal)
        assert refusal in capsys.readouterr().err


def test_init_starts_from_a_run_and_layers_keeps_the_rest(root, tmp_path):
    assert train(root, tmp_path, init=root / "run", layers="last", seed=1, evaluations=1) == 0
    start, tuned = (load_model(run, f"{root}/mine.py:Net") for run in (root / "run", tmp_path))
    jax.tree.map(np.testing.assert_array_equal, tuned.first, start.first)
    assert (tuned.last.kernel[...] != start.last.kernel[...]).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"network": "collections:OrderedDict"}, "give an NNX module"),
        ({"network": "curves", "init": "run"}, "that run trained Net"),
        ({"init": "mine.py"}, "only NAFNet loads its makers' files"),
        ({"init": "absent"}, "no file or folder absent"),
        ({"loss": "ssim"}, "set crop=16"),
        ({"network": "curves_denoise", "spread": True}, "set spread=False"),
        ({"network": "curves_denoise", "crop": 10}, "set crop=12"),
        ({"targets": "", "resample": "relight"}, "Relighting needs pairs"),
    ],
)
def test_mistakes_are_named(root, tmp_path, monkeypatch, capsys, change, message):
    monkeypatch.chdir(root)
    assert train(root, tmp_path, **change) == 2
    assert message in capsys.readouterr().err


def test_a_missing_grain_is_one_line(root, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "grain", None)
    assert train(root, tmp_path) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "Training needs grain" in line


def test_the_example_audits_and_prints_a_studys_table(root, capsys):
    example = Path(__file__).parents[2] / "examples/own_network.py"
    assert len(example.read_text().splitlines()) < 60
    runpy.run_path(str(example))["main"](**folders(root), steps=30, crop=8, folds=2)
    header, *rows = (line.split() for line in capsys.readouterr().out.splitlines()[-3:])
    assert [row[:3] for row in rows] == [["all", "none", "8"], ["all", "cardie", "8"]]
    assert float(rows[0][header.index("baseline_psnr")]) > 20
