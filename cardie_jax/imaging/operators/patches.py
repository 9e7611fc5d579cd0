"""Runs an operator on a whole image, or on a large photo patch by patch, from one definition.

An operator adds up statistics over patches and then maps each patch. Under `jit` the image is its
only patch. On the host, patches of a few fixed shapes bound both memory and compilation, and stay
in a CPU's cache: XLA would otherwise spend most of its time on fresh memory for whole photos.
"""

import abc
import functools
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from cardie_jax.imaging.color import AnyArray, Images, Mask
from cardie_jax.imaging.devices import check_mask, extent, on_cpu, per_image, unsplit_jit
from cardie_jax.imaging.sampling import aligned_empty, bucket

type Decision = Any
"""A pytree of float arrays, whose structure is the same for all frames of a video."""

_PIXELS = 2**19
"""The size of a patch that fits a CPU's cache."""
_WIDTH = 2048
_ROW = 1024
"""Where positions do not matter, pixels are laid out in rows of this length."""


class Patch(NamedTuple):
    """A rectangle of a photo. A mask of None marks every pixel."""

    rows: Shaped[Array, "h w*3"]
    """The pixels. XLA vectorises a loop along these rows, but not over a last axis of 3."""
    mask: Bool[Array, "h w"] | None
    """True on the picture; False on padding, bars and transparent pixels."""
    counted: Bool[Array, "h w"] | None
    """The part of `mask` that no other patch counts."""
    origin: tuple[Any, Any] = (0, 0)
    """The row and column of the first pixel in the photo."""

    @property
    def pixels(self) -> Shaped[Array, "h w 3"]:
        return self.rows.reshape(self.rows.shape[0], -1, 3)

    @property
    def area(self) -> Float[Array, ""]:
        """The number of pixels that this patch counts."""
        if self.counted is None:
            return jnp.asarray(self.pixels.size // 3, jnp.float32)
        return self.counted.sum(dtype=jnp.float32)


class Patches:
    """An image as one patch. A `kernel` is a pure function of a `Patch` and further arguments."""

    def __init__(self, image: Any, mask: Any) -> None:
        self._image, self._mask, self.dtype = image, mask, image.dtype

    def extent(self, axis: int) -> tuple[Any, Any]:
        """The start and length of the picture along `axis`."""
        return extent(self._image, self._mask, axis)

    def total(self, kernel: Callable, *args: Any) -> Any:
        """The sum of the kernel's results over the patches."""
        return self._fold(np.add, kernel, args)

    def peak(self, kernel: Callable, *args: Any) -> Any:
        """The maximum of the kernel's results over the patches."""
        return self._fold(np.maximum, kernel, args)

    def map(self, kernel: Callable, *args: Any) -> Shaped[AnyArray, "h w 3"]:
        """The image that the kernel's results make up."""
        return self._apply(kernel, args)

    def _fold(self, combine: Callable, kernel: Callable, args: tuple) -> Any:
        return self._apply(kernel, args)

    def _apply(self, kernel: Callable, args: tuple) -> Any:
        rows = self._image.reshape(self._image.shape[0], -1)
        return kernel(Patch(rows, self._mask, self._mask), *args)


class HostPatches(Patches):
    """A NumPy photo, cut into patches that threads hand to the device.

    Args:
        image: The photo.
        mask: True on the picture. `map` keeps the other pixels as they are.
        reach: How many pixels a kernel looks to each side, or None if it looks at single pixels
            and does not need their positions. Patches overlap by this much.
        out: A contiguous array for `map` to fill, in place of a new one.
    """

    def __init__(
        self,
        image: AnyArray,
        mask: AnyArray | None,
        reach: int | None,
        out: np.ndarray | None = None,
    ) -> None:
        super().__init__(image, mask)
        self._flat, self._out = reach is None, out
        if reach is None:
            image = image.reshape(1, -1, 3)
            mask = None if mask is None else mask.reshape(1, -1)
        self._pixels, self._picture, self._reach = image, mask, reach or 0
        self._shape = _patch_shape(image.shape[0], image.shape[1], reach)
        self._buffers = threading.local()
        axes = zip(image.shape[:2], self._shape, strict=True)
        self._cuts = list(
            itertools.product(*(overlapping_spans(*axis, self._reach) for axis in axes))
        )

    def __len__(self) -> int:
        return len(self._cuts)

    def map(self, kernel: Callable, *args: Any) -> Shaped[np.ndarray, "h w 3"]:
        out = np.empty(self._image.shape, self.dtype) if self._out is None else self._out
        result = out.reshape(self._pixels.shape)

        def paint(cut: tuple[Span, Span]) -> None:
            painted = _paint(kernel, self._picture is not None, self._patch(*cut), args)
            rows, columns = cut
            pixels = np.asarray(painted).reshape(*self._shape, 3)
            result[rows.kept, columns.kept] = pixels[rows.local, columns.local]

        list(_in_threads(paint, self._cuts))
        return out

    def _fold(self, combine: Callable, kernel: Callable, args: tuple) -> Any:
        def measure(cut: tuple[Span, Span]) -> Any:
            return jax.tree.map(np.asarray, _measure(kernel, self._patch(*cut), args))

        results = _in_threads(measure, self._cuts)
        return functools.reduce(functools.partial(jax.tree.map, combine), results)

    def _patch(self, rows: Span, columns: Span) -> Patch:
        seen = self._pixels[rows.seen, columns.seen]
        height, width = seen.shape[:2]
        if not hasattr(self._buffers, "pixels"):  # Fresh memory costs more than most kernels.
            self._buffers.pixels = aligned_empty((*self._shape, 3), self.dtype)
        pixels = self._buffers.pixels
        pixels[:height, :width] = seen
        pixels[:, width:] = 0
        pixels[:height, width : width + self._reach] = seen[:, -1:]
        pixels[height:] = pixels[height - 1]
        mask: Any = None
        if self._picture is not None or (height, width) != self._shape or self._reach:
            mask = np.zeros(self._shape, bool)
            picture = self._picture
            mask[:height, :width] = True if picture is None else picture[rows.seen, columns.seen]
        counted = mask
        if self._reach:
            counted = np.zeros_like(mask)
            counted[rows.local, columns.local] = mask[rows.local, columns.local]
        if self._flat:
            counted = mask = None if mask is None else mask.reshape(-1, _ROW)
        pixels = pixels.reshape(-1, 3 * (_ROW if self._flat else self._shape[1]))
        return Patch(pixels, mask, counted, (rows.seen.start, columns.seen.start))


class Enhancer(abc.ABC):
    """An operator in two stages, so that video can smooth what it decides between them.

    Subclasses are dataclasses, registered as pytrees, whose fields are the settings.
    """

    pointwise: ClassVar[bool] = True
    """Whether `render` is one colour mapping."""
    adaptive: ClassVar[bool] = True
    """Whether `decide` depends on the photo."""

    @property
    def reach(self) -> int | None:
        """The `reach` of `HostPatches`."""
        return None if self.pointwise else 0

    @abc.abstractmethod
    def decide(self, photo: Patches) -> Decision:
        """The statistics of the picture that the operator adapts to."""

    @abc.abstractmethod
    def render(self, decision: Decision, photo: Patches) -> Shaped[AnyArray, "h w 3"]:
        """Applies a decision to a photo."""

    def apply(self, photo: HostPatches) -> Shaped[np.ndarray, "h w 3"]:
        """Both stages. A photo of one patch takes one call, in which the stages share work."""
        if len(photo) == 1:
            return photo.map(_enhance_patch, self)
        return np.asarray(self.render(self.decide(photo), photo))

    def __call__(self, images: Images, mask: Mask | None = None) -> Shaped[Array, "*batch h w 3"]:
        """Enhances each image, and keeps the pixels outside `mask`."""
        if not _is_large_host_job(images, mask, self) or _is_one_large_patch(images, self.reach):
            return per_image(_enhance_whole, images, mask, self)
        check_mask(images, mask)
        images = np.asarray(images)
        if mask is not None:
            mask = np.broadcast_to(mask, images.shape[:-1]).astype(bool)
        results = aligned_empty(images.shape, images.dtype)
        small = math.prod(images.shape[-3:-1]) <= _PIXELS

        def enhance(index: tuple[int, ...]) -> None:
            image, picture = images[index], None if mask is None else mask[index]
            if small:
                whole = Patch(image.reshape(image.shape[0], -1), picture, picture)
                results[index] = _paint(_enhance_patch, True, whole, (self,))
            else:
                self.apply(HostPatches(image, picture, self.reach, out=results[index]))

        # The threads share either the photos or each photo's patches.
        list((_in_threads if small else map)(enhance, list(np.ndindex(images.shape[:-3]))))
        return jax.device_put(results)


def _enhance_whole(image: Array, mask: Array | None, enhancer: Enhancer) -> Any:
    photo = Patches(image, mask)
    return enhancer.render(enhancer.decide(photo), photo)


def _enhance_patch(patch: Patch, enhancer: Enhancer) -> Any:
    return _enhance_whole(patch.pixels, patch.mask, enhancer)


def _is_large_host_job(images: Images, *others: Any) -> bool:
    """Whether `images` are many pixels for a CPU, outside any JAX transformation."""
    if images.dtype not in (np.uint8, np.uint16, np.float32) or not on_cpu():
        return False
    if images.size < 6 * _PIXELS or math.prod(images.shape[-3:]) < _PIXELS // 2:
        return False
    probe = jnp.negative(0)  # Under `jit`, even this is traced.
    return not any(
        isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((probe, images, others))
    )


def _is_one_large_patch(images: Images, reach: int | None) -> bool:
    """Whether a photo cannot be cut up. XLA then spreads it over the cores, without padding."""
    height, width = images.shape[-3:-1]
    tall, wide = _patch_shape(height, width, reach)
    return height * width > _PIXELS and height <= tall and width <= wide


class Span(NamedTuple):
    """A patch along one axis: the pixels that it sees, and those that it is responsible for."""

    seen: slice
    kept: slice

    @property
    def local(self) -> slice:
        """`kept`, counted from the start of the patch."""
        return slice(self.kept.start - self.seen.start, self.kept.stop - self.seen.start)


def overlapping_spans(length: int, side: int, reach: int) -> Iterator[Span]:
    """Covers an axis with patches of `side` pixels, which see `reach` beyond their kept part."""
    done = 0
    while done < length:
        start = max(done - reach, 0)
        stop = length if start + side >= length else start + side - reach
        yield Span(slice(start, start + side), slice(done, stop))
        done = stop


def _patch_shape(height: int, width: int, reach: int | None) -> tuple[int, int]:
    """One of a few shapes. A wide reach takes large patches, since their overlap is wasted work."""
    pixels = _PIXELS if on_cpu() else 32 * _PIXELS
    if reach is None:
        return 1, min(bucket(height * width, 64 * _ROW), pixels)
    height, width = bucket(height), bucket(width)
    if max(height, width) <= 28 * reach:
        return height, width
    least = bucket(6 * reach, 1)
    return min(height, max(pixels // _WIDTH, least)), min(width, max(_WIDTH, least))


@functools.partial(unsplit_jit, static_argnums=0)
def _measure(kernel: Callable, patch: Patch, args: tuple) -> Any:
    return kernel(patch, *args)


@functools.partial(unsplit_jit, static_argnums=(0, 1))
def _paint(kernel: Callable, keep_outside: bool, patch: Patch, args: tuple) -> Array:
    result = kernel(patch, *args)
    if keep_outside and patch.mask is not None:
        return jnp.where(patch.mask[..., None], result, patch.pixels)
    return result


def _in_threads(function: Callable, items: Sequence) -> Iterable:
    return map(function, items) if len(items) == 1 else _pool().map(function, items)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.process_cpu_count() or 1, 8), thread_name_prefix="patches")
