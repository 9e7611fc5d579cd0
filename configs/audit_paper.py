"""The audit as the CARDIE paper prints it: Eq. 11–12 for hue, K = 100, P = 100.

    cardie --config=audit_paper --config.inputs=photos/

Its angle is not a hue: it calls pure red "green", and finds no colour in dark photos.
"""

from cardie_jax.imaging.hue import HueRule
from cardie_jax.tasks.audit import AuditConfig


def get_config() -> AuditConfig:
    """The preset's settings."""
    return AuditConfig(
        hue=HueRule(
            angle="paper",
            colors="red,yellow,green,blue,magenta",
            window=30.0,
            min_chroma=0.0,
            min_saturation=0.0,
            flag_share=1 / 5,
        ),
        mean_of=100,
        fit_side=10,
    )
