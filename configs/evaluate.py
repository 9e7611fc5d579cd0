"""PSNR and SSIM of anyone's outputs, by cluster.

cardie --config=evaluate --config.inputs=low/ --config.targets=high/ --config.outputs=mine/
"""

from cardie_jax.tasks.evaluate import EvaluateConfig


def get_config() -> EvaluateConfig:
    """The preset's settings."""
    return EvaluateConfig()
