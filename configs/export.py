"""Writes an operator as model.onnx and, if it is a colour mapping, as look.cube.

cardie --config=export --config.operator=tuned/look.json --workdir=shipped
"""

from cardie_jax.tasks.export import ExportConfig


def get_config() -> ExportConfig:
    """The preset's settings."""
    return ExportConfig()
