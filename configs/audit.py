"""Clusters photos by light and colour, tests what the targets do to them, and resamples.

cardie --config=audit --config.inputs=low/ --config.targets=high/
"""

from cardie_jax.tasks.audit import AuditConfig


def get_config() -> AuditConfig:
    """The preset's settings."""
    return AuditConfig()
