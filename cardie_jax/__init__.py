"""Audit, rebalance and stress-test image-enhancement data.

Names load on first use, so importing the package is quick and changes no global state.
"""

import importlib
from typing import Any

_MODULES = {
    "analysis.clustering": ["cluster"],
    "analysis.profile": ["Profile"],
    "analysis.resampling": ["repeats", "sampling_weights"],
    "analysis.router": ["Router"],
    "analysis.search": ["Search"],
    "data.reading": ["read_image"],
    "errors": ["UserError"],
    "imaging.clahe": ["clahe"],
    "imaging.color": ["luminance"],
    "imaging.conditions": ["dark", "dark_rainy", "fog", "overexposed"],
    "imaging.descriptors": ["describe"],
    "imaging.enhancers": ["auto_gamma"],
    "imaging.features": ["FEATURES", "features"],
    "imaging.histograms": ["auto_levels", "equalize"],
    "imaging.hue": ["COLORS", "HueRule"],
    "imaging.metrics": ["psnr", "ssim"],
    "imaging.naka_rushton": ["fit_naka_rushton", "naka_rushton"],
    "imaging.noise": ["add_noise", "noise_key"],
    "imaging.retinex": ["retinex"],
    "imaging.tone_mapping": ["reinhard", "reinhard_devlin"],
    "imaging.variance": ["local_variance"],
    "models.photos": ["restore"],
    "tasks.adverse": ["adverse"],
    "tasks.audit": ["audit"],
    "training.checkpoints": ["load_model"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
