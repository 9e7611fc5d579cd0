"""Colour look-up tables in the .cube format of Adobe and DaVinci Resolve: read, applied, fitted."""

import dataclasses
import hashlib
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import as_path
from cardie_jax.imaging.color import AnyArray, from_float, to_float
from cardie_jax.imaging.operators.patches import Decision, Enhancer, Patch, Patches

type Colors = Float[np.ndarray, "n 3"]

MAX_SIDE = 256
_MAX_CURVE = 65536
_MAX_BYTES = 64 * MAX_SIDE**3
_FITTING_STEPS = 16
_DARKEST = 64
"""The levels up to this one are the shadows that `fit` attends to."""
_KEYWORD = re.compile(rb"^[ \t]*([A-Za-z]\w*)[ \t]*(.*)", re.MULTILINE)


class Lut(NamedTuple):
    """Output colours at evenly spaced inputs, which run from `domain[0]` to `domain[1]`."""

    entries: Float[AnyArray, "*nodes 3"]
    domain: Float[AnyArray, "2 3"] = np.array([[0] * 3, [1] * 3], np.float32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Cube(Enhancer):
    """A curve for each channel, then a lattice of colours. Either may be None.

    The lattice is indexed by blue, green and red, as in the file, and interpolated in tetrahedra.

    >>> inverted = Cube.fit(lambda colors: 1 - colors, 2)
    >>> inverted(np.uint8([[[0, 100, 255]]])).tolist()
    [[[255, 155, 0]]]
    """

    curves: Lut | None
    lattice: Lut | None
    adaptive = False

    def decide(self, photo: Patches) -> Decision:
        return ()

    def render(self, decision: Decision, photo: Patches) -> Shaped[AnyArray, "h w 3"]:
        return photo.map(_look_up, self)

    @property
    def fingerprint(self) -> str:
        """A digest of the tables."""
        summary = hashlib.sha256()
        for array in jax.tree.leaves(self):
            summary.update(repr(array.shape).encode() + array.tobytes())
        return summary.hexdigest()

    @classmethod
    def load(cls, path: str | Path) -> Cube:
        """Reads a file with a 1D table, a 3D table, or the first followed by the second."""
        require((path := as_path(path)).is_file(), f"There is no file {path}.")
        require(path.stat().st_size <= _MAX_BYTES, f"{path} is larger than any .cube file can be.")
        try:
            return _parse(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is no usable .cube file: {error}") from error

    @classmethod
    def fit(cls, mapping: Callable[[Colors], Colors], side: int) -> Cube:
        """A lattice of `side`³ nodes for a mapping of colours in [0, 1].

        The nodes sample the mapping. An enhancement bends most within the darkest cells, so the
        nodes there are then moved to lower the largest error over all dark 8-bit colours. Black
        stays exact.
        """
        steps = np.linspace(0, 1, side, dtype=np.float32)
        nodes = mapping(color_grid(steps))
        # A node may move if all its cells lie among the dark colours.
        dim = np.append(steps[1:], steps[-1]) <= _DARKEST / 255
        movable: Any = color_grid(dim).all(1, keepdims=True)
        movable[0] = False
        if movable.any():
            dark = color_grid(np.arange(_DARKEST + 1, dtype=np.float32) / 255)
            nodes = np.asarray(_refine(nodes, movable, dark, mapping(dark), side))
        return cls(None, Lut(nodes.reshape(side, side, side, 3)))

    def to_bytes(self) -> bytes:
        """The file of a cube that `fit` made."""
        assert self.lattice and not self.curves
        entries = self.lattice.entries
        template = "%.5f %.5f %.5f\n" * len(entries) ** 2
        planes = [(template % tuple(plane.ravel().tolist())).encode() for plane in entries]
        return b"".join([b"# sRGB in, sRGB out.\nLUT_3D_SIZE %d\n" % len(entries), *planes])


def color_grid(steps: Shaped[np.ndarray, " side"]) -> Shaped[np.ndarray, "side**3 3"]:
    """Every colour whose channels take these values, with red changing fastest."""
    return np.stack(np.meshgrid(steps, steps, steps, indexing="ij")[::-1], -1).reshape(-1, 3)


def _parse(data: bytes) -> Cube:
    data = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n")
    header = {k.decode().upper(): v.partition(b"#")[0].split() for k, v in _KEYWORD.findall(data)}
    if flags := [keyword for keyword in header if keyword.endswith("VIDEO_RANGE")]:
        raise ValueError(
            f"tools differ on {flags[0]}. Save it for full-range levels, or delete that line."
        )
    length, side = (_size(header, *limit) for limit in [("1D", _MAX_CURVE), ("3D", MAX_SIDE)])
    if not length + side:
        raise ValueError("it has neither LUT_3D_SIZE nor LUT_1D_SIZE.")
    rows = _rows(_KEYWORD.sub(b"", data), length + side**3)
    curves = Lut(rows[:length], _domain(header, "1D", first=True)) if length else None
    entries = rows[length:].reshape(side, side, side, 3)
    return Cube(curves, Lut(entries, _domain(header, "3D", first=not length)) if side else None)


def _size(header: dict[str, list[bytes]], kind: str, most: int) -> int:
    """The number of nodes along an axis of the 1D or 3D table; 0 if the file has none."""
    if (words := header.get(f"LUT_{kind}_SIZE")) is None:
        return 0
    if len(words) != 1 or not words[0].isdigit() or not 2 <= int(words[0]) <= most:
        raise ValueError(f"LUT_{kind}_SIZE must be a whole number from 2 to {most}.")
    return int(words[0])


def _rows(text: bytes, count: int) -> Colors:
    expected = f"its sizes call for {count:,} lines of three finite numbers, with decimal points"
    try:  # A row of zeros goes first, so that a file without numbers is no special case.
        rows = np.loadtxt(io.BytesIO(b"0 0 0\n" + text), np.float32, ndmin=2, encoding="latin-1")
    except ValueError as error:
        raise ValueError(f"{expected}.") from error
    rows = rows[1:]
    if (found := np.isfinite(rows).all(1).sum()) != count or len(rows) != count:
        raise ValueError(f"{expected}, but it has {found:,}.")
    return rows


def _domain(header: dict[str, list[bytes]], kind: str, first: bool) -> Float[np.ndarray, "2 3"]:
    """Resolve gives each table a range. Adobe's domain describes the input of the first."""
    ends: list = header.get(f"LUT_{kind}_INPUT_RANGE") or [0, 1]
    if first:
        ends = [header.get("DOMAIN_MIN") or ends[:1], header.get("DOMAIN_MAX") or ends[1:2]]
    valid = len(ends) == 2 and all(np.size(end) in (1, 3) for end in ends)
    domain = np.array([np.resize(np.array(end, np.float32), 3) for end in ends])
    if not (valid and np.isfinite(domain).all() and (domain[0] < domain[1]).all()):
        raise ValueError("its domain must run from a lower colour to a higher one.")
    return domain


def _look_up(patch: Patch, cube: Cube) -> Shaped[Array, "h w 3"]:
    planes = [to_float(patch.pixels[..., channel]) for channel in range(3)]
    if cube.curves:
        cells = _cells(planes, cube.curves)
        curves = jnp.asarray(cube.curves.entries).T
        planes = [
            (1 - part) * curve.take(low, mode="clip") + part * curve.take(low + 1, mode="clip")
            for curve, (low, part) in zip(curves, cells, strict=True)
        ]
    if not cube.lattice:
        return from_float(jnp.stack(planes, -1), patch.rows.dtype)
    corners = _tetrahedra(_cells(planes, cube.lattice), len(cube.lattice.entries))
    return from_float(_interpolate(cube.lattice.entries.reshape(-1, 3), corners), patch.rows.dtype)


def _cells(planes: list[Array], lut: Lut) -> list[tuple[Int[Array, "..."], Float[Array, "..."]]]:
    """For each channel, the node at or below each value, and the fraction of a cell past it."""
    last, cells = len(lut.entries) - 1, []
    for plane, low, high in zip(planes, *lut.domain, strict=True):
        position = jnp.clip((plane - low) * (last / (high - low)), 0, last)
        node = jnp.minimum(position.astype(jnp.int32), last - 1)
        cells.append((node, position - node))
    return cells


def _tetrahedra(cells: list[tuple[Array, Array]], side: int) -> list[tuple[Array, Array]]:
    """The flat index and weight of the four corners around each colour.

    They lie on the path across the cell that steps along the channels by falling fraction.
    """
    (red, r), (green, g), (blue, b) = cells
    most, least = jnp.maximum(jnp.maximum(r, g), b), jnp.minimum(jnp.minimum(r, g), b)
    middle = r + g + b - most - least

    def stride(fraction: Array) -> Array:
        return jnp.where(r == fraction, 1, jnp.where(g == fraction, side, side * side))

    start = red + side * (green + side * blue)
    end = start + 1 + side + side * side
    return [
        (start, 1 - most),
        (start + stride(most), most - middle),
        (end - stride(least), middle - least),
        (end, least),
    ]


def _interpolate(nodes: Float[AnyArray, "nodes 3"], corners: list[tuple[Array, Array]]) -> Array:
    terms = [weight[..., None] * jnp.take(nodes, at, 0, mode="clip") for at, weight in corners]
    return terms[0] + terms[1] + terms[2] + terms[3]


@jax.jit(static_argnums=4)
def _refine(
    nodes: Colors, movable: Bool[np.ndarray, "nodes 1"], colors: Colors, targets: Colors, side: int
) -> Float[Array, "nodes 3"]:
    """Moves each node by half the sum of the worst errors upwards and downwards around it.

    Only the part of an error beyond half a level counts, so nodes in smooth regions stay exact.
    """
    corners = _tetrahedra(_cells(list(colors.T), Lut(np.empty((side, 3)))), side)
    indices, weights = (jnp.stack(part) for part in zip(*corners, strict=True))

    shares = jnp.minimum(4 * weights, 1)

    def step(_: int, nodes: Array) -> Array:
        errors = targets - _interpolate(nodes, corners).clip(0, 1)
        pulls = shares[..., None] * (errors - errors.clip(-0.5 / 255, 0.5 / 255))
        moves = jnp.zeros_like(nodes).at[indices]
        return nodes + 0.5 * movable * (moves.max(pulls) + moves.min(pulls))

    return jax.lax.fori_loop(0, _FITTING_STEPS, step, nodes)
