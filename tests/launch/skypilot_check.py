"""Checks the tasks and their launcher with SkyPilot's own code, offline: `make skypilot`.

SkyPilot is too large for the default environment, so this file's name keeps it out of `make test`.
"""

import socket

import pytest
import yaml

from tests.launch.machine import AWKWARD_ARGS, LAUNCH

TASKS = sorted(path.stem for path in LAUNCH.glob("skypilot/*.yaml"))


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path_factory):
    """Must come before SkyPilot is imported, which is why the tests import it themselves."""

    def refuse(*args, **kwargs):
        pytest.fail(f"SkyPilot tried the network: {args}")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket.socket, "connect_ex", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setenv("SKYPILOT_DISABLE_USAGE_COLLECTION", "1")
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp()))


def validate(task):
    import jsonschema
    from sky.utils import schemas

    jsonschema.validate(task, schemas.get_task_schema())
    jsonschema.validate(task["resources"], schemas.get_resources_schema())


@pytest.mark.parametrize("name", TASKS)
def test_a_task_fits_the_schemas_and_a_misspelt_one_does_not(name):
    from jsonschema import ValidationError
    from sky.utils import registry

    task = yaml.safe_load((LAUNCH / f"skypilot/{name}.yaml").read_text())
    validate(task)
    with pytest.raises(ValidationError, match="use_spots"):
        validate(task | {"resources": task["resources"] | {"use_spots": True}})
    strategy = task["resources"]["job_recovery"]["strategy"]
    assert registry.JOBS_RECOVERY_STRATEGY_REGISTRY.from_str(strategy)


@pytest.mark.parametrize("name", TASKS)
def test_skypilot_parses_the_command_and_passes_the_arguments_on(machine, name):
    from sky.client.cli.command import jobs_launch
    from sky.skylet.log_lib import make_task_bash_script

    machine.mock("sky")
    options = ["--gpus=A100:4", "--infra=gcp/us-east5", "--no-use-spot", "--detach-run", "--yes"]
    machine.launch("skypilot.sh", name, *options, "--", *AWKWARD_ARGS)
    (call,) = machine.calls("sky")
    parsed = jobs_launch.make_context("launch", call[2:]).params
    assert parsed["workdir"] == str(machine.checkout)

    (path,) = parsed["entrypoint"]
    task = yaml.safe_load((machine.checkout / path).read_text())
    machine.mock("cardie", folder=machine.home / "sky_workdir/.venv/bin")
    machine.run("bash", "-c", make_task_bash_script(task["run"], dict(parsed["env"])))
    assert machine.calls("cardie")[0][-len(AWKWARD_ARGS) :] == AWKWARD_ARGS
