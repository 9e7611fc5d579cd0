"""The one vocabulary of operators: what a name, a file or an object does to photos.

`enhance`, `adverse`, `route` and `export` all get their operators from `load_operator`.
"""

import functools
import hashlib
import inspect
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from cardie_jax.enhancing.router import Router
from cardie_jax.enhancing.runtime import OnnxImageModel
from cardie_jax.errors import UserError, require
from cardie_jax.files.mirror import local_weights
from cardie_jax.files.paths import as_path, digest
from cardie_jax.imaging.color import AnyArray, Images, Mask, from_float, to_float
from cardie_jax.imaging.measures.features import sample_features
from cardie_jax.imaging.operators.conditions import CONDITIONS, condition
from cardie_jax.imaging.operators.enhancers import ENHANCERS, NONE
from cardie_jax.imaging.operators.noise import add_noise, noise_key
from cardie_jax.imaging.operators.tone_mapping import reinhard, reinhard_devlin
from cardie_jax.imaging.sampling import bucket, pad_to, pick_sample

Image: TypeAlias = Shaped[np.ndarray, "h w 3"]
Picture: TypeAlias = Bool[np.ndarray, "h w"] | None
"""True on the picture, and False on bars and transparent pixels. None marks every pixel."""
Decision: TypeAlias = Any
"""A pytree of float arrays, of one structure for all frames of a video. It may be empty."""

POINTWISE: dict[str, Callable] = {"reinhard": reinhard, "reinhard_devlin": reinhard_devlin}
"""The functions for which it does not matter where a pixel lies."""

_ROW = 1024


class Operator:
    """A change to photos, which keeps their size and dtype and the pixels outside their mask.

    Attributes:
        name: The built-in name or the file's stem, for a row of results.
        fingerprint: Text that changes with what the operator does; empty if that is unknown.
        choices: The enhancer that a router chose, by the name of the photo.
    """

    def __init__(self, name: str, fingerprint: str = "") -> None:
        self.name, self.fingerprint = name, fingerprint
        self.choices: dict[str, str] = {}

    def __call__(self, image: Image, *, name: str = "", mask: Picture = None) -> Image:
        """The result for one photo of any size. Random operators are seeded by its `name`."""
        return self.render(self.decide(image, mask=mask), image, name=name, mask=mask)

    def decide(self, image: Image, *, mask: Picture = None) -> Decision:
        """The statistics that the operator adapts to. They can be averaged over video frames."""
        return ()

    def render(
        self, decision: Decision, image: Image, *, name: str = "", mask: Picture = None
    ) -> Image:
        """Applies a decision, or a weighted mean of decisions, to a photo."""
        raise NotImplementedError

    def batch(
        self, images: Images, mask: Mask | None = None, names: Sequence[str] = ()
    ) -> Float[Array, "batch h w 3"]:
        """The results, as float32 in [0, 1], for a batch whose padding `mask` marks as False."""
        results = np.array(_to_float(images))
        masks = np.broadcast_to(True if mask is None else mask, images.shape[:-1])
        for index, (result, inside) in enumerate(zip(results, masks, strict=True)):
            if inside.any():
                box = _bounding_box(inside)
                picture = None if inside[box].all() else inside[box]
                result[box] = self(result[box], name=names[index] if names else "", mask=picture)
        return jnp.asarray(results)


def built_in_names() -> list[str]:
    """The operators that need no file. A condition may be followed by a strength."""
    return [NONE, *POINTWISE, "noise", "noise_harder", *CONDITIONS, *ENHANCERS]


def is_built_in(entry: str) -> bool:
    """Whether a setting names a built-in operator, which wins over a file of the same name."""
    return entry in built_in_names() or entry.partition(":")[0] in CONDITIONS


def load_operator(
    entry: Any,
    *,
    network: Any = "",
    seed: int = 0,
    harder: Collection[str] | None = None,
    setting: str = "operator",
) -> Operator:
    """The operator that a setting or an argument stands for.

    Args:
        entry: A built-in name; the workdir of a training run, `route` or `tune`; a router.json,
            look.json, .cube or .onnx file; or a network, router, look or function of a batch.
        network: The user's own network, if a training run used one.
        seed: With a photo's name, all that a random operator depends on.
        harder: The names of the photos that `noise_harder` gives harder noise; by default all.
        setting: The setting that `entry` came from, for errors.
    """
    if isinstance(entry, Operator):
        return entry
    if not isinstance(entry, str | Path):
        require(callable(entry), f"{setting} must be a name, a path or a function, not {entry!r}.")
        return _from_object(entry, getattr(entry, "__name__", type(entry).__name__.lower()))
    if isinstance(entry, str) and is_built_in(entry):
        return _built_in(entry, seed, harder)
    if entry and as_path(entry).exists():
        return _from_path(as_path(entry), network)
    cause = f"{setting}={str(entry)!r} is no built-in name or file" if entry else ""
    raise UserError(
        f"{cause or f'{setting} is not set'}: use one of {', '.join(built_in_names())}, the "
        "workdir of a training run, or a router.json, look.json, .cube or .onnx file."
    )


def _built_in(name: str, seed: int, harder: Collection[str] | None) -> Operator:
    if name == NONE:
        return _Function(name, name, lambda images: images)
    if name in ("noise", "noise_harder"):
        return _Noise(name, seed, harder if name == "noise_harder" else ())
    function = (POINTWISE | ENHANCERS).get(name) or condition(name)
    return _Function(name, f"{name}:{seed}", function, seed)


def _from_path(path: Path, network: Any) -> Operator:
    if path.suffix.lower() == ".json" or (path / "router.json").is_file():
        return _from_object(Router.load(path), path.stem)
    if path.suffix.lower() == ".onnx":
        local = local_weights(str(path)) or path
        fingerprint = hashlib.sha256(local.read_bytes()).hexdigest()
        return _Onnx(path.stem, fingerprint, OnnxImageModel(local))
    from cardie_jax.training.checkpoints import load_model

    return _from_object(load_model(str(path)), path.name)


def _from_object(model: Any, name: str) -> Operator:
    if isinstance(model, Router):
        return _Routed(name, digest(model.to_json()), model)
    if jax.tree_util.all_leaves([model]):
        return _Function(name, "", model)
    return _Network(name, "", model)


class _Function(Operator):
    """A function of a batch, which gets `keys` and `mask` if it has parameters of those names."""

    def __init__(self, name: str, fingerprint: str, function: Callable, seed: int = 0) -> None:
        super().__init__(name, fingerprint)
        self._function, self._seed = function, seed
        self._parameters = inspect.signature(function).parameters

    def render(
        self, decision: Decision, image: Image, *, name: str = "", mask: Picture = None
    ) -> Image:
        height, width = image.shape[:2]
        if "mask" in self._parameters:  # A few padded sizes need few compilations.
            sides = bucket(height), bucket(width)
            mask = pad_to(np.ones((height, width), bool) if mask is None else mask, *sides)
            image = pad_to(image, *sides)
        result = self._apply(image[None], None if mask is None else mask[None], [name])
        return np.asarray(_convert(result, image.dtype))[0, :height, :width]

    def batch(
        self, images: Images, mask: Mask | None = None, names: Sequence[str] = ()
    ) -> Float[Array, "batch h w 3"]:
        return _to_float(self._apply(images, mask, names or [""] * len(images)))

    def _apply(self, images: Images, mask: Mask | None, names: Sequence[str]) -> Array:
        keys = [np.stack([noise_key(self._seed, name) for name in names])]
        options = {"mask": mask} if "mask" in self._parameters else {}
        arguments = [*keys * ("keys" in self._parameters), images]
        result = jnp.asarray(self._function(*arguments, **options))
        require(
            result.shape == images.shape,
            f"{self.name} made {result.shape} of {images.shape}: it must keep the shape.",
        )
        if options or mask is None:
            return result
        return jnp.where(mask[..., None], _to_float(result), _to_float(images))


class _Noise(Operator):
    """Eq. 9, with the harder setting for the photos named in `harder`."""

    def __init__(self, name: str, seed: int, harder: Collection[str] | None) -> None:
        super().__init__(name, digest((name, seed, harder and sorted(harder))))
        self._seed, self._harder = seed, harder

    def render(
        self, decision: Decision, image: Image, *, name: str = "", mask: Picture = None
    ) -> Image:
        harder = self._harder is None or name in self._harder
        # A pixel's random number depends on its place in the sequence, not on what follows it.
        noisy = add_noise(noise_key(self._seed, name), _in_rows(image), harder=harder)
        return _keep_outside(_from_rows(noisy, image), image, mask)


class _Routed(_Function):
    def __init__(self, name: str, fingerprint: str, router: Router) -> None:
        super().__init__(name, fingerprint, jax.jit(router))
        self._router = router

    def __call__(self, image: Image, *, name: str = "", mask: Picture = None) -> Image:
        values = np.asarray(sample_features(pick_sample(image)))
        self.choices[name] = str(self._router.name_choices(values))
        return load_operator(self.choices[name])(image, mask=mask)


class _Network(Operator):
    def __init__(self, name: str, fingerprint: str, model: Any) -> None:
        super().__init__(name, fingerprint)
        self._model, self._turn = model, threading.Lock()

    def render(
        self, decision: Decision, image: Image, *, name: str = "", mask: Picture = None
    ) -> Image:
        from cardie_jax.models.restoration.tiling import restore

        with self._turn:  # A network fills the device by itself, and each photo costs memory.
            return _keep_outside(restore(self._model, image), image, mask)


class _Onnx(Operator):
    def __init__(self, name: str, fingerprint: str, model: OnnxImageModel) -> None:
        super().__init__(name, fingerprint)
        self._model = model

    def render(
        self, decision: Decision, image: Image, *, name: str = "", mask: Picture = None
    ) -> Image:
        result = self._model(np.asarray(_to_float(image))[None])[0]
        return _keep_outside(np.asarray(_convert(result, image.dtype)), image, mask)


_to_float = jax.jit(to_float)


@functools.partial(jax.jit, static_argnums=1)
def _convert(values: AnyArray, dtype: np.dtype) -> Array:
    return from_float(to_float(values), dtype)


def _keep_outside(result: Image, image: Image, mask: Picture) -> Image:
    return result if mask is None else np.where(mask[..., None], result, image)


def _bounding_box(mask: Bool[np.ndarray, "h w"]) -> tuple[slice, slice]:
    rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def from_function(function: Callable) -> Callable[[str, Image], Image]:
    """A function that takes a `mask` and may see the pixels in any arrangement."""

    def apply(_: str, image: Image) -> Image:
        mask = _in_rows(np.ones(image.shape[:2], bool))
        return _from_rows(function(_in_rows(image), mask=mask), image)

    return apply


def in_place(function: Callable) -> Callable[[str, Image], Image]:
    """A function that takes a `mask` and needs each pixel where it is, at a few padded sizes."""

    def apply(_: str, image: Image) -> Image:
        height, width = image.shape[:2]
        sides = bucket(height), bucket(width)
        mask = pad_to(np.ones((height, width), bool), *sides)
        return np.asarray(function(pad_to(image, *sides), mask=mask))[:height, :width]

    return apply


def router_operator(router: Router, choices: dict[str, str]) -> Callable[[str, Image], Image]:
    """Gives each image the enhancer that `router` chooses, and notes its name in `choices`."""

    def apply(name: str, image: Image) -> Image:
        choices[name] = str(router.name_choices(np.asarray(sample_features(pick_sample(image)))))
        return image if choices[name] == NONE else in_place(ENHANCERS[choices[name]])(name, image)

    return apply


def noise_operator(seed: int, harder: Collection[str] = ()) -> Callable[[str, Image], Image]:
    """Eq. 9, with the harder setting for the images named in `harder`."""

    def apply(name: str, image: Image) -> Image:
        # A pixel's random number depends on its place in the sequence, not on what follows it.
        noisy = add_noise(noise_key(seed, name), _in_rows(image), harder=name in harder)
        return _from_rows(noisy, image)

    return apply


def network_operator(workdir: str) -> Callable[[str, Image], Image]:
    """The best checkpoint of a training run."""
    from cardie_jax.models.restoration.tiling import restore
    from cardie_jax.training.checkpoints import load_model

    model, turn = load_model(workdir), threading.Lock()

    def apply(_: str, image: Image) -> Image:
        with turn:  # A network fills the device by itself, and each photo in it costs memory.
            return restore(model, image)

    return apply


def _in_rows(image: np.ndarray) -> np.ndarray:
    """The pixels in rows of one length, padded to one of a few heights."""
    pixels = image.reshape(-1, *image.shape[2:])
    return pad_to(pixels, bucket(len(pixels), 16 * _ROW)).reshape(-1, _ROW, *image.shape[2:])


def _from_rows(rows: AnyArray, like: Image) -> Image:
    return np.asarray(rows).ravel()[: like.size].reshape(like.shape)
