"""NAFNet from a file that the makers' own code wrote, against that code.

Set NAFNET_CHECKOUT to a checkout of megvii-research/NAFNet.
"""

import os
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch

from cardie_jax.experiments.trainer import initialised
from cardie_jax.models.restoration.restorers import build_restorer
from cardie_jax.models.restoration.tiling import restore
from tests.parity.makers import photos, to_torch


@pytest.fixture
def makers_class(monkeypatch):
    """Imports the architecture without the rest of BasicSR, which needs many more packages."""
    if not (checkout := os.environ.get("NAFNET_CHECKOUT")):
        pytest.skip("NAFNET_CHECKOUT is not set")
    for name in "basicsr", "basicsr.utils", "basicsr.models", "basicsr.models.archs":
        package = types.ModuleType(name)
        package.__path__, package.get_root_logger = [str(Path(checkout, *name.split(".")))], None
        monkeypatch.setitem(sys.modules, name, package)
    from basicsr.models.archs.NAFNet_arch import NAFNet

    return NAFNet


@pytest.mark.parametrize(
    ("name", "encoders", "middle", "decoders"),
    [("nafnet32", [2, 2, 4, 8], 12, [2] * 4), ("nafnet32_deblur", [1, 1, 1, 28], 1, [1] * 4)],
)
@torch.no_grad()
def test_a_makers_file_gives_the_makers_output(
    makers_class, tmp_path, name, encoders, middle, decoders
):
    torch.manual_seed(0)
    theirs = makers_class(3, 32, middle, encoders, decoders).eval()
    for key, parameter in theirs.named_parameters():
        if "norm" in key or key.endswith(("beta", "gamma")):
            parameter.add_(0.3 * torch.randn_like(parameter))
    torch.save({"params": theirs.state_dict()}, file := tmp_path / "NAFNet.pth")

    images = photos(53, 61)
    expected = theirs(to_torch(images)).permute(0, 2, 3, 1).numpy().clip(0, 1)
    result = restore(initialised(build_restorer(name), str(file)), images)
    print(f"largest error {np.abs(result - expected).max():.1e}")
    assert np.abs(expected - images).mean() > 0.02
    np.testing.assert_allclose(result, expected, atol=2e-5)
