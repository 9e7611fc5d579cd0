"""Runs a command, alone or as one process of a job."""

import contextlib
import tempfile

from cardie_jax.files.hosts import ShareDone, continue_on_lead, from_lead, is_lead
from cardie_jax.harness.task import Task
from cardie_jax.harness.workdir import Workdir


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
