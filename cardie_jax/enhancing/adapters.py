"""`Operator`, the one interface of everything that changes photos, and an adapter for each kind."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped, UInt8, UInt32

from cardie_jax.enhancing.look import Look
from cardie_jax.enhancing.onnx_runtime import OnnxImageModel
from cardie_jax.enhancing.router import Router
from cardie_jax.errors import require
from cardie_jax.harness.signatures import signature
from cardie_jax.imaging.color import AnyArray, Images, Mask, from_float, look_up, to_float, white
from cardie_jax.imaging.devices import full_precision, unfused
from cardie_jax.imaging.measures.features import sample_features
from cardie_jax.imaging.operators.enhancers import NONE
from cardie_jax.imaging.operators.noise import add_photo_noise, noise_key
from cardie_jax.imaging.operators.patches import Decision, Enhancer, HostPatches, Patch
from cardie_jax.imaging.picture import PictureMask, bounding_box
from cardie_jax.imaging.sampling import bucket, pad_to, pick_sample

type Image = Shaped[np.ndarray, "h w 3"]
type Batch = Float[Array, "batch h w 3"]

MAX_WHOLE_PIXELS = 64_000_000
"""The limit for an operator that needs the whole photo at once, in floats."""
_LARGE = 2**24
"""Above this many pixels, padding a photo costs more than compiling for its size."""


class Operator:
    """A change to photos, which keeps their size and dtype and the pixels outside their mask.

    Attributes:
        name: The built-in name or the file's stem, for a row of results.
        fingerprint: Text that changes with the operator's effect; empty if that is unknown.
        choices: The enhancer that a router chose, by the name of the photo.
        pointwise: Whether `render` is one colour mapping.
        adaptive: Whether `decide` depends on the photo.
        graph: The operator as a pure JAX function of a float batch, if it is one, for export.
        fitted_size: The height and width of the frame that a look's filter was fitted in.
    """

    pointwise = adaptive = False
    graph: Callable[[Batch], Images] | None = None
    fitted_size: tuple[int, int] | None = None

    def __init__(self, name: str, fingerprint: str = "") -> None:
        self.name, self.fingerprint = name, fingerprint
        self.choices: dict[str, str] = {}

    def __call__(self, image: Image, *, name: str = "", mask: PictureMask = None) -> Image:
        """The result for one photo of any size. Random operators are seeded by its `name`."""
        return self.render(self.decide(image, mask=mask), image, name=name, mask=mask)

    def decide(self, image: Image, *, mask: PictureMask = None) -> Decision:
        """The statistics that the operator adapts to. They can be averaged over video frames."""
        return ()

    def render(
        self, decision: Decision, image: Image, *, name: str = "", mask: PictureMask = None
    ) -> Image:
        """Applies a decision, or a weighted mean of decisions, to a photo."""
        raise NotImplementedError

    def batch(self, images: Images, mask: Mask | None = None, names: Sequence[str] = ()) -> Batch:
        """The results, as float32 in [0, 1], for a batch whose padding `mask` marks as False."""
        results = np.array(convert(images, np.float32))
        masks = np.broadcast_to(True if mask is None else mask, images.shape[:-1])
        for index, (result, inside) in enumerate(zip(results, masks, strict=True)):
            if inside.any():
                box, name = bounding_box(inside), names[index] if len(names) else ""
                picture = None if inside[box].all() else inside[box]
                result[box] = self(result[box], name=name, mask=picture)
        return jnp.asarray(results)


class Unchanged(Operator):
    """The identity."""

    pointwise = True

    def __init__(self) -> None:
        super().__init__(NONE, NONE)
        self.graph = lambda images: images

    def render(self, decision: Decision, image: Image, **_: Any) -> Image:
        return image

    def batch(self, images: Images, mask: Mask | None = None, names: Sequence[str] = ()) -> Batch:
        return convert(images, np.float32)


class StagedOperator(Operator):
    """A classical enhancer, a tone mapper or a `Cube`."""

    def __init__(self, name: str, fingerprint: str, enhancer: Enhancer) -> None:
        super().__init__(name, fingerprint)
        self.graph = self._enhancer = enhancer
        self.pointwise, self.adaptive = enhancer.pointwise, enhancer.adaptive

    def __call__(self, image: Image, *, name: str = "", mask: PictureMask = None) -> Image:
        return self._enhancer.apply(HostPatches(image, mask, self._enhancer.reach))

    def decide(self, image: Image, *, mask: PictureMask = None) -> Decision:
        return jax.device_get(self._enhancer.decide(HostPatches(image, mask, self._enhancer.reach)))

    def render(
        self, decision: Decision, image: Image, *, mask: PictureMask = None, **_: Any
    ) -> Image:
        patches = HostPatches(image, mask, self._enhancer.reach)
        return np.asarray(self._enhancer.render(decision, patches))

    def batch(self, images: Images, mask: Mask | None = None, names: Sequence[str] = ()) -> Batch:
        return convert(self._enhancer(images, mask), np.float32)


class RouterOperator(Operator):
    """A router. It decides a weight for each enhancer, so a change of choice is a cross-fade."""

    adaptive = True

    def __init__(
        self, name: str, fingerprint: str, router: Router, options: dict[str, Operator]
    ) -> None:
        super().__init__(name, fingerprint)
        self._router, self._options, self._batch = router, options, jax.jit(router)
        self.pointwise = all(option.pointwise for option in options.values())
        graphs = {name: graph for name in router.others if (graph := options[name].graph)}
        if len(graphs) == len(router.others):
            self.graph = dataclasses.replace(router, others=graphs)

    def __call__(self, image: Image, *, name: str = "", mask: PictureMask = None) -> Image:
        self.choices[name] = choice = self._choose(image, mask)
        return self._options[choice](image, name=name, mask=mask)

    def decide(self, image: Image, *, mask: PictureMask = None) -> Decision:
        choice = self._choose(image, mask)
        return {
            name: (np.float32(name == choice), option.decide(image, mask=mask))
            for name, option in self._options.items()
        }

    def render(
        self, decision: Decision, image: Image, *, name: str = "", mask: PictureMask = None
    ) -> Image:
        # A smaller weight cannot move a pixel by half a level.
        weights = {option: weight for option, (weight, _) in decision.items() if weight > 1 / 512}
        results = [
            self._options[n].render(decision[n][1], image, name=name, mask=mask) for n in weights
        ]
        if len(results) == 1:
            return results[0]
        return np.asarray(_blend(results, np.array(list(weights.values()), np.float32)))

    def batch(self, images: Images, mask: Mask | None = None, names: Sequence[str] = ()) -> Batch:
        if self._router.others:
            return super().batch(images, mask, names)
        return convert(self._batch(images, mask=mask), np.float32)

    def _choose(self, image: Image, mask: PictureMask) -> str:
        return str(self._router.name_choices(np.asarray(sample_features(pick_sample(image, mask)))))


class LookOperator(Operator):
    """A `Look`, rendered in patches that overlap by its reach."""

    def __init__(self, name: str, fingerprint: str, look: Look) -> None:
        super().__init__(name, fingerprint)
        self.graph = self._look = jax.device_put(look)
        self.pointwise, self.adaptive = look.pointwise, look.adaptive
        self.fitted_size = None if look.pointwise else look.size

    def __call__(self, image: Image, *, name: str = "", mask: PictureMask = None) -> Image:
        return self._compute(self.decide(image, mask=mask), image, mask)

    def decide(self, image: Image, *, mask: PictureMask = None) -> Decision:
        step = math.ceil(math.sqrt(image.size / 3 / _LARGE))
        step = step if self.adaptive else max(image.shape)
        picked = _padded(image[::step, ::step], None if mask is None else mask[::step, ::step])
        return jax.device_get(_decide(self._look, *picked))

    def render(
        self, decision: Decision, image: Image, *, mask: PictureMask = None, **_: Any
    ) -> Image:
        if self.adaptive or image.dtype != np.uint8:
            return self._compute(decision, image, mask)
        return HostPatches(image, mask, None).map(_look_up_color, self._every_color)

    def _compute(self, decision: Decision, image: Image, mask: PictureMask) -> Image:
        patches = HostPatches(image, mask, self._look.reach or None)
        return patches.map(render_patch, self._look, decision)

    @functools.cached_property
    def _every_color(self) -> UInt32[Array, " 256**3"]:
        """The packed result for each 8-bit colour. It costs as much to compute as 8 HD frames."""
        colors = np.arange(256**3, dtype="<u4").view(np.uint8).reshape(1, -1, 4)
        colors[..., :3] = self(colors[..., :3])
        return jax.device_put(colors.view("<u4").ravel())

    def batch(self, images: Images, mask: Mask | None = None, names: Sequence[str] = ()) -> Batch:
        return self._look(convert(images, np.float32), mask=mask)


class FunctionOperator(Operator):
    """A function of a batch. It gets `keys` first, and `mask`, if it has such parameters.

    Like our array functions, it gets pixels in their own dtype. Its `graph` gives it 8 bits.

    Args:
        limit: The most pixels in a photo, since the function sees it whole.
    """

    def __init__(
        self,
        name: str,
        fingerprint: str,
        function: Callable,
        seed: int = 0,
        limit: float = MAX_WHOLE_PIXELS,
    ) -> None:
        super().__init__(name, fingerprint)
        self._function, self._seed, self._limit = function, seed, limit
        parameters = signature(function).parameters
        self._takes_keys, self._takes_mask = "keys" in parameters, "mask" in parameters
        if not self._takes_keys:
            self.graph = lambda images: function(convert(images, np.uint8))

    def render(
        self, decision: Decision, image: Image, *, name: str = "", mask: PictureMask = None
    ) -> Image:
        height, width = image.shape[:2]
        _check_size(self.name, image, self._limit)
        images, masks = image[None], None if mask is None else mask[None]
        if self._takes_mask and height * width <= _LARGE:
            images, masks = _padded(image, mask)
        result = convert(self._apply(images, masks, [name]), image.dtype)
        return np.asarray(result)[0, :height, :width]

    def batch(self, images: Images, mask: Mask | None = None, names: Sequence[str] = ()) -> Batch:
        return convert(self._apply(images, mask, list(names) or [""] * len(images)), np.float32)

    def _apply(self, images: Images, mask: Mask | None, names: Sequence[str]) -> Array:
        keys = [np.stack([noise_key(self._seed, n) for n in names])] if self._takes_keys else []
        options = {"mask": mask} if self._takes_mask else {}
        result = jnp.asarray(self._function(*keys, images, **options))
        require(
            result.shape == images.shape,
            f"{self.name} made {result.shape} of {images.shape}: it must keep the shape.",
        )
        if white(images.dtype) > white(result.dtype) == 1:
            _check_unit_floats(
                self.name, result, f"divide its {images.dtype} input by {white(images.dtype)}"
            )
        if self._takes_mask or mask is None:
            return result
        return jnp.where(mask[..., None], to_float(result), to_float(images))


class NoiseOperator(Operator):
    """Eq. 9, with the harder setting for the photos named in `harder`, or for all if None."""

    def __init__(
        self, name: str, fingerprint: str, seed: int, harder: Collection[str] | None
    ) -> None:
        super().__init__(name, fingerprint)
        self._seed, self._harder = seed, harder

    def render(
        self, decision: Decision, image: Image, *, name: str = "", mask: PictureMask = None
    ) -> Image:
        harder = self._harder is None or name in self._harder
        noisy = add_photo_noise(noise_key(self._seed, name), image, harder)
        return _keep_outside(noisy, image, mask)


class OnnxOperator(Operator):
    """An image-to-image ONNX model, which sees each photo whole."""

    def __init__(self, name: str, fingerprint: str, model: OnnxImageModel) -> None:
        super().__init__(name, fingerprint)
        self._model, self._turn = model, threading.Lock()

    def render(
        self, decision: Decision, image: Image, *, mask: PictureMask = None, **_: Any
    ) -> Image:
        _check_size(self.name, image, MAX_WHOLE_PIXELS)
        top = white(image.dtype)
        with self._turn:
            result = self._model(image[None] / np.float32(top))[0]
        _check_unit_floats(self.name, result, "export it for images on that scale")
        levels = result.clip(0, 1) * top  # In NumPy, since JAX would compile for each size.
        result = (levels if top == 1 else levels.round()).astype(image.dtype, order="C")
        return _keep_outside(result, image, mask)


@functools.partial(jax.jit, static_argnums=1)
def convert(pixels: Shaped[AnyArray, "*shape"], dtype: Any) -> Shaped[Array, "*shape"]:
    """The same pixels in another dtype, clipped to its range."""
    return from_float(to_float(pixels), dtype)


@jax.jit
def _blend(images: list[Image], weights: Float[Array, " n"]) -> Array:
    total = sum(weight * to_float(image) for weight, image in zip(weights, images, strict=True))
    return from_float(total / weights.sum(), images[0].dtype)


@jax.jit
@full_precision
def _decide(model: Any, images: Images, masks: Mask) -> Decision:
    return model.decide(to_float(images), masks)


@full_precision
def render_patch(patch: Patch, model: Any, decision: Decision) -> Shaped[Array, "h w 3"]:
    """The kernel that applies an adaptive model's decision."""
    return from_float(model.render(decision, to_float(patch.pixels)[None])[0], patch.rows.dtype)


def _look_up_color(patch: Patch, table: UInt32[Array, " 256**3"]) -> UInt8[Array, "h w 3"]:
    red, green, blue = (patch.pixels[..., channel].astype(jnp.int32) for channel in range(3))
    words = unfused(lambda: look_up(table, red | green << 8 | blue << 16))
    return (words[..., None] >> np.array([0, 8, 16], np.uint32)).astype(jnp.uint8)


def _padded(image: Image, mask: PictureMask) -> tuple[np.ndarray, np.ndarray]:
    """A batch of one at one of a few sizes, so that few shapes compile, and its mask."""
    sides = [bucket(side, 256 if min(image.shape[:2]) > 16 else 16) for side in image.shape[:2]]
    mask = np.ones(image.shape[:2], bool) if mask is None else mask
    return pad_to(image, *sides)[None], pad_to(mask, *sides)[None]


def _keep_outside(result: Image, image: Image, mask: PictureMask) -> Image:
    return result if mask is None else np.where(mask[..., None], result, image)


def _check_size(name: str, image: Image, limit: float) -> None:
    height, width, _ = image.shape
    require(
        height * width <= limit,
        f"{name} takes photos of up to {limit / 1e6:.0f} megapixels, not {width}×{height}: shrink "
        "the photo first.",
    )


def _check_unit_floats(name: str, result: Float[AnyArray, "*shape"], fix: str) -> None:
    """Refuses NaN, and floats on a scale such as 0 to 255, which would be clipped to white."""
    mean = float(result.mean())
    require(not math.isnan(mean), f"{name} gives NaN for a photo.")
    require(mean <= 2, f"{name} gives floats with a mean of {mean:.0f}, not on [0, 1]: {fix}.")
