"""Two real processes on loopback."""

import shutil
import socket
import subprocess
import sys

import pandas as pd
import pytest

from cardie_jax.models.recognition import resnet
from tests.support import BRIEF, cardie
from tests.tasks.labelled import class_folders, random_weights


@pytest.fixture
def job(tmp_path_factory, monkeypatch):
    """Starts two processes of a command, each after its own line of Python."""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "xla"))
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    started = []

    def run(preset, workdir, preludes=("", ""), **settings):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        flags = [f"--config={preset}", f"--workdir={workdir}", f"--coordinator=127.0.0.1:{port}"]
        flags += [f"--config.{name}={value}" for name, value in settings.items()]
        for number, prelude in enumerate(preludes):
            script = f"{prelude}\nfrom cardie_jax.main import run\nrun()"
            command = [
                sys.executable,
                "-c",
                script,
                *flags,
                "--processes=2",
                f"--process_id={number}",
            ]
            started.append(
                subprocess.Popen(
                    command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
                )
            )
        outputs = [process.communicate(timeout=240)[0] for process in started[-2:]]
        return [process.returncode for process in started[-2:]], outputs

    yield run
    for process in started:
        process.kill()


SMALL_SHARDS = "from cardie_jax.auditing import shards; shards.SHARD = 13\n"
DIES_IN_ITS_SECOND_SHARD = """
import os, signal
scan, calls = shards.join_batches, []
def dying(*args):
    calls.append(1)
    return os.kill(os.getpid(), signal.SIGKILL) if len(calls) == 2 else scan(*args)
shards.join_batches = dying
"""


def test_an_audit_survives_a_lost_process_and_equals_one_process(job, lit_set, tmp_path):
    inputs = shutil.copytree(lit_set / "inputs", tmp_path / "in")
    (inputs / "moon3.png").write_bytes(b"")
    settings = {"inputs": inputs, "targets": lit_set / "neutral"}
    preludes = [SMALL_SHARDS, SMALL_SHARDS + DIES_IN_ITS_SECOND_SHARD]
    statuses, _ = job("audit", tmp_path / "two", preludes, **settings)
    assert 0 not in statuses
    kept = {path: path.stat().st_mtime_ns for path in (tmp_path / "two/.cache/inputs").iterdir()}
    assert len(kept) == 2

    # Three shards are left, the last a short one, so that a process has none in the last round.
    statuses, outputs = job("audit", tmp_path / "two", [SMALL_SHARDS] * 2, **settings)
    assert statuses == [0, 0], outputs
    assert ["Report:" in output for output in outputs] == [True, False]
    assert "Gloo" not in "".join(outputs)
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    assert cardie("audit", tmp_path / "one", **settings) == 0
    for name in ("images.csv", "profile.json", "skipped.csv", "summary.json"):
        assert (tmp_path / "two" / name).read_bytes() == (tmp_path / "one" / name).read_bytes()


def test_a_mistake_that_one_process_meets_stops_both(job, lit_set, tmp_path):
    inputs = shutil.copytree(lit_set / "inputs", tmp_path / "in")
    (inputs / "ember9.png").write_bytes(b"")
    statuses, outputs = job(
        "audit", tmp_path / "out", [SMALL_SHARDS] * 2, inputs=inputs, strict=True
    )
    assert 0 not in statuses
    assert "error: ember9.png: the file is empty" in outputs[0]


DIES_IN_STEP_7 = """
import os, signal
from cardie_jax.training import loop
step = loop.Stepper.__call__
def dying(self, batch):
    return os.kill(os.getpid(), signal.SIGKILL) if self.state.step == 7 else step(self, batch)
loop.Stepper.__call__ = dying
"""


def test_training_survives_a_lost_process_and_agrees_with_one_process(job, lit_set, tmp_path):
    settings = BRIEF | {
        "network": "curves",  # HDRNet's slicing has kinks, at which rounding errors soon grow.
        "inputs": lit_set / "inputs",
        "targets": lit_set / "gamma",
        "data_dir": tmp_path / "tfds",
    }
    statuses, _ = job("train_hdrnet_small", tmp_path / "two", ["", DIES_IN_STEP_7], **settings)
    assert 0 not in statuses
    assert (tmp_path / "two/checkpoints/5").is_dir()
    statuses, outputs = job("train_hdrnet_small", tmp_path / "two", **settings)
    assert statuses == [0, 0], outputs
    assert cardie("train_hdrnet_small", tmp_path / "one", **settings) == 0
    two, one = (pd.read_csv(tmp_path / name / "metrics.csv") for name in ("two", "one"))
    pd.testing.assert_frame_equal(two, one, rtol=1e-4)


def test_a_sweep_equals_one_process(job, tmp_path):
    random_weights(tmp_path / "resnet18.safetensors", "resnet18", resnet.RENAMES, 3)
    settings = {"inputs": class_folders(tmp_path / "in", 3), "weights": tmp_path, "size": 32}
    settings |= {"conditions": "dark", "enhancers": "", "batch_size": 4}  # 4, 4 and 1 images.
    statuses, outputs = job("adverse", tmp_path / "two", **settings)
    assert statuses == [0, 0], outputs
    assert cardie("adverse", tmp_path / "one", **settings) == 0
    for name in ("results.csv", "changes.csv"):
        assert (tmp_path / "two" / name).read_bytes() == (tmp_path / "one" / name).read_bytes()
