"""The array functions as a competent user would write them for a CPU, each for one uint8 image."""

import functools
from collections.abc import Callable
from fractions import Fraction

import av
import cv2
import numpy as np

LUMA = np.float32([0.299, 0.587, 0.114])
_LEVELS = np.arange(256, dtype=np.float32)


def luminance(image: np.ndarray) -> np.ndarray:
    """Eq. 10, unrounded."""
    return cv2.transform(image.astype(np.float32), LUMA[None] / 255)


def dark(image: np.ndarray) -> np.ndarray:
    """Three stops less."""
    return cv2.convertScaleAbs(image, alpha=1 / 8)


def overexposed(image: np.ndarray) -> np.ndarray:
    """One stop more."""
    return cv2.convertScaleAbs(image, alpha=2)


def fog(image: np.ndarray) -> np.ndarray:
    """A white veil."""
    gain = 255 / (int(image.max()) + 2550)
    return cv2.convertScaleAbs(image, alpha=gain, beta=2550 * gain)


def dark_rainy(image: np.ndarray) -> np.ndarray:
    """A black veil that spares highlights."""
    veiled = _look_up(image, 255 - (765 - _LEVELS) * 255 / (765 - int(image.min())))
    return cv2.copyTo(image, ~cv2.inRange(image, (0, 0, 0), (191, 191, 191)), veiled)


def equalize(image: np.ndarray) -> np.ndarray:
    """`equalizeHist` on V."""
    return _on_value(cv2.equalizeHist, image)


def clahe(image: np.ndarray) -> np.ndarray:
    """CLAHE on V."""
    return _on_value(cv2.createCLAHE(2).apply, image)


def retinex(image: np.ndarray, sigma: int = 100) -> np.ndarray:
    """Single-scale Retinex in float32, with the blur as two matrix products for each channel."""
    down, across = (_blur_matrix(size, sigma) for size in image.shape[:2])
    planes = (plane.astype(np.float32) + 1 for plane in cv2.split(image))
    ratios = (cv2.log(plane / (down @ plane @ across.T)) for plane in planes)
    stretched = [cv2.normalize(ratio, None, 0, 255, cv2.NORM_MINMAX) for ratio in ratios]
    return cv2.merge(stretched).astype(np.uint8)


def auto_levels(image: np.ndarray) -> np.ndarray:
    """One stretch for all channels."""
    below = cv2.calcHist([image.reshape(len(image), -1)], [0], None, [256], [0, 256]).cumsum()
    cut = int(0.005 * image.size)
    low, high = (below <= cut).sum(), (below < image.size - cut).sum()
    return _look_up(image, (_LEVELS - low) * 255 / (high - low))


def auto_gamma(image: np.ndarray) -> np.ndarray:
    """The power that takes the mean luminance to a half."""
    gamma = np.log(0.5) / np.log(cv2.mean(image)[:3] @ LUMA / 255)
    return _look_up(image, 255 * (_LEVELS / 255) ** gamma)


def reinhard(image: np.ndarray) -> np.ndarray:
    """The photographic operator, in linear light."""
    unit = _LEVELS / 255
    light = cv2.LUT(image, np.where(unit <= 0.04045, unit / 12.92, ((unit + 0.055) / 1.055) ** 2.4))
    world = cv2.transform(light, np.float32([[0.27, 0.67, 0.06]]))
    exposure = 0.18 / np.exp(cv2.log(world + 1e-6).mean())
    scaled = exposure * world
    light *= (exposure * (1 + scaled / scaled.max() ** 2) / (1 + scaled))[..., None]
    curve = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return cv2.convertScaleAbs(curve, alpha=255)


def reinhard_devlin(image: np.ndarray) -> np.ndarray:
    """OpenCV's own."""
    mapped = cv2.createTonemapReinhard().process(image / np.float32(255))
    return cv2.convertScaleAbs(mapped, alpha=255)


def add_noise(image: np.ndarray) -> np.ndarray:
    """Eq. 9."""
    normal = np.random.default_rng(0).standard_normal(image.shape, np.float32)
    noisy = image + np.sqrt(np.float32(0.4) * image + np.float32(0.15)) * normal
    return cv2.convertScaleAbs(np.maximum(noisy, 0))


def features(image: np.ndarray) -> np.ndarray:
    """Percentiles, contrast, clipping, casts and noise, on a choice of pixels."""
    pixels = cv2.resize(image, (64, 64), interpolation=cv2.INTER_NEAREST_EXACT)
    light, top, means = luminance(pixels), pixels.max(-1), np.array(cv2.mean(pixels)[:3]) + 0.25
    y, x = (np.linspace(0, side - 2, 32, dtype=int) for side in image.shape[:2])
    down = image[y].astype(np.int16) - image[y + 1]
    noise = np.median(abs(down[:, x] - down[:, x + 1])) / (2 * 0.6745 * 255)
    percentiles = np.percentile(light, (1, 10, 25, 50, 75, 90, 99))
    clipped, casts = ((top <= 1).mean(), (top >= 254).mean()), np.log2(means[::2] / means[1])
    return np.hstack([percentiles, light.mean(), light.std(), clipped, casts, noise])


def local_variance(image: np.ndarray) -> float:
    """Eq. 5's mean variance."""
    light = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) / np.float32(255)
    rows, columns = light.shape[0] // 16, light.shape[1] // 16
    return light[: 16 * rows, : 16 * columns].reshape(rows, 16, columns, 16).var(axis=(1, 3)).mean()


def psnr(output: np.ndarray, target: np.ndarray) -> float:
    """OpenCV's own."""
    return cv2.PSNR(output, target)


def ssim(output: np.ndarray, target: np.ndarray) -> float:
    """scikit-image's own."""
    from skimage.metrics import structural_similarity

    convention = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
    return structural_similarity(output, target, **convention)


def lut3d(cube: str, shape: tuple[int, ...], planar: bool) -> Callable[[np.ndarray], np.ndarray]:
    """FFmpeg's filter, in its own threads. Its vector code needs frames in 16-bit planes."""
    graph = av.filter.Graph()
    size = {"height": shape[0], "width": shape[1]}
    graph.link_nodes(
        graph.add_buffer(**size, format="rgb24", time_base=Fraction(1)),
        graph.add("format", "gbrp16le" if planar else "rgb24"),
        graph.add("lut3d", file=cube),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()

    def apply(image: np.ndarray) -> np.ndarray:
        graph.push(av.VideoFrame.from_numpy_buffer(image, format="rgb24"))
        return graph.pull().to_ndarray()

    return apply


@functools.cache
def _blur_matrix(size: int, sigma: int) -> np.ndarray:
    """The Gaussian blur along an axis with mirrored borders, made once for each size."""
    kernel = cv2.getGaussianKernel(6 * sigma + 1, sigma, cv2.CV_32F)
    return cv2.sepFilter2D(np.eye(size, dtype=np.float32), -1, np.float32([1]), kernel)


def _on_value(function: Callable, image: np.ndarray) -> np.ndarray:
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    hsv[..., 2] = function(hsv[..., 2])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def _look_up(image: np.ndarray, table: np.ndarray) -> np.ndarray:
    return cv2.LUT(image, table.clip(0, 255).round().astype(np.uint8))
