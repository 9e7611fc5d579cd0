"""Audit, rebalance and stress-test image-enhancement data.

Names load on first use, so importing the package is quick and changes no global state.
"""

import importlib
from typing import Any

_MODULES = {
    "analysis.clustering": ["cluster"],
    "analysis.resampling": ["repeats", "sampling_weights"],
    "analysis.search": ["Search"],
    "auditing.profile": ["Profile"],
    "enhancing.cube": ["Cube"],
    "enhancing.look": ["Look"],
    "enhancing.router": ["Router"],
    "errors": ["UserError"],
    "files.encoding": ["write_image"],
    "files.reading": ["read_image"],
    "imaging.color": ["luminance"],
    "imaging.hue": ["COLORS", "HueRule"],
    "imaging.measures.ciede2000": ["delta_e"],
    "imaging.measures.descriptors": ["describe"],
    "imaging.measures.features": ["FEATURES", "features"],
    "imaging.measures.metrics": ["psnr", "psnr_y", "ssim", "ssim_3d", "ssim_y"],
    "imaging.measures.naka_rushton": ["fit_naka_rushton", "naka_rushton"],
    "imaging.measures.variance": ["local_variance"],
    "imaging.operators.clahe": ["clahe"],
    "imaging.operators.conditions": ["dark", "dark_rainy", "fog", "haze", "night", "overexposed"],
    "imaging.operators.enhancers": ["auto_gamma"],
    "imaging.operators.histograms": ["auto_levels", "equalize"],
    "imaging.operators.noise": ["add_noise", "noise_key"],
    "imaging.operators.retinex": ["retinex"],
    "imaging.operators.tone_mapping": ["reinhard", "reinhard_devlin"],
    "models.quality.lpips": ["lpips"],
    "models.quality.niqe": ["niqe"],
    "models.restoration.tiling": ["restore"],
    "tasks.adverse": ["adverse"],
    "tasks.audit": ["audit"],
    "tasks.enhance": ["enhance"],
    "tasks.evaluate": ["evaluate"],
    "tasks.export": ["export"],
    "tasks.route": ["route"],
    "tasks.study": ["study"],
    "tasks.train": ["train"],
    "tasks.train_classifier": ["train_classifier"],
    "tasks.tune": ["tune"],
    "training.checkpoints": ["load_model"],
    "training.relighting": ["fit_light", "relight"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
