"""Makes the files that run without JAX, and measures each against our own result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import UInt8

from cardie_jax.enhancing.adapters import Image, OnnxOperator, Operator, convert
from cardie_jax.enhancing.cube import Colors, Cube, color_grid
from cardie_jax.enhancing.onnx_conversion import INPUT, to_onnx
from cardie_jax.enhancing.onnx_runtime import OnnxImageModel, first_line, import_extra, open_session
from cardie_jax.enhancing.operators import load_operator
from cardie_jax.errors import UserError, require
from cardie_jax.imaging.color import white
from cardie_jax.imaging.devices import arranged_for_export, full_precision
from cardie_jax.imaging.sampling import centres

type Size = tuple[int, int]

CUBE_SIDES = 33, 65, 129
"""The lattices that are tried in turn. Most hardware takes the first two."""
CUBE_TOLERANCE = 1.45
"""In levels. Below 1.5, FFmpeg is within two levels although it rounds down."""
_FREE_SIZES = (77, 101), (144, 96)
"""A model that claims any size is checked at these."""


class OnnxFile(NamedTuple):
    """A checked model."""

    data: bytes
    shape: tuple[int | str, ...]
    """The input's shape, with a name for each free size."""
    outputs: tuple[str, ...]
    error: float
    """The largest difference found: in 8-bit levels for images, else relative to the output."""


class CubeFile(NamedTuple):
    """A look-up table, and its largest errors in 8-bit levels."""

    data: bytes
    side: int
    error: float
    """Against the mapping that it stands for, over all 8-bit colours."""
    frozen: bool
    """Whether that mapping is the mean of an adaptive operator's decisions."""
    photos: int
    photo_error: float | None
    """Against the operator on the given photos, each of which the operator adapts to anew."""


def operator_to_onnx(operator: Operator, size: Size | None, photos: Sequence[Image]) -> OnnxFile:
    """A model that reproduces the operator within one level, on test cards and on `photos`.

    Args:
        operator: Any operator that has a `graph`.
        size: The height and width to fix; None leaves them free.
        photos: Real photos to check on as well.
    """
    if (graph := operator.graph) is None:
        raise UserError(
            f"{operator.name} is random or is no JAX function, so it cannot be exported: apply it "
            "with enhance."
        )

    def planar(images: jax.Array) -> jax.Array:
        return convert(graph(images.transpose(0, 2, 3, 1)), np.float32).transpose(0, 3, 1, 2)

    data, shape = _onnx_model(operator.name, planar, size, ["enhanced"])
    exported, error = OnnxOperator(operator.name, "", OnnxImageModel(data)), 0.0
    for image in _trial_images(size, photos):
        error = max(error, _difference(exported(image), operator(image)))
    require(
        error <= 1,
        f"In ONNX Runtime {operator.name} is {error:.0f} levels from its own result, so no model "
        "was written: apply it with enhance.",
    )
    return OnnxFile(data, shape, ("enhanced",), error)


def recogniser_to_onnx(
    name: str,
    function: Callable,
    outputs: Sequence[str],
    size: Size,
    photos: Sequence[Image],
    metadata: Mapping[str, str],
) -> OnnxFile:
    """A classifier or detector of (batch, h, w, 3) images on [0, 1], checked to 0.1%."""

    def planar(images: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(function(images.transpose(0, 2, 3, 1)))

    data, shape = _onnx_model(name, planar, size, outputs, metadata)
    session, ours, errors = open_session(data), full_precision(jax.jit(planar)), []
    for image in _trial_images(size, photos):
        images = np.moveaxis(image[None], -1, 1) / np.float32(255)
        for found, expected in zip(session.run(None, {INPUT: images}), ours(images), strict=True):
            errors.append(abs(found - expected).max() / max(abs(expected).max(), 1))
    error = float(np.max(errors))
    require(error <= 1e-3, f"In ONNX Runtime {name} is off by {error:.1%}, so nothing was written.")
    return OnnxFile(data, shape, tuple(outputs), error)


def _onnx_model(
    name: str,
    function: Callable,
    size: Size | None,
    outputs: Sequence[str],
    metadata: Mapping[str, str] | None = None,
) -> tuple[bytes, tuple[int | str, ...]]:
    """The model with a free batch or, if the function does not trace so, a batch of one."""
    import_extra("onnx")

    def attempt(sides: Sequence[int | str]) -> tuple[bytes, tuple[int | str, ...]] | Exception:
        for shape in ("batch", 3, *sides), (1, 3, *sides):
            try:
                with arranged_for_export():
                    return to_onnx(function, shape, outputs, metadata), shape
            except Exception as error:  # Code that needs a number for a size fails in any way.
                failure = error
        return failure

    if not isinstance(result := attempt(size or ("height", "width")), Exception):
        return result
    if size is None and not isinstance(result := attempt((480, 640)), Exception):
        raise UserError(
            f"{name} exports only at one height and width: set size to those of your frames, as "
            "in size=480x640."
        )
    raise UserError(f"{name} cannot be exported: {first_line(result)}") from result


def _trial_images(
    size: Size | None, photos: Sequence[Image]
) -> Iterator[UInt8[np.ndarray, "h w 3"]]:
    """A dark and a bright test card, then pixels picked from each photo."""
    rng = np.random.default_rng(0)
    for (height, width), gain in zip([size] * 2 if size else _FREE_SIZES, (40, 240), strict=True):
        y, x = np.ogrid[:height, :width]
        waves = np.sin(y / height * 7 + np.arange(3)[:, None, None]) * np.cos(x / width * 11)
        card = gain * (0.5 + 0.5 * np.moveaxis(waves, 0, -1)) ** 2
        yield (card + rng.uniform(0, gain / 20, card.shape)).astype(np.uint8)
    for photo in photos:
        sides = zip(photo.shape[:2], size or _FREE_SIZES[0], strict=True)
        rows, columns = (centres(*pair) for pair in sides)
        yield np.asarray(convert(photo[rows][:, columns], np.uint8))


def operator_to_cube(
    operator: Operator, photos: Callable[[], Iterator[tuple[Image, Any]]], side: int = 0
) -> CubeFile:
    """The table of a pointwise operator. An adaptive one is frozen at its mean decision.

    Args:
        operator: An operator whose `render` is one colour mapping.
        photos: Gives the photos and their masks, of one dtype, each time that it is called. An
            operator that is not adaptive needs none.
        side: The nodes along each axis; 0 takes the first of `CUBE_SIDES` that is close enough
            on all colours or, if the operator adapts to the photos, on theirs.
    """
    decisions, present = [], np.zeros((256,) * 3, bool)
    for photo, mask in photos():
        decisions.append(operator.decide(photo, mask=mask))
        levels = photo if photo.dtype == np.uint8 else np.asarray(convert(photo, np.uint8))
        present[tuple(np.moveaxis(levels, -1, 0))] = True
    decisions = decisions or [operator.decide(np.zeros((8, 8, 3), np.uint8))]
    decision = jax.tree.map(lambda *each: np.mean(each, axis=0), *decisions)

    def mapping(colors: Colors) -> Colors:
        return operator.render(decision, colors[None])[0]

    def errors(colors: Iterable[Colors]) -> Iterator[float]:
        return (_difference(table(part[None])[0], mapping(part)) for part in colors)

    seen = np.argwhere(present).astype(np.float32) / 255
    for nodes in [side] if side else CUBE_SIDES:
        cube = Cube.fit(mapping, nodes)
        table = load_operator(cube)
        if all(
            error <= CUBE_TOLERANCE
            for error in errors([seen] if operator.adaptive else _all_colors())
        ):
            break
    gaps = [_difference(table(p, mask=mask), operator(p, mask=mask)) for p, mask in photos()]
    error, photo_error = max(errors(_all_colors())), max(gaps, default=None)
    return CubeFile(cube.to_bytes(), nodes, error, operator.adaptive, len(gaps), photo_error)


def _all_colors() -> Iterator[Colors]:
    """The 8-bit colours, in eight parts."""
    octant = color_grid(np.arange(128, dtype=np.float32))
    return ((octant + corner) / 255 for corner in color_grid(np.array([0, 128], np.float32)))


def _difference(found: Image, expected: Image) -> float:
    """The largest difference between two images, in 8-bit levels."""
    gap = np.maximum(found, expected) - np.minimum(found, expected)
    return float(gap.max()) * 255 / white(found.dtype)
