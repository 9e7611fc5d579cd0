"""Runs a command, alone or as one process of a job."""

import tempfile

from cardie_jax.files.hosts import ShareDone, continue_on_lead, from_lead, is_lead
from cardie_jax.harness.task import Task
from cardie_jax.harness.workdir import Workdir


def run_task(task: Task, root: str, overwrite: bool = False) -> list[str]:
    """The lines to print. Processes other than the lead get a scratch workdir, and print none."""
    opened: list[Workdir] = []
    try:
        from_lead(lambda: opened.append(Workdir(root, task, overwrite=overwrite)))
        if not task.shares_work:
            continue_on_lead()
        if not is_lead():
            with tempfile.TemporaryDirectory() as scratch:
                task.run(Workdir(scratch, task))
            return []
    except ShareDone:
        return []
    with opened[0] as workdir:
        return [
            line.replace(str(workdir.root), str(workdir.location)) for line in task.run(workdir)
        ]
