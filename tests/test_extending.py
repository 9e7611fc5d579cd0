"""The code of docs/extending.md runs."""

import re
from pathlib import Path

import numpy as np
import pytest

from cardie_jax.imaging.measures import features
from tests.support import flat, save, scene

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_a_network_a_loss_an_enhancer_and_a_condition_need_no_change_to_the_package(
    tmp_path, monkeypatch, rng
):
    monkeypatch.chdir(tmp_path)
    for i in range(8):
        save(tmp_path / f"high/{i}.png", photo := scene(rng))
        save(tmp_path / f"low/{i}.png", photo // 2)
    for label, color in enumerate([(200, 99, 0), (0, 99, 200)]):
        save(tmp_path / f"classes/{label}/a.png", flat(color))
    exec("\n".join(blocks("python")), names := {})
    assert names["run"].history["loss"].is_monotonic_decreasing
    results = names["sweep"].results.set_index(["condition", "enhancer"])["top1"]
    assert results["dusk", "double"] == 100 and ("dusk", "net") in results


def test_a_descriptor_is_added_in_one_file():
    source = Path(features.__file__).read_text()
    for diff in blocks("diff"):
        context, added = (line[1:] for line in diff.splitlines())
        assert source.count(context) == 1
        source = source.replace(context, f"{context}\n{added}")
    exec(source, patched := {})
    values = np.asarray(patched["features"](flat((204, 102, 51))))
    assert dict(zip(patched["FEATURES"], values, strict=True))["saturation"] == pytest.approx(0.6)
