import subprocess
import sysconfig
from pathlib import Path

import pytest
import yaml

from tests.launch.machine import AWKWARD_ARGS, LAUNCH

SHELLCHECK = Path(sysconfig.get_path("scripts")) / "shellcheck"
LAUNCHERS = {
    "sky": ["skypilot.sh", "gpu"],
    "gcloud": ["tpu_vm.sh", "my-tpu"],
    "sbatch": ["slurm.sh"],
}
# Plays one host of a TPU, whose home is ~/host.
GCLOUD = """
mkdir -p ~/host && cd ~/host
case $4 in
  scp) cp "$5" "${6#*:}" ;;
  ssh) sh -c "${6#--command=}" ;;
esac
"""


def read_task(name):
    return yaml.safe_load((LAUNCH / f"skypilot/{name}.yaml").read_text())


def test_scripts_pass_shellcheck(tmp_path):
    for name in ("gpu", "tpu"):
        task = read_task(name)
        (tmp_path / f"{name}.sh").write_text(f"#!/bin/bash\n{task['setup']}\n{task['run']}\n")
    scripts = [*LAUNCH.glob("*.sh"), *LAUNCH.glob("*.sbatch"), *tmp_path.iterdir()]
    subprocess.run([SHELLCHECK, "--external-sources", *scripts], cwd=LAUNCH.parent, check=True)


@pytest.mark.parametrize(
    ("name", "extra", "flags"), [("gpu", "cuda", []), ("tpu", "tpu", ["--distributed"])]
)
def test_a_skypilot_task_installs_and_gets_the_arguments_intact(machine, name, extra, flags):
    machine.mock("sky")
    machine.mock("uv")
    machine.mock("cardie", folder=machine.checkout / ".venv/bin")
    assert machine.launch("skypilot.sh", name, "--name", "a b", "--", *AWKWARD_ARGS).returncode == 0
    ((*command, env, option, value),) = machine.calls("sky")
    path = machine.checkout / f"launch/skypilot/{name}.yaml"
    assert command == ["jobs", "launch", str(path), f"--workdir={machine.checkout}"]
    assert (option, value) == ("--name", "a b")

    task, args = read_task(name), env.removeprefix("--env=CARDIE_ARGS=")
    for step in ("setup", "run"):
        done = machine.run("bash", "-c", task[step], cwd=machine.checkout, CARDIE_ARGS=args)
        assert (done.returncode, done.stderr) == (0, "")
    assert machine.calls("uv")[-1][-1] == f".[{extra},gcs,s3]"
    assert machine.calls("cardie") == [[*flags, *AWKWARD_ARGS]]


def test_a_tpu_vm_gets_the_code_and_the_arguments_intact(machine):
    remote = machine.home / "host/cardie"
    machine.mock("gcloud", GCLOUD)
    machine.mock("uv")
    machine.mock("cardie", "exit 7", folder=remote / ".venv/bin")
    done = machine.launch("tpu_vm.sh", "my-tpu", "--zone=z", "--", *AWKWARD_ARGS)
    assert (done.returncode, done.stderr) == (7, "")
    assert [call[-2:] for call in machine.calls("gcloud")] == [["--worker=all", "--zone=z"]] * 3
    assert (remote / "configs/mine.py").exists() and not (remote / "runs").exists()
    assert machine.calls("uv")[-1][-1] == ".[tpu,gcs,s3]"
    assert machine.calls("cardie") == [["--distributed", *AWKWARD_ARGS]]
    assert not list(machine.home.glob("tmp.*"))


def test_a_tpu_vm_does_not_start_after_a_failed_install(machine):
    machine.mock("gcloud", GCLOUD)
    machine.mock("uv", "exit 5")
    assert machine.launch("tpu_vm.sh", "my-tpu", "--", "--config=demo").returncode == 5
    assert len(machine.calls("gcloud")) == 2


@pytest.mark.parametrize(
    ("env", "flags"), [({}, []), ({"SLURM_CPUS_PER_TASK": "8"}, ["--cpus-per-task=8"])]
)
def test_slurm_tasks_get_the_arguments_intact(machine, env, flags):
    machine.mock("sbatch", 'bash "${@:2}"')
    machine.mock("srun")
    cardie = machine.mock("cardie", folder=machine.checkout / ".venv/bin")
    assert machine.launch("slurm.sh", "--nodes=2", "--", *AWKWARD_ARGS, **env).returncode == 0
    assert machine.calls("sbatch")[0][0] == "--nodes=2"
    assert machine.calls("srun") == [
        ["--kill-on-bad-exit=1", *flags, str(cardie), "--distributed", *AWKWARD_ARGS]
    ]


def test_install_fetches_uv_only_if_it_is_missing(machine):
    uv = machine.mock("uv", folder=machine.home / "download")
    machine.mock("python3", f"mkdir -p .venv-uv/bin && cp '{uv}' .venv-uv/bin")
    for _ in range(2):
        assert machine.launch("install.sh", "cuda").returncode == 0
    assert len(machine.calls("python3")) == 1
    assert [call[0] for call in machine.calls("uv")] == ["venv", "pip"] * 2


@pytest.mark.parametrize("client", LAUNCHERS)
def test_a_dry_run_prints_the_real_commands_and_runs_none(machine, client):
    machine.mock(client)
    machine.mock("cardie")
    (machine.bin / "mktemp").unlink()
    machine.mock("mktemp", "echo ~/archive")
    printed = machine.launch(*LAUNCHERS[client], "--dry-run", "--", *AWKWARD_ARGS).stdout
    assert not machine.calls(client)

    assert machine.run("sh", "-ec", printed).returncode == 0
    pasted = machine.calls(client)
    assert machine.launch(*LAUNCHERS[client], "--", *AWKWARD_ARGS).returncode == 0
    assert pasted and machine.calls(client) == pasted * 2


@pytest.mark.parametrize("client", LAUNCHERS)
def test_help_shows_the_usage(machine, client):
    script = LAUNCHERS[client][0]
    done = machine.launch(script, "--help")
    assert done.returncode == 0
    assert f"launch/{script} " in done.stdout and "shellcheck" not in done.stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("skypilot.sh gpu --config=audit", "after --"),
        ("skypilot.sh cpu -- --config=audit", "gpu or tpu"),
        ("skypilot.sh gpu -- --config=audit --workdir=out", "--workdir=gs://"),
        ("skypilot.sh gpu -- --workdir=s3://b --overwrite", "new --workdir"),
        ("skypilot.sh gpu -- --workdir s3://b", "sky is not on PATH"),
        ("tpu_vm.sh --zone=z -- --config=audit", "Name the TPU"),
        ("slurm.sh -- --config=audit --overwrite", "new --workdir"),
        ("slurm.sh -- --config=audit", "cardie is not installed"),
    ],
)
def test_a_mistake_is_one_line_with_status_2(machine, command, message):
    done = machine.launch(*command.split())
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and message in line
