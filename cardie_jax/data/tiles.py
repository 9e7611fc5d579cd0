"""One prepared example in a file of separately compressed tiles, so that a crop decodes few.

A file starts with the length of a JSON header, as 8 little-endian bytes, and that header. The
tiles follow row by row, each with all its views, and then the tiles of the overview. A view's
tile is the Zstandard frame of the differences between its rows, at the view's own depth.
"""

import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from jaxtyping import Shaped

from cardie_jax.errors import UserError
from cardie_jax.files.paths import read_range

type Views = dict[str, Shaped[np.ndarray, "h w 3"]]
"""A "target" and, unless the set is of clean photos, an "input" of the same size."""

TILE = 128
OVERVIEW_SIDE = 384
"""An overview keeps every k-th row and column of a photo, and at least this many of each."""


def encode_tiles(views: Mapping[str, np.ndarray], **facts: Any) -> bytes:
    """The file of one example. Its header also holds `facts`."""
    height, width, _ = next(iter(views.values())).shape
    down, across = max(height // OVERVIEW_SIDE, 1), max(width // OVERVIEW_SIDE, 1)
    levels = [list(views.values())]
    if (down, across) != (1, 1):
        levels.append([view[down // 2 :: down, across // 2 :: across] for view in views.values()])
    frames = [list(_compress(level)) for level in levels]
    ends = itertools.accumulate(map(len, itertools.chain(*frames)), initial=0)
    header = facts | {
        "dtypes": {name: view.dtype.name for name, view in views.items()},
        "sizes": [level[0].shape[:2] for level in levels],
        "firsts": [0, len(frames[0])],
        "offsets": list(ends),
    }
    text = json.dumps(header).encode()
    return b"".join([len(text).to_bytes(8, "little"), text, *itertools.chain(*frames)])


class TiledExample:
    """Reads parts of a file from `encode_tiles`, on this machine or in object storage."""

    def __init__(self, path: Path) -> None:
        self.path = path
        length = int.from_bytes(read_range(path, 0, 8), "little")
        try:
            self.header = json.loads(read_range(path, 8, 8 + min(length, 1 << 24)))
        except ValueError as error:
            raise self._damaged() from error
        self._offsets = np.array(self.header.pop("offsets")) + 8 + length

    def size(self, *, overview: bool = False) -> tuple[int, int]:
        """The height and width of the photo, or of its overview."""
        return tuple(self.header["sizes"][-1 if overview else 0])

    def read(
        self, rows: slice = slice(None), columns: slice = slice(None), *, overview: bool = False
    ) -> Views:
        """A window of the photo, or of its overview, from the tiles that it touches."""
        level = (len(self.header["sizes"]) - 1) * overview
        (height, width), dtypes = self.header["sizes"][level], self.header["dtypes"]
        (top, bottom, _), (left, right, _) = rows.indices(height), columns.indices(width)
        ys, xs = range(top - top % TILE, bottom, TILE), range(left - left % TILE, right, TILE)
        shape = min(ys[-1] + TILE, height) - ys[0], min(xs[-1] + TILE, width) - xs[0], 3
        views = {name: np.empty(shape, dtype) for name, dtype in dtypes.items()}
        for y in ys:
            tile = y // TILE * -(-width // TILE) + xs[0] // TILE
            first = self.header["firsts"][level] + tile * len(views)
            bands = [view[y - ys[0] :][:TILE] for view in views.values()]
            self._decompress(first, bands)
        window = np.s_[top - ys[0] : bottom - ys[0], left - xs[0] : right - xs[0]]
        return {name: view[window] for name, view in views.items()}

    def _decompress(self, first: int, bands: list[np.ndarray]) -> None:
        """Fills each view's band of tiles from the frames that start with number `first`."""
        tiles = [band[:, x : x + TILE] for x in range(0, bands[0].shape[1], TILE) for band in bands]
        ends = self._offsets[first : first + len(tiles) + 1].tolist()
        data = read_range(self.path, ends[0], ends[-1])
        try:
            for tile, (start, stop) in zip(tiles, itertools.pairwise(ends), strict=True):
                frame = imagecodecs.zstd_decode(data[start - ends[0] : stop - ends[0]])
                tile[...] = np.frombuffer(frame, tile.dtype.newbyteorder("<")).reshape(tile.shape)
        except (RuntimeError, ValueError) as error:
            raise self._damaged() from error
        for band in bands:  # NumPy's cumsum along this axis is several times slower.
            for above, row in itertools.pairwise(band):
                row += above

    def _damaged(self) -> UserError:
        return UserError(f"{self.path} is damaged: delete its folder to prepare the set again.")


def _compress(views: list[np.ndarray]) -> Iterator[bytes | bytearray | memoryview]:
    height, width, _ = views[0].shape
    for y, x, view in itertools.product(range(0, height, TILE), range(0, width, TILE), views):
        tile = view[y : y + TILE, x : x + TILE]
        differences = tile.astype(tile.dtype.newbyteorder("<"))
        differences[1:] -= tile[:-1]
        yield imagecodecs.zstd_encode(differences, level=1)
