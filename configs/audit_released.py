"""The audit as the CARDIE authors' published code does it.

    cardie --config=audit_released --config.inputs=photos/

It reads BGR as RGB, so its "blue" means warm and its "yellow" means sky.
"""

from cardie_jax.analysis.search import Search
from cardie_jax.imaging.hue import HueRule
from cardie_jax.tasks.audit import AuditConfig


def get_config() -> AuditConfig:
    """The preset's settings."""
    return AuditConfig(
        hue=HueRule(
            angle="released",
            colors="red,yellow,green,blue,magenta",
            window=30.0,
            min_chroma=0.0,
            min_saturation=0.0,
            flag_share=1 / 6 + 1e-9,  # Strictly more than a sixth.
            share_of="windows",
        ),
        search=Search(min_share=0.1, max_noise=1.0, score="euclidean"),
        mean_of=100,
        fit_side=10,
    )
