"""A tiny classifier with batch normalisation and dropout. As a script, it trains in a workdir."""

import os
import signal
import sys

import jax
import numpy as np
import optax
from flax import nnx

from cardie_jax.data.crops import CropSettings, Stream
from cardie_jax.training import feeding
from cardie_jax.training.loop import Problem, run_training
from cardie_jax.training.settings import TrainSettings

FEATURES = np.random.default_rng(0).standard_normal((40, 4), np.float32) + 3
LABELS = (FEATURES[:, 0] > FEATURES[:, 1]).astype(np.int32)


@nnx.jit
def build(rngs):
    return nnx.Sequential(
        nnx.Linear(4, 8, use_bias=False, rngs=rngs),
        nnx.BatchNorm(8, momentum=0.8, rngs=rngs),
        nnx.Dropout(0.1, rngs=rngs),
        nnx.Linear(8, 2, rngs=rngs),
    )


def loss(model, batch):
    return optax.softmax_cross_entropy_with_integer_labels(model(batch["x"]), batch["y"])


def validate(model):
    return {"accuracy": np.mean(jax.jit(lambda m: m(FEATURES).argmax(-1))(model) == LABELS)}


class Dots:
    """Stands in for photos: the toy learns from columns."""

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return {"image": np.zeros((1, 1, 3), np.uint8)}


def problem(x=FEATURES, **changes):
    examples = Stream(Dots(), [1] * 40, CropSettings(crop=1), 0, x=x, y=LABELS)
    parts = {"examples": examples, "loss": loss, "validate": validate}
    return Problem(**parts | {"identity": {"data": "abc"}} | changes)


def run(workdir, task=None, **changes):
    settings = {"network": "toy", "epochs": 6, "batch_size": 8, "evaluations": 3} | changes
    settings = TrainSettings(**{"learning_rate": 0.05, "schedule": "cosine"} | settings)
    return run_training(build(nnx.Rngs(0)), task or problem(), settings, workdir)


def die_before_step_20_is_whole(event, args):
    if event == "os.rename" and str(args[1]).endswith("checkpoints/20"):
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    workdir, *options = sys.argv[1:]
    if options == ["die"]:
        sys.addaudithook(die_before_step_20_is_whole)
    elif options:
        feeding.spare_bytes = lambda *_: 2**20  # As on accelerators, which hold the set.
        address = f"127.0.0.1:{options[0]}"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(options[1]),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    run(workdir)
