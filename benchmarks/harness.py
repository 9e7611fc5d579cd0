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
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Timing(NamedTuple):
    """Seconds for one call."""

    best: float
    compile: float = 0.0
    """How much longer the first call took."""
    peak_gb: float | None = None

    def per(self, count: int) -> Timing:
        """The time of one of the `count` things that the call did."""
        return self._replace(best=self.best / count)


class Row(NamedTuple):
    """Our time beside a peer's for the same work. `must` and `goal` are speed-ups."""

    work: str
    peer: str
    ours: Timing
    theirs: Timing | None = None
    must: float | None = None
    goal: float | None = None
    note: str = ""

    def cells(self) -> list[str]:
        compiling = f"{self.ours.compile:.2g}" if self.ours.compile > 0.05 else ""
        peak = f"{self.ours.peak_gb:.2f}" if self.ours.peak_gb else ""
        compared = self._compared(self.theirs.best) if self.theirs else [""] * 3
        return [self.work, self.peer, f"{self.ours.best:.3g}", *compared, compiling, peak]

    def _compared(self, theirs: float) -> list[str]:
        ratio, targets = theirs / self.ours.best, {"must": self.must, "goal": self.goal}
        verdicts = [
            f"{k} {v:g}× {'met' if ratio >= v else 'MISSED'}" for k, v in targets.items() if v
        ]
        speed_up = f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"
        return [f"{theirs:.3g}", speed_up, ", ".join(filter(None, [*verdicts, self.note]))]


HEADER = ["Work", "Peer", "Ours, s", "Peer, s", "Speed-up", "Target", "Compile, s", "Peak, GB"]


def time_call(function: Callable[[], object], repeats: int = 5) -> Timing:
    """The best of `repeats` calls after a first one, waiting for their results.

    Quick calls go on until they have taken a tenth of a second, and slow ones stop after ten.
    """
    seconds: list[float] = []
    while sum(seconds[1:]) < (10 if len(seconds) <= repeats else 0.1):
        start = time.perf_counter()
        jax.block_until_ready(function())
        seconds.append(time.perf_counter() - start)
    best = min(seconds[1:])
    return Timing(best, seconds[0] - best)


def time_process(
    *args: object, repeats: int = 0, scratch: Path | None = None, status: int = 0
) -> Timing:
    """A whole Python process: first with an empty compilation cache, then `repeats` more times.

    The folder `scratch` is deleted before each run, which must end with `status`.
    """
    seconds, peak = [], 0.0
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(repeats + 1):
            if scratch:
                shutil.rmtree(scratch, ignore_errors=True)
            command = [sys.executable, "-c", _WATCH, sys.executable, *map(str, args)]
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
            if scratch:
                environment["TFDS_DATA_DIR"] = str(scratch / "prepared")
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            if done.returncode != status:
                raise RuntimeError(done.stderr[-2000:])
            took, resident = map(float, done.stdout.split())
            seconds.append(took)
            peak = max(peak, resident / (1e9 if sys.platform == "darwin" else 1e9 / 1024))
    best = min(seconds[1:] or seconds)
    return Timing(best, seconds[0] - best, peak)


def time_command(preset: str, repeats: int = 1, **settings: object) -> Timing:
    """`time_process` of one of our commands, each time from scratch."""
    flags = [f"--config.{name}={value}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as scratch:
        command = ["-m", "cardie_jax.main", f"--config={preset}", f"--workdir={scratch}/run"]
        return time_process(*command, *flags, repeats=repeats, scratch=Path(scratch))
