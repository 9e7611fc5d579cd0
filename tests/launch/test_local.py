import json
import os
import re
import shlex
import signal
import sys

import pytest

from tests.launch.machine import AWKWARD_ARGS, LAUNCH

# Stands in for cardie. Once both have started, process 1 runs the code in $ACT, if there is any,
# while process 0 hangs and, like JAX, ignores SIGTERM.
CARDIE = """
import json, os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
me = sys.argv[-1].removeprefix("--process_id=")
with open(me, "w") as file:
    json.dump({"args": sys.argv[1:], "pid": os.getpid()}, file)
os.rename(me, me + ".json")
if "ACT" in os.environ:
    while me == "1" and not os.path.exists("0.json"):
        time.sleep(0.01)
    exec(os.environ["ACT"]) if me == "1" else time.sleep(20) or sys.exit("left running")
"""


def local(machine, *args, program=CARDIE, **env):
    (machine.checkout / "cardie_jax/main.py").write_text(program)
    return machine.run(sys.executable, LAUNCH / "local.py", *args, cwd=machine.checkout, **env)


def started(machine):
    return [json.loads(path.read_text()) for path in sorted(machine.checkout.glob("*.json"))]


def test_every_process_gets_the_arguments_and_its_place_in_one_job(machine):
    assert local(machine, "--processes=3", "--", *AWKWARD_ARGS).returncode == 0
    received = [process["args"] for process in started(machine)]
    coordinator = received[0][-3]
    assert re.fullmatch(r"--coordinator=127\.0\.0\.1:\d+", coordinator)
    assert received == [
        [*AWKWARD_ARGS, coordinator, "--processes=3", f"--process_id={i}"] for i in range(3)
    ]


@pytest.mark.parametrize(
    ("act", "status"),
    [
        ("sys.exit(2)", 2),
        ("os.kill(os.getpid(), signal.SIGKILL)", 128 + signal.SIGKILL),
        ("os.kill(os.getppid(), signal.SIGINT)", 128 + signal.SIGINT),
        ("os.kill(os.getppid(), signal.SIGTERM)", 128 + signal.SIGTERM),
    ],
)
def test_a_failure_or_an_interrupt_ends_every_process(machine, act, status):
    done = local(machine, "--", "--config=audit", ACT=act)
    assert (done.returncode, done.stderr) == (status, "")
    assert len(started(machine)) == 2
    for process in started(machine):
        with pytest.raises(ProcessLookupError):
            os.kill(process["pid"], 0)


MISTAKE = """
import sys, time
if sys.argv[-1] not in {meeting}:
    time.sleep(20)
print("error: no such folder", file=sys.stderr)
sys.exit(2)
"""


@pytest.mark.parametrize("meeting", [(0, 1, 2), (0,), (2,)])
def test_a_mistake_is_printed_once_whichever_processes_meet_it(machine, meeting):
    program = MISTAKE.format(meeting=[f"--process_id={i}" for i in meeting])
    done = local(machine, "--processes=3", "--", "--config=audit", program=program)
    assert (done.returncode, done.stderr) == (2, "error: no such folder\n")


@pytest.mark.parametrize(
    ("gpus", "env", "on_gpus", "warned"),
    [
        (0, {}, False, False),
        (1, {}, False, True),
        (2, {}, True, False),
        (2, {"JAX_PLATFORMS": "cpu"}, False, False),
        (2, {"CUDA_VISIBLE_DEVICES": ""}, False, False),
        (4, {"CUDA_VISIBLE_DEVICES": "3"}, False, True),
        (4, {"CUDA_VISIBLE_DEVICES": "1,3"}, True, False),
    ],
)
def test_each_process_gets_a_gpu_if_there_are_enough(machine, gpus, env, on_gpus, warned):
    machine.mock("nvidia-smi", "echo 'GPU 0: NVIDIA L4 (UUID: GPU-0)'\n" * gpus or "exit 6")
    done = local(machine, "--dry-run", "--", "--config=audit", **env)
    devices = [shlex.split(line)[1] for line in done.stdout.splitlines()]
    assert devices == [
        f"JAX_LOCAL_DEVICE_IDS={i}" if on_gpus else "JAX_PLATFORMS=cpu" for i in range(2)
    ]
    assert ("using the CPU" in done.stderr) == warned


def test_a_dry_run_prints_a_command_that_works_and_starts_nothing(machine):
    printed = local(machine, "--processes=1", "--dry-run", "--", *AWKWARD_ARGS).stdout
    assert not started(machine)
    assert machine.run("sh", "-c", printed, cwd=machine.checkout).returncode == 0
    assert started(machine)[0]["args"][:-3] == AWKWARD_ARGS


@pytest.mark.parametrize("args", [["--processes=0", "--", "--config=audit"], ["--config=audit"]])
def test_a_mistake_starts_nothing(machine, args):
    assert local(machine, *args).returncode == 2
    assert not started(machine)
