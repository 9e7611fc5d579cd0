"""Applies a network to a photo of any size, as cheaply as the network's traits allow."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Shaped

from cardie_jax.errors import require
from cardie_jax.imaging.color import Images, check_images, from_float, to_float
from cardie_jax.imaging.devices import full_precision
from cardie_jax.imaging.picture import PictureMask, bounding_box, crop_to_picture
from cardie_jax.imaging.sampling import bucket, pad_to
from cardie_jax.models.restoration.traits import apply_network, in_mode, traits_of

SAMPLED_PIXELS = 2**18
"""A network that decides from a sample sees every pixel of a photo up to this size."""
_ROW = 256


@full_precision
def restore(
    model: Any,
    images: Images,
    *,
    mask: PictureMask = None,
    decision: Any = None,
    dtype: DTypeLike | None = None,
    tile: int = 1024,
    margin: int = 96,
) -> Shaped[np.ndarray, "*batch h w 3"]:
    """The network's result in inference mode, clipped to [0, 1].

    The built-in networks, and any other that states its `reach`, run in tiles: memory is bounded
    and few shapes compile. Other networks see each photo whole, and compile for each size.

    Args:
        model: An NNX module from (batch, h, w, 3) on [0, 1] to the same.
        images: Photos of shape (..., h, w, 3).
        mask: False on bars and transparent pixels, which are neither looked at nor changed.
        decision: A result of `decide_photo`, or a mean of several, to use for every photo.
        dtype: The result's type; by default that of `images`.
        tile: The side above which NAFNet takes two passes over tiles.
        margin: How many pixels NAFNet's tiles see beyond the part that they keep.

    Example:
        >>> from cardie_jax.models.restoration.restorers import build_restorer
        >>> restore(build_restorer("curves"), np.full((2, 3, 3), 40, np.uint8))[0, 0].tolist()
        [40, 40, 40]
    """
    check_images(images)
    require(
        mask is None or mask.shape == images.shape[-3:-1],
        f"The mask must have the shape {images.shape[-3:-1]}.",
    )
    model, images = in_mode(model, training=False), np.asarray(images)
    results = np.empty(images.shape, dtype or images.dtype)
    for index in np.ndindex(images.shape[:-3]) if mask is None or mask.any() else ():
        photo, inside = crop_to_picture(images[index], mask)
        result = results[index][bounding_box(mask)]
        chosen = _decide_cropped(model, photo, inside) if decision is None else decision
        if hasattr(model, "restore_tiles"):
            model.restore_tiles(photo, result, decision=chosen, tile=tile, margin=margin)
        elif traits_of(model).reach == 0:
            _render_pixels(model, chosen, photo, result)
        else:
            _render_windows(model, chosen, photo, result)
    if mask is not None:
        results[..., ~mask, :] = _converted(images[..., ~mask, :], results.dtype)
    return results


@full_precision
def decide_photo(
    model: nnx.Module, photo: Shaped[np.ndarray, "h w 3"], mask: PictureMask = None
) -> Any:
    """The network's decision for one photo, with a batch axis of 1; None if it has no `decide`."""
    return _decide_cropped(in_mode(model, training=False), *crop_to_picture(photo, mask))


def _decide_cropped(model: Any, photo: np.ndarray, mask: PictureMask) -> Any:
    if not hasattr(model, "decide"):
        return None
    if hasattr(model, "shrink"):
        return _decide(model, model.shrink(photo)[None], None)
    if traits_of(model).decides_from_sample:
        return _decide(model, *_sample(photo, mask))
    return _decide(model, photo[None], None if mask is None else mask[None])


def _render_windows(model: Any, decision: Any, photo: np.ndarray, result: np.ndarray) -> None:
    """Windows lie within the photo, so that its borders are padded as the network pads them."""
    traits, (height, width, _) = traits_of(model), photo.shape
    if height % traits.multiple or width % traits.multiple:
        ends = (0, -height % traits.multiple), (0, -width % traits.multiple), (0, 0)
        photo = np.pad(photo, ends, "edge")
    axes = (_windows(size, traits.reach, traits.multiple) for size in photo.shape[:2])
    for (rows, top), (columns, left) in product(*axes):
        rendered = _render(model, decision, photo[None, rows, columns], result.dtype)
        # Later windows overwrite this window's far margins.
        kept = result[rows, columns][top:, left:]
        kept[:] = np.asarray(rendered)[0, top:, left:][: kept.shape[0], : kept.shape[1]]


def _windows(size: int, reach: int | None, multiple: int) -> Iterator[tuple[slice, int]]:
    """Equal windows within an axis, each with the number of leading pixels that are its margin."""
    margin = -(-(reach or 0) // multiple) * multiple
    usual = 128 if size < 256 else 256 if size < 2048 else 512
    side = -(-max(usual, 6 * margin) // multiple) * multiple
    if reach is None or size <= side:
        yield slice(0, size), 0
        return
    for start in [*range(0, size - side, side - 2 * margin), size - side]:
        yield slice(start, start + side), margin if start else 0


def _render_pixels(model: Any, decision: Any, photo: np.ndarray, result: np.ndarray) -> None:
    """For a colour mapping: bands of the photo, whose pixels are laid out in rows of one length."""
    lines = max(SAMPLED_PIXELS // photo.shape[1], 1)
    for top in range(0, len(photo), lines):
        band = result[top : top + lines]
        rendered = _render(model, decision, _in_rows(photo[top : top + lines]), result.dtype)
        band[:] = np.asarray(rendered).ravel()[: band.size].reshape(band.shape)


def _sample(photo: np.ndarray, mask: PictureMask) -> tuple[np.ndarray, np.ndarray]:
    """Evenly picked pixels of the picture, padded to one of a few shapes, and their mask."""
    step = math.ceil(math.sqrt(photo.shape[0] * photo.shape[1] / SAMPLED_PIXELS))
    picks = np.s_[::step, ::step] if mask is None or mask[::step, ::step].any() else np.s_[:, :]
    inside = np.ones(photo[picks].shape[:2], bool) if mask is None else mask[picks]
    return _in_rows(photo[picks]), _in_rows(inside)


def _in_rows(image: Shaped[np.ndarray, "h w *c"]) -> Shaped[np.ndarray, "1 rows 256 *c"]:
    pixels = image.reshape(-1, *image.shape[2:])
    return pad_to(pixels, bucket(len(pixels), 64 * _ROW)).reshape(1, -1, _ROW, *image.shape[2:])


def _converted(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return values if values.dtype == dtype else np.asarray(from_float(to_float(values), dtype))


@jax.jit
def _decide(model: Any, images: Images, mask: Bool[Array, "1 h w"] | None) -> Any:
    return model.decide(to_float(images), mask)


@jax.jit(static_argnums=3)
def _render(model: Any, decision: Any, images: Images, dtype: DTypeLike) -> Array:
    return from_float(apply_network(model, to_float(images), decision), dtype)
