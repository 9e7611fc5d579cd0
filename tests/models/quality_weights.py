"""Random weights for LPIPS and NIQE."""

import numpy as np
import safetensors.numpy

ALEXNET = {0: (64, 3, 11), 3: (192, 64, 5), 6: (384, 192, 3), 8: (256, 384, 3), 10: (256, 256, 3)}


def random_quality_weights(folder):
    """Writes them in the makers' layouts, and returns the folder and the tensors."""
    rng, backbone, heads = np.random.default_rng(0), {}, {}
    for head, (index, (outputs, inputs, side)) in enumerate(ALEXNET.items()):
        kernel = rng.normal(0, (2 / inputs) ** 0.5 / side, (outputs, inputs, side, side))
        backbone[f"features.{index}.weight"] = kernel
        backbone[f"features.{index}.bias"] = rng.normal(0, 0.1, outputs)
        heads[f"lin{head}.model.1.weight"] = rng.random((1, outputs, 1, 1))
    safetensors.numpy.save_file(backbone, folder / "alexnet-owt-7be5be79.pth")
    safetensors.numpy.save_file(heads, folder / "alex.pth")
    np.savez(folder / "niqe_pris_params", mu_pris_param=np.ones(36), cov_pris_param=np.eye(36))
    return folder, backbone | heads
