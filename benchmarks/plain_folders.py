"""`enhance` and `evaluate` as a competent user would write them, with OpenCV and scikit-image.

`python -m benchmarks.plain_folders enhance INPUTS OUT`, or `evaluate OUTPUTS TARGETS`.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from pathlib import Path

import cv2
import numpy as np

from benchmarks.plain_audit import read


def tone_map(image: np.ndarray) -> np.ndarray:
    """Reinhard–Devlin on uint8."""
    return cv2.convertScaleAbs(
        cv2.createTonemapReinhard().process(image / np.float32(255)), alpha=255
    )


def score(output: np.ndarray, target: np.ndarray) -> tuple[float, float]:
    """PSNR and SSIM."""
    from skimage.metrics import structural_similarity

    convention = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
    return cv2.PSNR(output, target), structural_similarity(output, target, **convention)


def _enhance(path: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    cv2.imwrite(
        str(folder / path.name), tone_map(read(path))[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 98]
    )


def _evaluate(path: Path, folder: Path) -> tuple[float, float]:
    return score(read(path), read(folder / path.name))


if __name__ == "__main__":
    job = {"enhance": _enhance, "evaluate": _evaluate}[sys.argv[1]]
    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(lambda path: job(path, Path(sys.argv[3])), Path(sys.argv[2]).iterdir()))
