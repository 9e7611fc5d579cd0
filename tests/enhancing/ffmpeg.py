"""FFmpeg's own reader of .cube files, through PyAV."""

from fractions import Fraction

import av


def filtered(image, cube, kind="lut3d"):
    """A uint8 image after FFmpeg's filter `kind` with the file `cube`."""
    height, width, _ = image.shape
    graph = av.filter.Graph()
    source = graph.add_buffer(width=width, height=height, format="rgb24", time_base=Fraction(1))
    graph.link_nodes(source, graph.add(kind, file=str(cube)), graph.add("buffersink")).configure()
    graph.push(av.VideoFrame.from_ndarray(image, format="rgb24"))
    return graph.pull().to_ndarray(format="rgb24").astype(int)
