"""A run's progress: a bar on the terminal, `metrics.csv`, and events for TensorBoard."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import pandas as pd
from tensorboardX import SummaryWriter
from tqdm import tqdm

from cardie_jax.files.hosts import is_lead
from cardie_jax.files.writing import write_table


class Log:
    """Starts afresh from a checkpoint's `history`, so that a resumed run has each step once."""

    def __init__(self, workdir: Path, history: Sequence[dict[str, float]], steps: int) -> None:
        self._leads = is_lead()
        self._workdir = workdir
        self._rows: list[dict[str, float]] = []
        done = history[-1]["step"] if history else 0
        self.bar = tqdm(
            desc="Training",
            total=steps,
            initial=done,
            unit=" steps",
            delay=1,
            disable=not self._leads,
        )
        if self._leads:
            shutil.rmtree(workdir / "tensorboard", ignore_errors=True)
            self._events = SummaryWriter(str(workdir / "tensorboard"), flush_secs=5)
        for row in history:
            self.add(row)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()
        if self._leads:
            self._events.close()

    def add(self, row: dict[str, float]) -> None:
        """Records the scalars of one `step`."""
        if not self._leads:
            return
        self._rows.append(row)
        write_table(self._workdir / "metrics.csv", pd.DataFrame(self._rows))
        scalars = {name: value for name, value in row.items() if name != "step"}
        for name, value in scalars.items():
            self._events.add_scalar(name, value, row["step"])
        self.bar.set_postfix(scalars, refresh=False)
