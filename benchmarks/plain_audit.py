"""The audit as a competent user would write it, with OpenCV, NumPy, hdbscan and SciPy.

`python -m benchmarks.plain_audit pairs FOLDER OUT.npz`, or `decode FOLDER` for decoding alone.
"""

import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from pathlib import Path

import cv2
import numpy as np

from benchmarks.plain_functions import LUMA, local_variance


def read(path: Path) -> np.ndarray:
    """RGB at the file's depth."""
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)


def describe(image: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """The luminance of a 128×128 grid, its median, and six colour shares."""
    pixels = cv2.resize(image, (128, 128), interpolation=cv2.INTER_NEAREST_EXACT) / np.float32(255)
    red, green, blue = cv2.split(pixels)
    light = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
    top = np.maximum(np.maximum(red, green), blue)
    chroma = top - np.minimum(np.minimum(red, green), blue)
    angle = np.arctan2(3**0.5 * (green - blue), 2 * red - green - blue)
    window = np.rint(angle * (3 / np.pi))[(chroma > 1.5 / 255) & (chroma > 0.1 * top)]
    return light, np.median(light), np.bincount(window.astype(int) % 6, minlength=6) / light.size


def fit(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """γ and μ."""
    from scipy.optimize import curve_fit

    def curve(light: np.ndarray, gamma: float, mu: float) -> np.ndarray:
        power = light**gamma
        return power / (power + mu**gamma)

    try:
        return curve_fit(curve, before, after, p0=(1, before.mean()))[0]
    except RuntimeError:
        return np.full(2, np.nan)


def fit_and_score(distances: np.ndarray, size: int, overall: np.ndarray) -> float:
    """One point of the grid."""
    from hdbscan import HDBSCAN
    from sklearn.metrics import silhouette_score

    labels = HDBSCAN(size, size - 1, metric="precomputed").fit(distances).labels_
    if labels.max() < 1:
        return -1.0
    kept = labels >= 0
    return (
        silhouette_score(overall[kept][:, kept], labels[kept], metric="precomputed") * kept.mean()
    )


def jaccard(flags: np.ndarray) -> np.ndarray:
    """All distances between rows."""
    from scipy.spatial.distance import pdist, squareform

    return squareform(pdist(flags, "jaccard"))


def search_seconds(flags: np.ndarray) -> tuple[float, float]:
    """The time of the search, and of one fit. Thresholds that keep the same columns count once.

    It times every fifth size of the grid, and scales that up.
    """
    variances, sizes = flags.var(axis=0), np.rint(np.linspace(0.01, 0.2, 20) * len(flags))
    filters = {tuple(variances >= threshold) for threshold in np.linspace(0.01, 0.2, 10)}
    overall, distances, fits = jaccard(flags), 0.0, []
    for kept in filters:
        start = time.perf_counter()
        matrix = jaccard(flags[:, list(kept)])
        distances += time.perf_counter() - start
        for size in sizes[2::5]:
            start = time.perf_counter()
            fit_and_score(matrix, int(size), overall)
            fits.append(time.perf_counter() - start)
    return distances + 5 * sum(fits), float(np.mean(fits))


def _measure(path: Path) -> tuple:
    before, after = read(path), read(path.parents[1] / "targets" / path.name)
    light, median, shares = describe(before)
    target = cv2.resize(after, (128, 128), interpolation=cv2.INTER_NEAREST_EXACT) @ LUMA / 255
    curve = fit(*(side[1::2, 1::2].ravel().astype(float) for side in (light, target)))
    return light, median, shares, curve, abs(local_variance(after) - local_variance(before))


def pairs(folder: str, out: str) -> None:
    """Describes and fits pairs, and saves the results. It finds no clusters and no scenes."""
    with ThreadPoolExecutor(cpu_count()) as pool:
        rows = list(pool.map(_measure, sorted(Path(folder, "inputs").iterdir())))
    lights, medians, shares, curves, changes = map(np.array, zip(*rows, strict=True))
    levels = np.digitize(medians, np.percentile(lights.mean(axis=0), [20, 80]))
    flags = np.hstack([np.eye(3, dtype=bool)[levels], shares >= 1 / 6])
    np.savez(out, flags=flags, curves=curves, changes=changes)


def decode(folder: str) -> None:
    """Only decodes every image, on all cores."""
    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(lambda path: read(path).shape, Path(folder).glob("*/0*")))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"pairs": pairs, "decode": decode}[sys.argv[1]](*sys.argv[2:])
