import functools

import jax
import numpy as np
import pytest
import torch

from tests.models.bilateral_grids import arguments, transform
from tests.models.weights import perturbed
from tests.parity import torch_networks
from tests.parity.torch_networks import assert_same_outputs_and_gradients


@pytest.mark.parametrize("size", [(48, 64), (37, 53)])
def test_slice_and_its_gradients_match_grid_sample(rng, size):
    args = [array.astype(np.float32) for array in arguments(rng, *size)]
    # The rounded tip of the depth weights differs from grid_sample's at cell centres, by design.
    args[1] = (np.floor(16 * args[1]) + rng.uniform(0.1, 0.9, args[1].shape)).astype("f") / 16
    cotangent = rng.standard_normal(args[2].shape, np.float32)
    result, pullback = jax.vjp(jax.jit(transform), *args)

    grid, guide, images = leaves = [torch.tensor(array, requires_grad=True) for array in args]
    expected = torch_networks.slice_and_apply(
        grid.permute(0, 5, 4, 3, 1, 2).flatten(1, 2), guide, images.permute(0, 3, 1, 2)
    ).permute(0, 2, 3, 1)
    expected.backward(torch.tensor(cotangent))

    np.testing.assert_allclose(result, expected.detach(), atol=2e-5)
    for gradient, leaf in zip(pullback(cotangent), leaves, strict=True):
        np.testing.assert_allclose(gradient, leaf.grad, atol=2e-5 * leaf.grad.abs().max().item())


@pytest.mark.parametrize("name", ["hdrnet", "hdrnet_pointwise"])
def test_network_matches_pytorch(photo, name):
    # Upside down, the photo puts a ReLU within rounding of 0, where two gradients may differ.
    images = np.stack([photo, photo[:, ::-1]]) / np.float32(255)
    reference = functools.partial(torch_networks.hdrnet, sample=torch_networks.rounded_trilinear)
    assert_same_outputs_and_gradients(perturbed(name), reference, images)
