"""A scratch machine whose PATH holds only mocks and basic tools, so no real client can be run."""

import shutil
import subprocess
from pathlib import Path

LAUNCH = Path(__file__).parents[2] / "launch"
AWKWARD_ARGS = [
    "--config=audit",
    "--workdir=gs://bucket/my run",
    '--config.inputs=Zoë\'s  "best" photos; touch injected',
    "--config.targets=$(touch injected) `touch injected` $HOME * ~ & \\' \\\\ !x\nline two\n",
    "",
    "--",
    "--dry-run",
]
_TOOLS = ["bash", "cp", "dirname", "env", "gzip", "mkdir", "mktemp", "rm", "sed", "sh", "tar"]
_PROJECT_FILES = [
    *("README.md", "constraints.txt", "pyproject.toml", "setup.py"),
    *("cardie_jax/__init__.py", "configs/mine.py", "runs/audit/images.csv"),
]


class Machine:
    def __init__(self, home):
        self.home, self.bin, self.checkout = home, home / "bin", home / "my checkout"
        self.bin.mkdir()
        for tool in _TOOLS:
            (self.bin / tool).symlink_to(shutil.which(tool))
        shutil.copytree(LAUNCH, self.checkout / "launch")
        for name in _PROJECT_FILES:
            (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
            (self.checkout / name).touch()
        self.env = {"PATH": str(self.bin), "HOME": str(home), "TMPDIR": str(home)}

    def mock(self, name, then="", folder=None):
        """Adds a program that records its arguments, and then runs the shell code `then`."""
        path = (folder or self.bin) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        record = f"printf '%s\\0' \"$@\" END-OF-CALL >> '{self.home}/{name}.calls'"
        path.write_text(f"#!/usr/bin/env bash\n{record}\n{then}\n")
        path.chmod(0o755)
        return path

    def calls(self, name):
        """The arguments of each call to a mock."""
        path = self.home / f"{name}.calls"
        calls = path.read_text("utf-8").split("END-OF-CALL\0") if path.exists() else []
        return [call.split("\0")[:-1] for call in calls[:-1]]

    def run(self, *command, cwd=None, **env):
        return subprocess.run(
            command,
            cwd=cwd or self.home,
            env=self.env | env,
            capture_output=True,
            encoding="utf-8",
            timeout=60,
        )

    def launch(self, script, *args, **env):
        return self.run(self.checkout / "launch" / script, *args, **env)
