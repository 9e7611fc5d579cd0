"""The metrics that `evaluate` offers, each with its convention, and their use on whole photos."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cardie_jax.errors import require_choice
from cardie_jax.imaging.measures.tiles import TILED_METRICS, Image, score_any_size


class Metric(NamedTuple):
    """A metric's title, direction and convention."""

    title: str
    higher_is_better: bool
    digits: int
    convention: str
    unit: str = ""
    needs_targets: bool = True

    @property
    def sign(self) -> int:
        """The factor that makes a larger value the better one."""
        return 1 if self.higher_is_better else -1

    @property
    def heading(self) -> str:
        """The title with an arrow towards the better values."""
        return f"{self.title} {'↑' if self.higher_is_better else '↓'}"


MATCHED = "psnr_matched"
METRICS = {
    "psnr": Metric("PSNR", True, 2, "taken over R, G and B, and is at most 100 dB", " dB"),
    "ssim": Metric("SSIM", True, 3, "the mean over R, G and B, in an 11×11 Gaussian window"),
    "psnr_y": Metric("PSNR-Y", True, 2, "taken on the Y of YCbCr, as in BasicSR", " dB"),
    "ssim_y": Metric("SSIM-Y", True, 3, "taken on the Y of YCbCr, as in BasicSR"),
    "ssim_3d": Metric("SSIM-3D", True, 3, "NAFNet's, whose window also spans the channels"),
    "delta_e": Metric("ΔE00", False, 2, "the mean CIEDE2000 difference of sRGB colours, under D65"),
    "lpips": Metric("LPIPS", False, 3, "version 0.1 with AlexNet, at full size"),
    "lpips_vgg": Metric("LPIPS-VGG", False, 3, "version 0.1 with VGG-16, at full size"),
    "niqe": Metric("NIQE", False, 2, "taken on luma, as in pyiqa", "", False),
    MATCHED: Metric(
        "Matched PSNR",
        True,
        2,
        "taken after a gain gives each result its target's mean luma",
        " dB",
    ),
}
_LPIPS_NETWORKS = {"lpips": "alex", "lpips_vgg": "vgg"}


class Scorer:
    """Computes the metrics called `names`. It loads their weights at once, and is thread-safe."""

    def __init__(self, names: Sequence[str], weights: Path | None = None) -> None:
        for name in names:
            require_choice("metrics", name, METRICS)
        self.names, self._weights, self._turn = list(names), weights, threading.Lock()
        self._tiled = [name for name in names if name in TILED_METRICS]
        self._networks = {}
        for name in _LPIPS_NETWORKS.keys() & names:
            from cardie_jax.models.quality.lpips import load_lpips

            self._networks[name] = load_lpips(_LPIPS_NETWORKS[name], weights)
        if "niqe" in names:
            from cardie_jax.models.quality.niqe import load_natural_scenes

            load_natural_scenes(weights)

    def __call__(
        self, outputs: Sequence[Image], target: Image | None
    ) -> Float[np.ndarray, "outputs names"]:
        """Each output's scores. Without a target, the metrics that need one are NaN."""
        found: dict[str, Sequence[float] | np.ndarray] = {}
        if "niqe" in self.names:
            from cardie_jax.models.quality.niqe import niqe

            found["niqe"] = [float(niqe(output, weights=self._weights)) for output in outputs]
        if target is not None and self._tiled:
            scores = [score_any_size(output, target, self._tiled) for output in outputs]
            found |= dict(zip(self._tiled, np.transpose(scores), strict=True))
        if target is not None and self._networks:
            from cardie_jax.models.quality.lpips import lpips_any_size

            with self._turn:  # A network fills the device by itself, and each photo costs memory.
                found |= {
                    n: lpips_any_size(net, outputs, target) for n, net in self._networks.items()
                }
        missing = np.full(len(outputs), np.nan)
        return np.column_stack([found.get(name, missing) for name in self.names])
