"""Finds the shift between the two sides of a pair by phase correlation, and aligns them.

This runs on the host: two of XLA's FFTs at once can deadlock its threads on a small CPU.
"""

import itertools

import numpy as np
from jaxtyping import Complex, Float, Int, Shaped

from cardie_jax.analysis.overlaps import align, pose_warps
from cardie_jax.files.stored_image import UnreadableImage
from cardie_jax.imaging.color import LUMA, white
from cardie_jax.imaging.measures.sketches import Sketches, sketch
from cardie_jax.imaging.sampling import pick_grid

type Pixels = Shaped[np.ndarray, "h w 3"]

CLEAR_PEAK = 8.0
"""How many standard deviations a correlation peak must stand out; chance reaches about 5."""
_WINDOW = 512
_MAX_BORDER = 0.25
_MAX_DRIFT = 0.005
"""How far, as a share of the image, its corners may still be apart: lenses bend a little."""
_MAX_STRETCH = 0.03
_RELATED, _SURE = 0.35, 0.7
"""The agreement from which an alignment is accepted, and from which no other pose is tried."""


def spectra(images: Float[np.ndarray, "*batch h w"]) -> Complex[np.ndarray, "*batch h half"]:
    """The Fourier transforms of images that are centred on 0 and tapered to their edges."""
    from scipy import fft

    taper = np.outer(*map(np.hanning, images.shape[-2:])).astype(np.float32)
    return fft.rfft2((images - images.mean(axis=(-2, -1), keepdims=True)) * taper)


def peak_shift(
    cross: Complex[np.ndarray, "*batch h half"], shape: tuple[int, ...]
) -> tuple[Int[np.ndarray, "*batch 2"], Float[np.ndarray, "*batch"]]:
    """Where the corner of a second image lies in a first, and how far that answer stands out.

    A change of tone curve does not disturb it. A centred blur makes two equal peaks, at opposite
    shifts, so a shift stands out only by as much as it exceeds its opposite.

    Args:
        cross: The `spectra` of the first image times the conjugate of the second's.
        shape: The images' height and width.
    """
    from scipy import fft

    match = fft.irfft2(cross * (1 / (abs(cross) + 1e-12)), s=shape).reshape(*cross.shape[:-2], -1)
    size = np.array(shape)
    peak = np.stack(divmod(match.argmax(axis=-1), shape[1]), axis=-1)
    opposite = np.take_along_axis(match, (-peak % size) @ [[shape[1]], [1]], axis=-1)[..., 0]
    height = match.max(axis=-1) - np.maximum(opposite, 0) * peak.any(axis=-1)
    return (peak + size // 2) % size - size // 2, height / (match.std(axis=-1) + 1e-12)


def poses_of(images: np.ndarray, axes: tuple[int, int] = (0, 1)) -> list[np.ndarray]:
    """Views of the images as they are, in their three turns, and in their four mirrorings."""
    sides = images, np.flip(images, axes[1])
    return [np.rot90(side, turns, axes) for side in sides for turns in range(4)]


def register_pair(first: Pixels, second: Pixels) -> tuple[Pixels, Pixels]:
    """Crops two views of a scene to their overlap, at the whole-pixel shift that aligns them.

    The second is turned or mirrored if need be. Nothing is resampled, so noise and detail stay as
    they were. A pair of equal size without any detail stays as it is.

    Raises:
        UnreadableImage: If the sizes differ by more than a border, or one side is zoomed.
    """
    described = " and ".join(f"{side.shape[1]}×{side.shape[0]}" for side in (first, second))
    poses = [pose for pose in poses_of(second) if _differ_by_a_border(first, pose)]
    if not poses:
        raise UnreadableImage(f"the pair's sizes, {described}, differ by more than a border")
    best, aligned = _RELATED, None
    for pair in filter(None, (_overlap(first, pose) for pose in poses)):
        if (score := _agreement(*pair)) > best:
            best, aligned = score, pair
        if best >= _SURE:
            break
    if aligned is None or _corners_drift(*aligned):
        raise UnreadableImage(f"no shift aligns the pair ({described}): is one side rescaled?")
    return aligned


def _differ_by_a_border(first: Pixels, second: Pixels) -> bool:
    sizes = np.array([first.shape[:2], second.shape[:2]])
    return bool((sizes.min(0) >= (1 - _MAX_BORDER) * sizes.max(0)).all())


def _overlap(first: Pixels, second: Pixels) -> tuple[Pixels, Pixels] | None:
    """Both sides cropped by their shift. Without a clear shift, only equal sizes are kept."""
    sizes = np.array([first.shape[:2], second.shape[:2]])
    window = np.minimum(sizes.min(0), 2 * _WINDOW)
    corners = (sizes - window) // 2
    shift = _shift(_crop(first, corners[0], window), _crop(second, corners[1], window))
    if shift is None:
        return (first, second) if first.shape == second.shape else None
    offset = shift + corners[0] - corners[1]
    starts = np.maximum([offset, -offset], 0)
    overlap = (sizes - starts).min(0)
    return _crop(first, starts[0], overlap), _crop(second, starts[1], overlap)


def _agreement(first: Pixels, second: Pixels) -> float:
    """How well coarse detail agrees; 0 if it takes a zoom, and 1 if a side has no detail."""
    lights = np.stack([_light(pick_grid(side)) for side in (first, second)])
    if lights.reshape(2, 16, 8, 16, 8).mean(axis=(2, 4)).std(axis=(1, 2)).min() < 0.5 / 255:
        return 1.0
    both = sketch((lights * 65535).astype(np.uint16), np.array([first.shape[:2]] * 2))
    sides: list[Sketches] = [both.take(slice(k, k + 1)) for k in (0, 1)]
    (warp,), (score,) = align(sides[0], sides[1], pose_warps(np.zeros(1, int)), enough=0.9)
    return float(score) if np.abs(warp[:, :2] - np.eye(2)).max() < _MAX_STRETCH else 0.0


def _corners_drift(first: Pixels, second: Pixels) -> bool:
    """Whether two corners are clearly apart although the middle is aligned."""
    size = np.array(first.shape[:2])
    window = np.clip(size // 2, 1, _WINDOW)
    corners = np.array(list(itertools.product((0, 1), repeat=2))) * (size - window)
    shifts = [_shift(_crop(first, at, window), _crop(second, at, window)) for at in corners]
    limit = max(1, _MAX_DRIFT * size.max())
    return sum(shift is not None and np.abs(shift).max() > limit for shift in shifts) >= 2


def _crop(image: Pixels, corner: np.ndarray, size: np.ndarray) -> Pixels:
    return image[corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]


def _light(image: Pixels) -> Float[np.ndarray, "h w"]:
    return image @ (np.array(LUMA, np.float32) / white(image.dtype))


def _shift(first: Pixels, second: Pixels) -> Int[np.ndarray, " 2"] | None:
    """The clear shift between two images of one size, even if one of them is blurred.

    A centred blur only flips the signs of some frequencies. Squaring the spectrum undoes the flips
    and doubles the shift, but is noisier, so it only corrects the plain peak.
    """
    size = first.shape[:2]
    one, other = (spectra(255 * _light(side)) for side in (first, second))
    cross = one * other.conj()
    shift, peak = peak_shift(cross, size)
    doubled, doubled_peak = peak_shift(cross * (cross / (abs(cross) + 1e-12)), size)
    correction = (doubled - 2 * shift + np.array(size) // 2) % size - np.array(size) // 2
    if doubled_peak > CLEAR_PEAK and np.abs(correction).max() > 2:
        return shift + np.rint(correction / 2).astype(int)
    return shift if peak > CLEAR_PEAK else None
