import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from cardie_jax.analysis.resampling import Oversampling, Strategy
from cardie_jax.training.balancing import GroupDRO

GROUPS = np.array([0] * 9 + [1])


def reduction(text):
    plan = Strategy.parse(text).plan(np.ones(10, bool), GROUPS, Oversampling())
    return jax.device_put(GroupDRO(plan)), plan.columns


@nnx.jit
def weights(reduce, losses, batch):
    """The gradient by each example's loss, relative to that of a plain mean."""
    return len(losses) * nnx.grad(lambda x, f: f(x, batch))(jnp.asarray(losses), reduce)


def test_weights_settle_on_the_closed_form_and_follow_a_change():
    reduce, batch = reduction("dro:0.5")
    for gap in 3, -3:
        for _ in range(400):
            found = weights(reduce, np.float32(-30 + gap * GROUPS), batch)
        tilt = np.exp(0.5 * gap * GROUPS)
        np.testing.assert_allclose(found, tilt / tilt.mean(), rtol=0.03)


@pytest.mark.parametrize("text", ["none", "smooth:1"])
def test_other_strategies_keep_their_fixed_weights(text):
    reduce, batch = reduction(text)
    found = weights(reduce, np.float32(-30 + 9 * GROUPS), batch)
    np.testing.assert_allclose(found, batch["weight"], rtol=1e-5)


def test_extreme_losses_give_finite_weights():
    reduce, batch = reduction("dro:9")
    assert np.isfinite(weights(reduce, np.float32(-80 + 70 * GROUPS), batch)).all()
