"""Random sequences of runs, failures and edits in one workdir never cost the user a file."""

import contextlib
import dataclasses
import itertools
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from cardie_jax import UserError
from cardie_jax.files.writing import write_bytes
from cardie_jax.harness import outputs
from cardie_jax.harness.running import run_task
from cardie_jax.harness.task import Task
from tests.support import cardie, contents, flat, save

SERIAL = itertools.count()


@dataclasses.dataclass(init=False)
class Toy(Task):
    """Writes `files`, and calls `meanwhile` halfway."""

    variant: int = 0

    def run(self, workdir):
        for number, name in enumerate(self.files()):
            write_bytes(workdir / name, f"run {next(SERIAL)}".encode())
            if number == 1:
                type(self).meanwhile()
        return []


class Pictures(Toy):
    writes = ("images", "skipped.csv")

    def files(self):
        return ["images/a.png", f"images/deep/{self.variant}.png", "skipped.csv"]


class Tables(Toy):
    writes = ("images.csv", "skipped.csv", "report.html")

    def files(self):
        return self.writes


class Training(Toy):
    resumes = ("checkpoints", "metrics.csv")
    writes = (*resumes, "report.html")

    def files(self):
        return [f"checkpoints/{self.variant}/state/data", "metrics.csv", "report.html"]


USERS_NAMES = [
    "notes.txt",
    "images/mine.png",
    "images/a.png",
    "images/deep",
    "images/deep/1.png",
    "images.csv",
    "report.html",
    "metrics.csv",
    "checkpoints/notes.txt",
    "checkpoints/0/notes.txt",
    "checkpoints/0/state/data",
]


def fail():
    raise OSError("the disk is full")


class OneWorkdir(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root, self.users = Path(tempfile.mkdtemp()).resolve() / "out", {}

    def teardown(self):
        shutil.rmtree(self.root.parent)

    @rule(name=st.sampled_from(USERS_NAMES))
    def the_user_writes(self, name):
        with contextlib.suppress(FileExistsError, IsADirectoryError, NotADirectoryError):
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content := f"user {next(SERIAL)}".encode())
            self.users[name] = content

    @rule(name=st.sampled_from(USERS_NAMES))
    def the_user_deletes(self, name):
        if (self.root / name).is_file():
            (self.root / name).unlink()
            self.users.pop(name, None)

    @rule(
        kind=st.sampled_from([Pictures, Tables, Training]),
        variant=st.integers(0, 1),
        overwrite=st.booleans(),
        ending=st.sampled_from(["success", "success", "failure", "cut commit", "edit meanwhile"]),
        moves=st.integers(0, 3),
    )
    def a_command_runs(self, kind, variant, overwrite, ending, moves):
        def move_a_few(source, destination):
            return move(source, destination) if next(count) < moves else fail()

        def edit():
            self.the_user_writes(USERS_NAMES[[1, 2, 5, 6][moves]])

        task, count, move = kind(variant=variant), itertools.count(), outputs._move
        kind.meanwhile = {"failure": fail, "edit meanwhile": edit}.get(ending, lambda: None)
        was_whole = not list(self.root.glob(f"{outputs.STAGING}/*"))
        before = contents(self.root)
        try:
            with mock.patch.object(
                outputs, "_move", move_a_few if ending == "cut commit" else move
            ):
                run_task(task, str(self.root), overwrite)
        except UserError, OSError:
            replaces = kind is not Training or (overwrite and "cardie_run.json" in before)
            if was_whole and replaces and ending in ("success", "failure"):
                assert contents(self.root) == before
            return
        after = contents(self.root)
        assert after.keys() - self.users.keys() == {*task.files(), "cardie_run.json"}
        assert all(after[name] != before.get(name) for name in task.files())

    @invariant()
    def the_users_files_are_as_they_left_them(self):
        assert {name: (self.root / name).read_bytes() for name in self.users} == self.users


TestOneWorkdir = OneWorkdir.TestCase
TestOneWorkdir.settings = settings(max_examples=60, stateful_step_count=14)


@pytest.mark.parametrize("seed", range(2))
def test_real_commands_in_any_order_keep_the_users_files(tmp_path, seed):
    rng, out, users = np.random.default_rng(seed), tmp_path / "out", {}
    good = save(tmp_path / "good/a.png", flat(100)).parent
    (bad := tmp_path / "bad").mkdir()
    (bad / "a.png").write_bytes(b"no image")
    statuses = set()
    for _ in range(16):
        files = sorted(contents(out).keys() - {"cardie_run.json"})
        if (action := rng.random()) < 0.25:
            name = rng.choice([*files, "images/mine.png", "notes.txt"])
            write_bytes(out / name, users.setdefault(name, rng.bytes(8)))
        elif action < 0.4:
            for name in list(users):
                (out / name).unlink()
                del users[name]
        else:
            inputs = [good, good, good, bad, out / "images"][rng.integers(5)]
            preset, more = [
                ("audit", {}),
                ("enhance", {"operator": rng.choice(["dark", "fog"])}),
                (
                    "evaluate",
                    {"targets": save(tmp_path / "t/a.png", flat(9)).parent, "outputs": good},
                ),
            ][rng.choice(3, p=[0.15, 0.7, 0.15])]
            flags = ["--overwrite"] * (rng.random() < 0.8)
            statuses.add(cardie(preset, out, *flags, inputs=inputs, **more))
        assert {name: (out / name).read_bytes() for name in users} == users
    assert statuses == {0, 2}
