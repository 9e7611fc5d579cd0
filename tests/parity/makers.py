"""Shared by the comparisons with the makers' own classifiers and detectors."""

import numpy as np
import skimage.data
import skimage.transform
import torch

from cardie_jax.errors import UserError
from cardie_jax.models.weights.weight_files import fetch
from cardie_jax.models.zoo import ZOO


def photos(height, width):
    """Two real photos, as float32 NHWC in [0, 1]."""
    images = skimage.data.astronaut(), skimage.data.chelsea()
    return np.float32([skimage.transform.resize(image, (height, width)) for image in images])


def to_torch(images):
    return torch.tensor(np.asarray(images)).permute(0, 3, 1, 2)


def published(name):
    """The path of a model's real weights, or None if they cannot be downloaded."""
    try:
        return fetch(ZOO[name].sources[0])
    except UserError:
        return None


@torch.no_grad()
def randomize(model, images):
    """Gives every vector a value of its own, and batch norm the statistics of real photos."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        if parameter.requires_grad and (parameter.ndim == 1 or not parameter.any()):
            parameter.add_(0.1 * torch.randn_like(parameter))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.mul_(0.5)  # At full gain a deep random network amplifies rounding errors.
    model.train()(to_torch(images))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_var.mul_(1 + 0.5 * torch.rand_like(module.running_var))
    return model.eval()


def assert_close(result, expected, tolerance=1e-4):
    """The largest error is within `tolerance` of the largest output, and the input matters."""
    expected = expected.detach().numpy()
    scale = np.abs(expected).max()
    print(f"relative error {np.abs(result - expected).max() / scale:.1e}")
    assert np.abs(expected[0] - expected[1]).max() > 30 * tolerance * scale
    np.testing.assert_allclose(result, expected, atol=tolerance * scale, rtol=0)
