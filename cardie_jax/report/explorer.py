"""The part of the audit's report in which every image can be found, sorted, opened and selected."""

import dataclasses
import math
import os
import urllib.parse
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from cardie_jax.analysis.scenes import Links
from cardie_jax.auditing.result import AuditResult
from cardie_jax.report.drawing import data_uri

_TEXT_COLUMNS = "image", "target", "cluster", "problem", "split", "duplicate_of", "shared_with"


class Addresses(NamedTuple):
    """Where a browser finds the files that the page does not hold, relative to the page."""

    folders: Sequence[str] = ()
    """The folder of the inputs, then that of the targets; none if a browser cannot open them."""
    sheets: Sequence[str] = ()
    """The sheets of previews; none to put them in the page."""


@dataclasses.dataclass(frozen=True)
class Explorer:
    """A block whose script shows `data` a page at a time."""

    template: ClassVar[str] = "explorer"
    data: dict[str, Any]


def explorer(result: AuditResult, addresses: Addresses) -> Explorer:
    """The explorer of an audit of images."""
    measured, images = result.measurements, result.images
    if result.parts is not None:
        images = images.assign(split=result.parts)
    assert measured and result.links
    numbers = images.select_dtypes("number").drop(
        columns=["misaligned", "odd_curve"], errors="ignore"
    )
    sheets, sheet, slot = measured.previews
    return Explorer(
        {
            "text": images.filter(_TEXT_COLUMNS).to_dict("list"),
            "numbers": {name: _rounded(column) for name, column in numbers.items()},
            "clusters": [cluster.name for cluster in result.clusters],
            "folders": [urllib.parse.quote(f.replace(os.sep, "/")) for f in addresses.folders],
            "sheets": list(addresses.sheets) or [data_uri("image/jpeg", jpeg) for jpeg in sheets],
            "sheet": sheet.tolist(),
            "slot": slot.tolist(),
            "shape": _rounded(pd.Series(measured.sizes[:, 1] / measured.sizes[:, 0])),
            "matches": _matches(result.links),
        }
    )


def _rounded(column: pd.Series) -> list[float | None]:
    """Values to three significant digits, for a short page; None where one is missing."""
    if column.dtype.kind != "f":
        return column.tolist()
    values = column.to_numpy(float)
    scale = 10.0 ** (2 - np.floor(np.log10(np.abs(values) + 1e-9))).clip(0)
    return [None if math.isnan(v) else v for v in (np.rint(values * scale) / scale).tolist()]


def _matches(links: Links) -> list[list[int]]:
    """Each link's two rows, then the six entries of its warp in hundredths."""
    warps = np.rint(100 * links.warps).reshape(-1, 6).astype(int)
    return np.column_stack([links.a, links.b, warps]).tolist()
