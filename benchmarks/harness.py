"""Timing, and the row that every benchmark reports."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax

# A child inherits its parent's peak memory, so a small process in between takes the measures.
_WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Timing(NamedTuple):
    """Seconds for one call."""

    best: float
    compile: float = 0.0
    """How much longer the first call took."""
    peak_gb: float | None = None


class Row(NamedTuple):
    """Our time beside a peer's for the same work. `must` and `goal` are speed-ups."""

    work: str
    peer: str
    ours: Timing
    theirs: Timing
    must: float | None = None
    goal: float | None = None

    def cells(self) -> list[str]:
        ratio = self.theirs.best / self.ours.best
        targets = {"must": self.must, "goal": self.goal}
        verdicts = [
            f"{k} {v:g}× {'met' if ratio >= v else 'MISSED'}" for k, v in targets.items() if v
        ]
        seconds = [f"{value:.3g}" for value in (self.ours.best, self.theirs.best)]
        compiling = f"{self.ours.compile:.2g}" if self.ours.compile > 0.05 else ""
        peak = f"{self.ours.peak_gb:.2f}" if self.ours.peak_gb else ""
        speed_up = f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"
        return [self.work, self.peer, *seconds, speed_up, ", ".join(verdicts), compiling, peak]


HEADER = ["Work", "Peer", "Ours, s", "Peer, s", "Speed-up", "Target", "Compile, s", "Peak, GB"]


def time_call(function: Callable[[], object], repeats: int = 5) -> Timing:
    """The best of `repeats` calls after a first one, waiting for their results."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        jax.block_until_ready(function())
        seconds.append(time.perf_counter() - start)
    best = min(seconds[1:] or seconds)
    return Timing(best, seconds[0] - best)


def time_process(*args: str | Path, repeats: int = 0, scratch: Path | None = None) -> Timing:
    """A whole Python process: first with an empty compilation cache, then `repeats` more times.

    The folder `scratch` is deleted before each run.
    """
    seconds, peak = [], 0.0
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(repeats + 1):
            if scratch:
                shutil.rmtree(scratch, ignore_errors=True)
            command = [sys.executable, "-c", _WATCH, sys.executable, *map(str, args)]
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr[-2000:])
            took, resident = map(float, done.stdout.split())
            seconds.append(took)
            peak = max(peak, resident / (1e9 if sys.platform == "darwin" else 1e9 / 1024))
    best = min(seconds[1:] or seconds)
    return Timing(best, seconds[0] - best, peak)


def time_command(preset: str, repeats: int = 1, **settings: object) -> Timing:
    """`time_process` of one of our commands, each time from scratch."""
    flags = [f"--config.{name}={value}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as workdir:
        command = ["-m", "cardie_jax.main", f"--config={preset}", f"--workdir={workdir}"]
        return time_process(*command, *flags, repeats=repeats, scratch=Path(workdir))
