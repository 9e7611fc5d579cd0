"""Each metric as `evaluate` computes it, beside pyiqa and scikit-image; and the whole command.

pyiqa is a peer only where it is installed. LPIPS and NIQE take their weights from the folder
$CARDIE_WEIGHTS, or download them.
"""

import importlib.util
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from skimage.color import deltaE_ciede2000, rgb2lab, rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from benchmarks.harness import Row, time_call, time_command
from benchmarks.photos import folder, make_pair
from cardie_jax.errors import UserError
from cardie_jax.evaluation.metrics import MATCHED, METRICS, Scorer
from cardie_jax.models.quality.niqe import load_natural_scenes

_WEIGHTS = Path(path) if (path := os.environ.get("CARDIE_WEIGHTS")) else None
_GAUSSIAN = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
_SIZE, _SIZE_FOR_VGG = (400, 600), (200, 300)


def _luma(image: np.ndarray) -> np.ndarray:
    return rgb2ycbcr(image)[..., 0]


_SCIKIT_IMAGE: dict[str, Callable] = {
    "psnr": peak_signal_noise_ratio,
    "psnr_y": lambda x, y: peak_signal_noise_ratio(_luma(x), _luma(y), data_range=255),
    "ssim": partial(structural_similarity, channel_axis=-1, **_GAUSSIAN),
    "ssim_y": lambda x, y: structural_similarity(_luma(x), _luma(y), **_GAUSSIAN),
    "ssim_3d": partial(structural_similarity, win_size=3, **_GAUSSIAN),  # Its edges differ.
    "delta_e": lambda x, y: deltaE_ciede2000(rgb2lab(x), rgb2lab(y)).mean(),
}


def _pyiqa(name: str) -> Callable | None:
    """pyiqa's metric as a function of two 8-bit images. Its networks have random weights."""
    if not importlib.util.find_spec("pyiqa") or name in ("ssim_3d", "delta_e"):
        return None
    import torch
    from pyiqa.archs import lpips_arch, niqe_arch, psnr_arch, ssim_arch

    if name.startswith("lpips"):
        network = "vgg" if name == "lpips_vgg" else "alex"
        backbone = "vgg16" if network == "vgg" else "alexnet"
        untrained = getattr(lpips_arch.models, backbone)()
        with mock.patch.object(lpips_arch.models, backbone, return_value=untrained):
            metric = lpips_arch.LPIPS(pretrained=False, net=network)
    elif name == "niqe":
        mean, covariance = map(torch.tensor, load_natural_scenes(_WEIGHTS))
        metric = lambda x, _: niqe_arch.calculate_niqe(x, 0, True, "yiq", mean, covariance)  # noqa: E731
    else:
        kind = psnr_arch.PSNR if name.startswith("psnr") else ssim_arch.SSIM
        metric = kind(test_y_channel=name.endswith("_y"), color_space="ycbcr")

    @torch.no_grad()
    def score(*pair: np.ndarray) -> float:
        return float(metric(*(torch.from_numpy(x).permute(2, 0, 1)[None] / 255 for x in pair)))

    return score


def metrics() -> Iterator[Row]:
    """One decoded pair, against the faster peer."""
    for name in (name for name in METRICS if name != MATCHED):
        height, width = size = _SIZE_FOR_VGG if name == "lpips_vgg" else _SIZE
        work, (output, target) = f"`{name}` of a {width}×{height} pair", make_pair(0, size)
        try:
            ours = time_call(partial(Scorer([name], _WEIGHTS), [output], target), repeats=3)
        except UserError as error:
            print(f"{work} is left out. {error}")
            continue
        peers = {"scikit-image": _SCIKIT_IMAGE.get(name), "pyiqa": _pyiqa(name)}
        times = {
            label: time_call(partial(peer, output, target), repeats=3)
            for label, peer in peers.items()
            if peer
        }
        fastest = min(times, key=times.__getitem__, default="")
        yield Row(work, fastest, ours, times.get(fastest), must=1.5, goal=3)


def command() -> Iterator[Row]:
    """A folder and an operator. Ten times the pairs should need no more memory."""
    for count in (100, 1000):
        root = folder(count, paired=True)
        sides = {"inputs": root / "inputs", "targets": root / "targets"}
        timing = time_command("evaluate", 0, outputs=f"{root}/targets,auto_gamma", **sides)
        yield Row(f"`evaluate` of two methods on {count:,} pairs", "", timing)


BENCHMARKS = metrics, command
