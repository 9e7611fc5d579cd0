"""Scores and compares methods, overall and by cluster, and writes the table for a paper.

cardie --config=evaluate --config.inputs=low/ --config.targets=high/ --config.outputs=a/,b/
"""

from cardie_jax.tasks.evaluate import EvaluateConfig


def get_config() -> EvaluateConfig:
    """The preset's settings."""
    return EvaluateConfig()
