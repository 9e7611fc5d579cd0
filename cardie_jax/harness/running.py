"""Runs a command from Python or from the command line, alone or as one process of a job."""

import abc
import contextlib
import tempfile
from pathlib import Path
from typing import Any, Protocol

from cardie_jax.files.hosts import ShareDone, continue_on_lead, from_lead, is_lead
from cardie_jax.harness.task import Task
from cardie_jax.harness.workdir import Workdir


class Writable(Protocol):
    """A command's result."""

    def write(self, workdir: Workdir) -> list[str]:
        """Writes the result's files, and returns the findings to print."""


class TaskWithResult[R: Writable](Task):
    """A command that is also a Python function, which returns its result."""

    @abc.abstractmethod
    def compute(self, workdir: Workdir | None) -> R:
        """Does the work. The workdir takes only caches, checkpoints and enhanced images."""

    def run(self, workdir: Workdir) -> list[str]:
        return self.compute(workdir).write(workdir)

    def call(self, root: str | Path | None, overwrite: bool, **arguments: Any) -> R:
        """The result of `compute` with `arguments`, which is written only if there is a `root`."""
        if root is None:
            return self.compute(None, **arguments)
        with Workdir(root, self, overwrite=overwrite, own=arguments.get("own")) as workdir:
            result = self.compute(workdir, **arguments)
            result.write(workdir)
        return result


def run_task(task: Task, root: str, overwrite: bool = False) -> list[str]:
    """The lines to print. Processes other than the lead get a scratch workdir, and print none."""
    opened: list[Workdir] = []
    try:
        from_lead(lambda: opened.append(Workdir(root, task, overwrite=overwrite)))
        with contextlib.ExitStack() as stack:
            if not opened:
                opened.append(Workdir(stack.enter_context(tempfile.TemporaryDirectory()), task))
            workdir = stack.enter_context(opened[0])
            if not task.shares_work:
                continue_on_lead()
            lines = task.run(workdir)
    except ShareDone:
        return []
    return [*map(workdir.with_final_paths, lines), *workdir.notes] if is_lead() else []
