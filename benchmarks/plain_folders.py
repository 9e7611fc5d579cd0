"""`enhance` and `evaluate` as a competent user would write them, with OpenCV and scikit-image.

`python -m benchmarks.plain_folders enhance INPUTS OUT`, or `evaluate INPUTS TARGETS`, which scores
the inputs twice: as a method's results, and as the baseline.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from pathlib import Path

import cv2
import numpy as np

from benchmarks.plain_audit import read
from benchmarks.plain_functions import psnr, reinhard_devlin, ssim


def _enhance(path: Path, folder: Path) -> None:
    image = read(path)
    if image.dtype == np.uint8:
        result = reinhard_devlin(image)
    else:
        mapped = cv2.createTonemapReinhard().process(image / np.float32(65535))
        result = np.rint(np.nan_to_num(mapped) * 65535).astype(np.uint16)
    options = [cv2.IMWRITE_JPEG_QUALITY, 98, cv2.IMWRITE_TIFF_COMPRESSION, 1]
    cv2.imwrite(str(folder / path.name), result[..., ::-1], options)


def _evaluate(path: Path, folder: Path) -> list[tuple[float, float]]:
    target = read(folder / path.name)
    return [(psnr(image, target), ssim(image, target)) for image in (read(path), read(path))]


if __name__ == "__main__":
    job = {"enhance": _enhance, "evaluate": _evaluate}[sys.argv[1]]
    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(lambda path: job(path, Path(sys.argv[3])), Path(sys.argv[2]).iterdir()))
