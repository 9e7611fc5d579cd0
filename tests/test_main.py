import dataclasses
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
from tests.support import flat, save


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


@pytest.mark.parametrize("settings", [{"n_overs": (3, 4)}, {"n_overs": 2.5}, {"strict": "no"}])
def test_a_value_of_the_wrong_type_is_named(photos, settings):
    with pytest.raises(cardie_jax.UserError, match=f"{next(iter(settings))} must be"):
        cardie_jax.audit(photos, **settings)


def test_config_files_set_grouped_settings_by_their_own_names():
    config = load_config("train_hdrnet")
    config.steps, config.hue.window = 7, 30.0
    changed = dataclasses.replace(config, seed=3)
    assert (changed.steps, changed.seed, changed.hue.window, config.seed) == (7, 3, 30.0, 0)
    assert changed.experiment.training.steps == 7
    with pytest.raises(cardie_jax.UserError, match="did you mean steps"):
        config.stpes = 1


@pytest.mark.parametrize("preset", presets())
def test_no_two_settings_share_a_name(preset):
    names = [setting.name for setting in settings_of(load_config(preset))]
    assert len(names) == len(set(names))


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
