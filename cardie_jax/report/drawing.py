"""Figures and photos as data URIs, so that a page needs no other file."""

import base64
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Shaped
from PIL import Image

from cardie_jax.files.srgb import as_dtype
from cardie_jax.report.page import Picture, Plot

BLUE, ORANGE, GREY = "#0072b2", "#e69f00", "#8c959f"
PALETTE = (BLUE, ORANGE, "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#f0e442")
"""Okabe and Ito's colours, which stay distinct without full colour vision."""

_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cardie",
    "text.parse_math": False,  # Users' labels stay text.
}


def plot(
    caption: str,
    draw: Callable[..., object],
    columns: int = 1,
    rows: int = 1,
    height: float = 2.9,
    **subplots: Any,
) -> Plot:
    """Calls `draw` with each axes of a new figure, and returns the figure as SVG."""
    import matplotlib
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import TightLayoutEngine

    with matplotlib.rc_context(_STYLE):
        figure = Figure((min(11, 3 + 4 * columns), height * rows))
        draw(*figure.subplots(rows, columns, squeeze=False, **subplots).flat)
        FigureCanvasSVG(figure)
        TightLayoutEngine().execute(figure)  # As the figure's own engine, it would draw it twice.
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return Plot(caption, data_uri("image/svg+xml", file.getvalue()))


def picture(
    name: str,
    pixels: Shaped[np.ndarray, "h w 3"],
    size: tuple[int, ...] | None = None,
    height: int = 84,
) -> Picture:
    """A small JPEG of an image, or of a grid picked from an image of `size`."""
    rows, columns = size or pixels.shape[:2]
    width = round(height * np.clip(columns / rows, 0.4, 2.5))
    image = Image.fromarray(as_dtype(pixels, np.uint8))
    small = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)
    return Picture(name, image_uri(np.asarray(small), "jpeg", quality=82))


def legible(
    name: str, pixels: Shaped[np.ndarray, "h w 3"], size: tuple[int, ...] | None = None
) -> Picture:
    """A `picture`, brightened if it is dark."""
    return picture(name, brighten(pixels) if is_dim(pixels) else pixels, size)


def is_dim(pixels: Shaped[np.ndarray, "h w 3"]) -> bool:
    """Whether a picture is too dark to make out."""
    return bool(np.median(as_dtype(pixels[::4, ::4], np.float32)) < 0.2)


def brighten(pixels: Shaped[np.ndarray, "h w 3"]) -> Shaped[np.ndarray, "h w 3"]:
    """Lifts a dark image, keeping its hues, until its content can be made out."""
    values = as_dtype(pixels, np.float32)
    top = values.max(axis=-1, keepdims=True)
    gain = max(0.7 / max(float(top.mean()), 1e-3), 1)
    return values * gain / (1 + (gain - 1) * top)


def image_uri(pixels: Shaped[np.ndarray, "h w 3"], kind: str, **options: int) -> str:
    """The pixels at their own size, as a jpeg or png with Pillow's `options`."""
    Image.fromarray(as_dtype(pixels, np.uint8)).save(file := io.BytesIO(), kind, **options)
    return data_uri(f"image/{kind}", file.getvalue())


def data_uri(kind: str, data: bytes) -> str:
    """The bytes of a file of the media type `kind`, as an address."""
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
