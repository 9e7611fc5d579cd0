"""The docs say what the code does. `python -m tests.test_docs` rewrites docs/settings.md."""

import inspect
import re
import runpy
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

import cardie_jax
from cardie_jax.harness.presets import load_config, presets
from cardie_jax.harness.settings import check_name, settings_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INTRODUCTION = """\
# Settings

Set one with `--config.NAME=VALUE`, or in Python as a keyword. Presets change some defaults:
`cardie --config=PRESET --help` shows a preset's own. A config file is Python whose `get_config()`
returns the settings, like those in `configs/`.
"""


def settings_page():
    rows, users = defaultdict(dict), defaultdict(list)
    for preset in presets():
        config = load_config(preset)
        for setting in settings_of(config):
            classes = type(setting.owner).__mro__
            home = next(c for c in classes if setting.field.name in inspect.get_annotations(c))
            value = setting.field.default
            default = f"{value:.4g}" if isinstance(value, float) else str(value)
            rows[home][setting.name] = (
                f"| `{setting.name}` | {default and f'`{default}`'} | {setting.help} |"
            )
            users[home].append(f"`{preset}`")
    sections = [
        f"\n## {inspect.getdoc(home).splitlines()[0].rstrip('.')}\n\n"
        f"For {', '.join(dict.fromkeys(users[home]))}.\n\n"
        "| Setting | Default | Meaning |\n|---|---|---|\n" + "\n".join(lines.values()) + "\n"
        for home, lines in rows.items()
    ]
    return INTRODUCTION + "".join(sections)


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_page()


def test_every_public_name_is_in_the_reference():
    text = (ROOT / "docs/python.md").read_text()
    assert [name for name in cardie_jax.__all__ if not re.search(rf"`{name}\b", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for preset, rest in re.findall(r"--config=([a-z_]+)\b(?![/.])(.*)", text):
        config = load_config(preset)
        for name in re.findall(r"--config\.([a-z_.0-9]+)", rest):
            check_name(config, name)
    for target, _, anchor in re.findall(r"\]\(([\w./]*)(#([\w-]+))?\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.fixture
def folders(lit_set, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "low").symlink_to(lit_set / "inputs")
    (tmp_path / "high").symlink_to(lit_set / "gamma")
    for label, light in enumerate(("ember", "moon")):
        (tmp_path / f"classes/{label}").mkdir(parents=True)
        shutil.copy(lit_set / f"inputs/{light}0.png", tmp_path / f"classes/{label}")


@pytest.mark.parametrize("page", ["README.md", "docs/audit.md", "docs/python.md"])
def test_the_examples_run(page, folders):
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)), names)
    assert len(names["result"].images) == 60


def test_the_example_loop_learns(folders, capsys):
    runpy.run_path(str(ROOT / "examples/own_loop.py"))["main"](Path("low"), Path("high"))
    scores = [float(score) for score in re.findall(r"([\d.]+) dB", capsys.readouterr().out)]
    assert scores[-1] > scores[0] + 15


if __name__ == "__main__":
    (ROOT / "docs/settings.md").write_text(settings_page())
