"""A run's progress: a bar on the terminal, `metrics.csv`, and events for TensorBoard."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import pandas as pd
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.summary import scalar

from cardie_jax.files.hosts import is_lead
from cardie_jax.files.parallel import progress
from cardie_jax.files.writing import write_table


class Log:
    """Starts afresh from a checkpoint's `history`, so that a resumed run has each step once.

    Only the lead writes, and only if there is a `workdir`. It writes in the caller's thread, so
    that a full disk stops the run with an error.
    """

    def __init__(
        self, workdir: Path | None, history: Sequence[dict[str, float]], steps: int
    ) -> None:
        self._workdir = workdir if is_lead() else None
        self._rows: list[dict[str, float]] = []
        done = int(history[-1]["step"]) if history else 0
        self.bar = progress(None, "Training", steps - done, "steps")
        self.bar.disable |= not is_lead()
        if self._workdir:
            (folder := self._workdir / "tensorboard").mkdir(exist_ok=True)
            for earlier in folder.glob("events.out.*"):
                earlier.unlink()
            self._events = EventsWriter(str(folder / "events"))
        for row in history:
            self.add(row)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()
        if self._workdir:
            self._events.close()

    def add(self, row: dict[str, float]) -> None:
        """Records the scalars of one `step`."""
        scalars = {name: value for name, value in row.items() if name != "step"}
        self.bar.set_postfix(scalars, refresh=False)
        if not self._workdir:
            return
        self._rows.append(row)
        write_table(self._workdir / "metrics.csv", pd.DataFrame(self._rows))
        for name, value in scalars.items():
            event = Event(wall_time=time.time(), step=int(row["step"]), summary=scalar(name, value))
            self._events.write_event(event)
        self._events.flush()
