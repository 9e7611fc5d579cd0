import doctest
import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

import cardie_jax
from cardie_jax.harness.presets import load_config, presets
from cardie_jax.harness.settings import settings_of
from cardie_jax.main import main
from tests.support import cardie, flat, save


@pytest.fixture
def photos(tmp_path):
    return save(tmp_path / "photos/a.png", flat(100)).parent


def test_no_config_lists_the_presets(capsys):
    assert main([]) == 0
    listed = capsys.readouterr().out
    assert all(f"  {name} " in listed for name in presets())


@pytest.mark.parametrize("preset", presets())
def test_every_setting_has_help(preset):
    assert [setting.name for setting in settings_of(load_config(preset)) if not setting.help] == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--config=audi"], "audit_paper"),
        (["--config=missing.py"], "no config 'missing.py'"),
        (["--config.inputs=x"], "--config=PRESET"),
        (["--config=audit"], "Set inputs"),
        (["--config=audit", "photos"], "--config.inputs="),
        (["--config=audit", "--inputs=x"], "inputs"),
        (["--config=audit", "--config.input=x"], "did you mean inputs?"),
        (["--config=audit", "--config.n_overs=many"], "n_overs"),
        (["--config=audit", "--config.hue.angle=hsv"], "true, paper, released"),
        (["--config=audit", "--config.inputs=nowhere"], "nowhere is not a folder"),
        (["--config=audit", "--config.inputs=."], "no images"),
        (["--config=audit", "--config.table=no.csv"], "no.csv"),
    ],
)
def test_a_mistake_is_one_line_with_status_2_and_leaves_nothing(
    tmp_path, monkeypatch, capsys, args, message
):
    monkeypatch.chdir(tmp_path)
    assert main(args) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_a_config_by_path_in_any_position_with_the_default_workdir(tmp_path, photos, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = Path(__file__).parents[1] / "configs/audit_paper.py"
    assert main(["--config.inputs", "photos", "--config", str(config), "--config.strict"]) == 0
    record = json.loads((tmp_path / "runs/audit_paper/cardie_run.json").read_text())
    assert {"inputs": str(photos), "strict": True, "hue.angle": "paper"}.items() <= record[
        "config"
    ].items()
    assert record["versions"]["jax"] == importlib.import_module("jax").__version__


def test_a_workdir_belongs_to_one_config(tmp_path, photos, capsys):
    out = tmp_path / "out"
    assert cardie("audit", out, inputs=photos) == 0
    assert cardie("audit", out, inputs=f"{photos}/", threads=1) == 0
    assert cardie("audit", out, inputs=photos, n_overs=2) == 2
    assert "n_overs was 3, not 2" in capsys.readouterr().err
    assert cardie("audit", out, "--overwrite", inputs=tmp_path / "typo") == 2
    assert (out / "report.html").exists()
    (out / "notes.txt").touch()
    assert cardie("enhance", out, "--overwrite", inputs=photos, operator="reinhard") == 0
    assert {p.name for p in out.glob("[!.]*")} == {
        "cardie_run.json",
        "images",
        "skipped.csv",
        "notes.txt",
    }


def test_users_files_are_never_written_to(tmp_path, photos):
    mine = save(tmp_path / "set/images/a.png", flat(7))
    before = mine.read_bytes()
    for inputs in (mine.parent, mine.parents[1], photos):
        assert (
            cardie("enhance", tmp_path / "set", "--overwrite", inputs=inputs, operator="noise") == 2
        )
    assert mine.read_bytes() == before


def test_overwriting_keeps_the_outputs_that_the_new_run_reads(tmp_path, photos):
    out = tmp_path / "out"
    assert cardie("enhance", out, inputs=photos, operator="noise") == 0
    assert (
        cardie(
            "evaluate", out, "--overwrite", inputs=photos, targets=photos, outputs=out / "images"
        )
        == 0
    )
    assert (out / "images/a.png").exists()


def test_a_workdir_inside_the_inputs_is_not_read(photos):
    for _ in range(2):
        assert cardie("enhance", photos / "out", inputs=photos, operator="noise") == 0
    assert [path.name for path in (photos / "out/images").rglob("*")] == ["a.png"]


def test_importing_is_light_and_help_loads_no_network(tmp_path):
    script = (
        "import sys, cardie_jax; assert 'numpy' not in sys.modules\n"
        "from cardie_jax.main import main, presets\n"
        "assert main([]) == 0 and 'jax' not in sys.modules\n"
        "for name in presets():\n"
        "    assert main([f'--config={name}', '--help']) == 0\n"
        "    assert main([f'--config={name}', '--config.typo=1']) == 2\n"
        "    assert 'flax' not in sys.modules, name\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", cardie_jax.__all__)
def test_public_names_load_and_their_examples_run(name):
    public = getattr(cardie_jax, name)
    if callable(public):
        assert public.__doc__
        context = vars(importlib.import_module(public.__module__))
        for example in doctest.DocTestFinder(recurse=False).find(public, name, globs=dict(context)):
            assert doctest.DocTestRunner().run(example).failed == 0


RECORD_V1 = {
    "version": 1,
    "task": "EnhanceConfig",
    "config": {"operator": "noise", "seed": 0},
    "versions": {"python": "3.11.7"},
    "writes": ["choices.csv", "images", "skipped.csv"],
}


def test_a_workdir_of_format_1_is_recognised(tmp_path, photos, capsys):
    save(tmp_path / "out/images/a.png", flat(7))
    record = tmp_path / "out/cardie_run.json"
    for version, seed, status, message in (
        (2, 0, 2, "upgrade"),
        (1, 5, 2, "seed was 0"),
        (1, 0, 0, ""),
    ):
        record.write_text(json.dumps(RECORD_V1 | {"version": version}))
        assert (
            cardie("enhance", record.parent, inputs=photos, operator="noise", seed=seed) == status
        )
        assert message in capsys.readouterr().err
