"""Training as a competent user would write it in PyTorch.

`python -m benchmarks.plain_training NETWORK WEIGHTS FOLDER STEPS BATCH CROP` trains on pairs.
"""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch

from tests.parity import torch_networks

Step = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def stepper(network: Callable, weights: dict, parameters: list, *, bfloat16: bool = False) -> Step:
    """One step of Adam on minus the PSNR, for images that have their channels last."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True  # As JAX does by default.
    optimizer = torch.optim.Adam(parameters, 1e-4, fused=True)

    def step(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=bfloat16):
            outputs = network(weights, inputs.permute(0, 3, 1, 2))
        errors = (outputs - targets.permute(0, 3, 1, 2)).square().mean((1, 2, 3))
        (loss := 10 * torch.log10(errors + 1e-8).mean()).backward()
        optimizer.step()
        return loss

    return step


def iat(checkout: Path) -> Callable[[np.ndarray], np.ndarray]:
    """The makers' Illumination Adaptive Transformer, from and to 8 bits. It needs `timm`."""
    sys.path.append(str(checkout / "IAT_enhance"))
    network = importlib.import_module("model.IAT_main").IAT().eval()

    @torch.inference_mode()
    def enhance(photo: np.ndarray) -> np.ndarray:
        result = network(torch.tensor(photo).permute(2, 0, 1)[None] / 255)[-1][0]
        return (255 * result.clamp(0, 1)).round().byte().permute(1, 2, 0).numpy()

    return enhance


class Pairs(torch.utils.data.Dataset):
    """`count` random crops of the pairs in `folder`."""

    def __init__(self, folder: Path, count: int, crop: int) -> None:
        self.inputs, self.count, self.crop = sorted((folder / "inputs").iterdir()), count, crop

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> np.ndarray:
        rng, path = np.random.default_rng(index), self.inputs[index % len(self.inputs)]
        paths = path, path.parents[1] / "targets" / path.name
        pair = [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH) for path in paths]
        top, left = rng.integers(np.subtract(pair[0].shape[:2], self.crop - 1))
        window, flip = np.s_[top : top + self.crop, left : left + self.crop], rng.choice((1, -1))
        return np.stack([side[window][:, ::flip] for side in pair])


def loader(folder: Path, steps: int, size: int, crop: int) -> torch.utils.data.DataLoader:
    """Batches, from a process on each core."""
    return torch.utils.data.DataLoader(
        Pairs(folder, size * steps, crop),
        size,
        shuffle=True,
        num_workers=min(torch.get_num_threads(), 16),
        persistent_workers=True,
        multiprocessing_context="spawn" if "jax" in sys.modules else None,  # A fork could hang.
    )


def _train(name: str, weights: str, folder: str, *numbers: str) -> None:
    step = stepper(getattr(torch_networks, name), *torch.load(weights))
    for pairs in loader(Path(folder), *map(int, numbers)):
        step(*(pairs / 255).unbind(1))


if __name__ == "__main__":
    _train(*sys.argv[1:])
