"""The metrics beside lpips, pyiqa and NAFNet's BasicSR, whose checkout must be on PYTHONPATH.

$CARDIE_WEIGHTS may name a folder of weights, which are otherwise downloaded.
"""

import os

import numpy as np
import pytest
import skimage.data
import torch

from cardie_jax.errors import UserError
from cardie_jax.files.reading import read_image
from cardie_jax.imaging.measures.tiles import score_any_size
from cardie_jax.models.quality import lpips as ours
from cardie_jax.models.quality.niqe import load_natural_scenes, niqe
from cardie_jax.models.weights.weight_files import locate, read_weights
from tests.parity.makers import to_torch

WEIGHTS = os.environ.get("CARDIE_WEIGHTS")


def published(load, *arguments):
    try:
        return load(*arguments, WEIGHTS)
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def pair():
    target = skimage.data.chelsea()[40:175, 120:323]
    noise = np.random.default_rng(0).normal(0, 8, target.shape)
    return (0.8 * target + noise).clip(0, 255).astype(np.uint8), target


@pytest.mark.parametrize("network", ["alex", "vgg"])
def test_lpips_matches_its_authors_package(pair, network, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # Its weights are in an old format.
    theirs = pytest.importorskip("lpips").LPIPS(net=network, pnet_rand=True, verbose=False)
    model = published(ours.load_lpips, network)
    tensors = read_weights(locate(*ours._BACKBONES[network], WEIGHTS))
    for name, parameter in theirs.net.named_parameters():
        parameter.data = torch.tensor(tensors["features." + name.partition(".")[2]])
    with torch.no_grad():
        expected = float(theirs(*(to_torch(x[None]) / 255 for x in pair), normalize=True))
    found = float(ours.lpips(*pair, network=network, weights=WEIGHTS))
    padded = ours.lpips_any_size(model, pair[:1], pair[1])[0]
    assert (found, padded) == pytest.approx((expected, expected), abs=1e-5)


def test_niqe_matches_pyiqa(data):
    reference = pytest.importorskip("pyiqa.archs.niqe_arch").calculate_niqe
    mean, covariance = map(torch.tensor, published(load_natural_scenes))
    for folder in ("bsds", "lol/low", "uieb/raw", "exdark"):
        for path in sorted((data / folder).rglob("*.jpg"))[:3]:
            image = read_image(path)
            expected = reference(to_torch(image[None]) / 255, 0, True, "yiq", mean, covariance)
            assert niqe(image, weights=WEIGHTS) == pytest.approx(float(expected), abs=0.01)


def test_conventions_match_nafnets_basicsr(pair, monkeypatch):
    basicsr = pytest.importorskip("basicsr.metrics.psnr_ssim")
    for kind in (torch.Tensor, torch.nn.Module):
        monkeypatch.setattr(kind, "cuda", lambda self: self)
    bgr = [np.ascontiguousarray(image[..., ::-1]) for image in pair]
    expected = (
        basicsr.calculate_psnr(*bgr, 0, test_y_channel=True),
        basicsr._ssim(*(basicsr.to_y_channel(image)[..., 0] for image in bgr), 255),
        basicsr.calculate_ssim(*bgr, 0),
    )
    found = score_any_size(*pair, ["psnr_y", "ssim_y", "ssim_3d"])
    assert found == pytest.approx(expected, abs=2e-5)
