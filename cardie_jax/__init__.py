"""Audit, rebalance and stress-test image-enhancement data.

Names load on first use, so importing the package is quick and changes no global state.
"""

import importlib
from typing import Any

_MODULES = {
    "analysis.clustering": ["cluster"],
    "auditing.profile": ["Profile"],
    "analysis.resampling": ["repeats", "sampling_weights"],
    "enhancing.router": ["Router"],
    "analysis.search": ["Search"],
    "files.reading": ["read_image"],
    "errors": ["UserError"],
    "imaging.operators.clahe": ["clahe"],
    "imaging.color": ["luminance"],
    "imaging.operators.conditions": ["dark", "dark_rainy", "fog", "haze", "night", "overexposed"],
    "imaging.measures.descriptors": ["describe"],
    "imaging.operators.enhancers": ["auto_gamma"],
    "imaging.measures.features": ["FEATURES", "features"],
    "imaging.operators.histograms": ["auto_levels", "equalize"],
    "imaging.hue": ["COLORS", "HueRule"],
    "imaging.measures.metrics": ["psnr", "ssim"],
    "imaging.measures.naka_rushton": ["fit_naka_rushton", "naka_rushton"],
    "imaging.operators.noise": ["add_noise", "noise_key"],
    "imaging.operators.retinex": ["retinex"],
    "imaging.operators.tone_mapping": ["reinhard", "reinhard_devlin"],
    "imaging.measures.variance": ["local_variance"],
    "models.restoration.tiling": ["restore"],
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
