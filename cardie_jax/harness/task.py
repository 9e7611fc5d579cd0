"""What every command has in common."""

import abc
import dataclasses
from typing import TYPE_CHECKING, ClassVar

from cardie_jax.harness.settings import Settings

if TYPE_CHECKING:
    from cardie_jax.harness.workdir import Workdir


@dataclasses.dataclass(init=False)
class Task(Settings, abc.ABC):
    """A command's settings. A config file's `get_config()` returns one."""

    writes: ClassVar[tuple[str, ...]]
    """The files and folders that the command may create in its workdir."""

    resumes: ClassVar[tuple[str, ...]] = ("checkpoints", "tensorboard", "metrics.csv", "runs")
    """The outputs, if it `writes` them, that a training fills as it goes, and resumes from."""
    shares_work: ClassVar[bool] = False
    """Whether all the processes of a job take part; otherwise the lead does it all."""
    runs_networks: ClassVar[bool] = True
    """Whether the command gains from `reuse_freed_memory`, which slows threads of small work."""

    @abc.abstractmethod
    def run(self, workdir: Workdir) -> list[str]:
        """Does the work, and returns the findings to print."""
