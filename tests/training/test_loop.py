import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cardie_jax.errors import UserError
from cardie_jax.training.checkpoints import load_model
from cardie_jax.training.step import WeightedMean
from tests.training import toy


def weights(model):
    state = nnx.state(model, (nnx.Param, nnx.BatchStat))
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(state)])


def start(workdir, *options, devices=1):
    flags = {
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count={devices}",
    }
    command = [sys.executable, "-m", "tests.training.toy", str(workdir), *options]
    return subprocess.Popen(command, env=os.environ | flags, cwd=Path(__file__).parents[2])


def scripted(*scores):
    """Validation that gives these scores and then interrupts the run."""
    remaining, seen = list(scores), []

    def validate(model):
        if not remaining:
            raise KeyboardInterrupt
        seen.append(weights(model))
        return {"score": remaining.pop(0)}

    return validate, seen


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    return workdir, toy.run(workdir)


def test_a_classifier_learns_and_loads_in_inference_mode(undisturbed):
    workdir, trained = undisturbed
    assert trained.history.step.tolist() == [10, 20, 30]
    assert trained.history.validation_accuracy.max() >= 0.9
    loaded = load_model(workdir, network=toy.build)
    np.testing.assert_array_equal(weights(loaded), weights(trained.model))
    np.testing.assert_allclose(loaded(toy.FEATURES[:1]), trained.model(toy.FEATURES)[:1], atol=1e-5)


def test_a_finished_run_is_not_trained_again(undisturbed):
    workdir, trained = undisturbed
    again = toy.run(workdir, toy.problem(validate=scripted()[0]))
    np.testing.assert_array_equal(weights(again.last.model), weights(trained.last.model))


def test_a_run_killed_while_saving_ends_with_the_same_weights_and_logs(undisturbed, tmp_path):
    assert start(tmp_path, "die").wait(120) == -signal.SIGKILL
    saved = sorted(path.name for path in (tmp_path / "checkpoints").iterdir())
    assert saved == ["10", "20.orbax-checkpoint-tmp"]

    resumed, expected = toy.run(tmp_path), undisturbed[1]
    np.testing.assert_array_equal(weights(resumed.last.model), weights(expected.last.model))
    np.testing.assert_array_equal(weights(resumed.model), weights(expected.model))
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["30"]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "metrics.csv"), expected.history)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    np.testing.assert_allclose(
        [(e.step, e.value) for e in events], expected.history[["step", "loss"]]
    )


def test_a_run_on_two_devices_carries_on_with_one(undisturbed, tmp_path):
    assert start(tmp_path, "die", devices=2).wait(120) == -signal.SIGKILL
    resumed = toy.run(tmp_path).last.model
    np.testing.assert_allclose(weights(resumed), weights(undisturbed[1].last.model), atol=1e-4)


def test_two_processes_carry_on_a_run_that_only_the_lead_can_see(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        toy.run(tmp_path / "0", toy.problem(validate=scripted(0.0)[0]))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    processes = [start(tmp_path / str(rank), port, str(rank)) for rank in range(2)]
    try:
        assert [process.wait(120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    together, alone = load_model(tmp_path / "0", network=toy.build), toy.run(tmp_path / "one").model
    np.testing.assert_allclose(weights(together), weights(alone), atol=1e-4)
    assert not (tmp_path / "1").exists()


def test_the_best_model_survives_an_interruption(tmp_path):
    validate, seen = scripted(np.nan, 5.0)
    with pytest.raises(KeyboardInterrupt):
        toy.run(tmp_path, toy.problem(validate=validate))
    trained = toy.run(tmp_path, toy.problem(validate=scripted(4.0)[0]))
    assert trained.best_step == 20
    np.testing.assert_array_equal(weights(load_model(tmp_path, network=toy.build)), seen[1])
    assert (weights(trained.last.model) != seen[1]).any()


def test_changed_data_or_seed_is_refused_by_name(undisturbed):
    with pytest.raises(UserError, match="seed was 0 and is now 1"):
        toy.run(undisturbed[0], seed=1)
    with pytest.raises(UserError, match="the images or their pixels have changed: change that"):
        toy.run(undisturbed[0], toy.problem(identity={"data": "xyz"}))


def test_another_format_or_no_checkpoint_is_refused(tmp_path):
    with pytest.raises(UserError, match="holds no checkpoint"):
        load_model(tmp_path)
    toy.run(tmp_path, evaluations=1)
    record = tmp_path / "checkpoints/30/record/metadata"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 3}))
    with pytest.raises(UserError, match="has version 3"):
        load_model(tmp_path)


@pytest.mark.parametrize("step", [14, 20])
def test_a_non_finite_loss_stops_the_run_and_spares_its_checkpoint(tmp_path, step):
    examples = toy.problem().examples
    spoilt = toy.problem(x=toy.FEATURES * np.nan).examples.read
    sound = examples.read
    examples.read = lambda start, n: (spoilt if start == 8 * (step - 1) else sound)(start, n)
    with pytest.raises(UserError, match=f"diverged at step {step} .*learning_rate"):
        toy.run(tmp_path, toy.problem(examples=examples))
    assert np.isfinite(weights(load_model(tmp_path, network=toy.build))).all()


def test_weights_scale_each_loss():
    assert WeightedMean()(jnp.array([1.0, 3.0]), {"weight": jnp.array([2.0, 0.0])}) == 1


class Counting(nnx.Module):
    def __init__(self):
        self.seen = nnx.Variable(jnp.zeros(2))

    def __call__(self, losses, batch):
        self.seen[...] += jnp.bincount(batch["y"], length=2)
        return losses.mean()


def test_a_reduction_keeps_its_state_across_a_restart(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        toy.run(tmp_path, toy.problem(reduction=Counting(), validate=scripted(0)[0]))
    trained = toy.run(tmp_path, toy.problem(reduction=Counting()))
    np.testing.assert_array_equal(trained.last.reduction.seen[...], 6 * np.bincount(toy.LABELS))


@pytest.mark.parametrize(
    "change", [{"batch_size": 0}, {"learning_rate": np.nan}, {"schedule": "x"}]
)
def test_meaningless_settings_are_named(tmp_path, change):
    with pytest.raises(UserError, match=next(iter(change))):
        toy.run(tmp_path, **change)
