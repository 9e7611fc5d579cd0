"""Weights that follow each group's loss while a network trains."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.analysis.resampling import Plan
from cardie_jax.imaging.sampling import bucket
from cardie_jax.training.loop import Problem
from cardie_jax.training.step import Batch, WeightedMean

DECAY = 0.98
"""The factor by which a batch's share in the running losses shrinks at each step."""


class GroupDRO(WeightedMean):
    """Group DRO, with a penalty on straying from the groups' true shares.

    Sagawa et al. ("Distributionally Robust Neural Networks for Group Shifts") minimise the loss
    under the worst mixture q of the groups. That ends on whichever group is hardest by nature, so
    here the adversary pays KL(q ‖ shares) / strength, and its best q is in closed form:
    q ∝ shares · exp(strength · loss), with running means for the losses.

    A strength of 0 gives the weighted mean. It is a variable, and the groups are padded, so that
    every plan shares one compiled step.
    """

    def __init__(self, plan: Plan) -> None:
        sizes = np.bincount(plan.group, plan.repeats, bucket(int(plan.group.max()) + 1, 64))
        self.shares = nnx.Variable(np.asarray(sizes / sizes.sum(), np.float32))
        self.strength = nnx.Variable(np.asarray(plan.dro, np.float32))
        self.totals = nnx.Variable(np.zeros(len(sizes), np.float32))
        self.counts = nnx.Variable(np.zeros(len(sizes), np.float32))

    def __call__(self, losses: Float[Array, " batch"], batch: Batch) -> Float[Array, ""]:
        groups, seen = batch["group"], jax.lax.stop_gradient(losses)
        self.totals[...] = (DECAY * self.totals[...]).at[groups].add(seen)
        self.counts[...] = (DECAY * self.counts[...]).at[groups].add(1)
        return super().__call__(losses * self.weights()[groups], batch)

    def weights(self) -> Float[Array, " groups"]:
        """q / shares. A group that has hardly been seen is taken to have the overall loss."""
        totals, counts = self.totals[...], self.counts[...]
        scores = self.strength[...] * (totals + totals.sum() / counts.sum()) / (counts + 1)
        return jnp.exp(scores - jax.nn.logsumexp(scores, b=self.shares[...]))


def balanced(problem: Problem, plan: Plan) -> Problem:
    """Completes a problem whose examples follow `plan.repeats` and carry `plan.columns`."""
    identity = {**problem.identity, "dro": plan.dro}
    return dataclasses.replace(problem, reduction=GroupDRO(plan), identity=identity)
