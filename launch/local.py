"""Runs one command as a job of several processes on this machine, joined over loopback.

python launch/local.py --processes=2 -- --config=audit --config.inputs=photos/ --workdir=out
"""

import argparse
import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time

_LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 1.0  # For the others to say why they stop, before they are killed.
_POLL_SECONDS = 0.05
_EXPLAINED = 2, 130  # The statuses of a mistake and of Ctrl-C, which each process reports.


def main() -> int:
    """Runs the command line, and returns its exit status."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--processes", type=int, default=2, help="how many (default: 2)")
    parser.add_argument("--dry-run", action="store_true", help="print the commands and stop")
    parser.add_argument("args", nargs="+", metavar="-- ARG", help="cardie's own arguments")
    options = parser.parse_args()
    if options.processes < 1:
        parser.error("--processes must be at least 1")
    commands = job_commands(options.processes, options.args)
    if options.dry_run:
        print(*map(shlex.join, commands), sep="\n")
        return 0
    return supervise(commands)


def job_commands(processes: int, args: list[str]) -> list[list[str]]:
    """Each process's command."""
    cardie = [sys.executable, "-m", "cardie_jax.main", *args]
    job = [f"--coordinator={_LOOPBACK}:{_free_port()}", f"--processes={processes}"]
    return [
        ["env", *devices, *cardie, *job, f"--process_id={i}"]
        for i, devices in enumerate(_device_variables(processes))
    ]


def supervise(commands: list[list[str]]) -> int:
    """Runs the commands together, and returns the job's exit status.

    All meet the same mistakes, so only the first writes to stderr as it goes. What the others
    wrote is shown if the job fails and the first has not said why.
    """
    failures: list[int] = []  # As `Popen.returncode`, where a signal is negative.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: failures.append(-number))
    started: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryFile("a+b") as held:
        try:
            for command in commands:
                started.append(subprocess.Popen(command, stderr=held if started else None))
            _wait(started, failures)
        finally:
            _end(started)
        if failures and started[0].returncode not in _EXPLAINED:
            held.seek(0)
            sys.stderr.buffer.writelines(held)
    status = failures[0] if failures else 0
    return 128 - status if status < 0 else status


def _wait(running: list[subprocess.Popen[bytes]], failures: list[int]) -> None:
    """Until all have succeeded, or a failure or a signal has been added to `failures`."""
    while running and not failures:
        time.sleep(_POLL_SECONDS)
        ended = [process for process in running if process.poll() is not None]
        failures.extend(process.returncode for process in ended if process.returncode)
        running = [process for process in running if process not in ended]


def _end(processes: list[subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())
        process.kill()  # JAX takes SIGTERM for a notice of preemption, and carries on.
        process.wait()


def _device_variables(processes: int) -> list[list[str]]:
    """The variables that give each process a GPU of its own, or else put all on the CPU."""
    gpus = _count_gpus()
    if gpus >= processes:
        return [[f"JAX_LOCAL_DEVICE_IDS={i}", "NCCL_SOCKET_IFNAME=lo"] for i in range(processes)]
    if gpus:
        print(f"{processes} processes but {gpus} GPU(s): using the CPU.", file=sys.stderr)
    return [["JAX_PLATFORMS=cpu"]] * processes


def _count_gpus() -> int:
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return 0
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return sum(name not in ("", "-1") for name in visible.split(","))
    try:
        listed = subprocess.check_output(["nvidia-smi", "--list-gpus"], text=True)
    except OSError, subprocess.CalledProcessError:
        return 0
    return sum(line.startswith("GPU ") for line in listed.splitlines())


def _free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as server:
        return server.getsockname()[1]


if __name__ == "__main__":
    sys.exit(main())
