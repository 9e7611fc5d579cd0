"""Reads a video through PyAV as upright RGB frames, each marked if it starts a shot."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Shaped

from cardie_jax.files.icc_profiles import HDR_TRANSFERS, UNSPECIFIED, cicp_problem
from cardie_jax.files.stored_image import UnreadableImage, check_size
from cardie_jax.imaging.picture import Box, common_box
from cardie_jax.imaging.shots import ChangeTracker
from cardie_jax.imaging.ycbcr import LUMA_WEIGHTS, Coding, planes_to_rgb

if TYPE_CHECKING:
    from av import Packet, VideoFormat, VideoFrame, VideoStream

BT709, _BT601 = 1, 6
"""H.273's code points for the two usual colour matrices."""
LIMITED_RANGE, FULL_RANGE = 1, 2
DEEP_RGB = "gbrp16le"
"""FFmpeg 8 gets saturated colours wrong when it converts 4:2:0 to its packed 16-bit RGB."""

_CONTAINERS = "mov,matroska,avi,flv,mpeg,mpegts,mxf,ogg,asf,yuv4mpegpipe"
"""FFmpeg would also open playlists, which name other files and addresses."""
_CUT_SHORT = "the video is cut short or damaged: copy it again"
_THUMBNAIL = 16
_BAR_PROBES = 5

_converters = threading.local()


class Frame(NamedTuple):
    """A decoded frame, still in the file's own pixel format."""

    stored: VideoFrame
    number: int
    seconds: float
    starts_shot: bool
    relighting: float
    """The logarithm of the factor by which the whole picture just grew brighter or darker."""


def pyav() -> ModuleType:
    """PyAV, which is optional."""
    try:
        import av
    except ImportError:
        raise UnreadableImage("videos need the video extra: pip install '.[video]'") from None
    return av


@contextlib.contextmanager
def _explaining_damage() -> Iterator[None]:
    try:
        yield
    except (pyav().FFmpegError, OSError) as error:
        raise UnreadableImage(_CUT_SHORT) from error


class Clip:
    """The main video stream of a file. Each pass over it opens the file anew.

    Attributes:
        size: The stored width and height of the first frame, to which later frames are scaled.
        matrix: The colour matrix; for an untagged clip, BT.709 from 720p up and else BT.601.
        turns: The quarter turns, anticlockwise, that make a stored frame upright.
        depth: The bits of each stored value.

    Raises:
        UnreadableImage: If the video is damaged or HDR, or if PyAV is not installed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        first = self.first_frame()
        if first.color_trc in HDR_TRANSFERS:
            raise UnreadableImage(cicp_problem(first.color_primaries, first.color_trc))
        self.size = first.width, first.height
        usual = BT709 if first.width >= 1280 or first.height > 576 else _BT601
        self.matrix = usual if first.colorspace == UNSPECIFIED else first.colorspace
        self.turns = round(first.rotation / 90) % 4
        self.depth = first.format.components[0].bits

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        """The `VideoStream`, at the start of its container."""
        av, options = pyav(), {"format_whitelist": _CONTAINERS}
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(self.path.open("rb"))
            except OSError as error:
                raise UnreadableImage(f"the file cannot be opened ({error.strerror})") from error
            with _explaining_damage():
                container = av.open(file, container_options=options)
            stream = stack.enter_context(container).streams.best("video")
            if stream is None or stream.cctx is None:
                raise UnreadableImage("the file has no video that is read, or is cut short")
            check_size(stream.cctx.width, stream.cctx.height)
            yield stream

    def pixels(self, stored: VideoFrame) -> Shaped[np.ndarray, "h w 3"]:
        """A frame as upright RGB: uint8, or uint16 if the clip has more than 8 bits."""
        coding = coding_of(stored.format, self.matrix, stored.color_range)
        if coding and (stored.width, stored.height) == self.size:
            rgb = np.asarray(planes_to_rgb(planes_of(stored), coding, self.size[::-1]))
        else:
            rgb = self._to_rgb(stored, "rgb24" if self.depth <= 8 else DEEP_RGB, self.size)
        return np.rot90(rgb, self.turns)

    def _to_rgb(self, stored: VideoFrame, kind: str, size: tuple[int, int]) -> np.ndarray:
        stored.colorspace = self.matrix
        with _explaining_damage():
            return reformat(stored, kind, size).to_ndarray()

    def first_frame(self) -> VideoFrame:
        """The frame whose pixel format, colour tags and rotation stand for the clip's."""
        with self.open() as stream, _explaining_damage():
            for stored in stream.container.decode(stream):
                return stored
        raise UnreadableImage(_CUT_SHORT)

    def frame_at(self, pts: int) -> VideoFrame:
        """The first frame from this timestamp on."""
        with self.open() as stream, _explaining_damage():
            stream.container.seek(pts, stream=stream)
            for stored in stream.container.decode(stream):
                if stored.pts == pts:
                    return stored
                if stored.pts is None or stored.pts > pts:
                    break
        with self.open() as stream:  # The container cannot seek exactly, so count from the start.
            for frame in self.frames(stream):
                if (frame.stored.pts or 0) >= pts:
                    return frame.stored
        raise UnreadableImage(_CUT_SHORT)

    def picture_box(self) -> Box:
        """The rectangle inside the clip's black bars, judged by a few of its key frames."""
        seen: dict[int | None, list[np.ndarray]] = {}
        with self.open() as stream, contextlib.suppress(pyav().FFmpegError, OSError):
            container = stream.container
            start, length = container.start_time or 0, container.duration or 0
            for probe in range(_BAR_PROBES):
                container.seek(start + length * probe // _BAR_PROBES)
                if (packet := next(container.demux(stream))).size and packet.dts not in seen:
                    # Draining the decoder spares it the frames that it would wait for.
                    decoded = [*stream.decode(packet), *stream.decode(None)]
                    seen[packet.dts] = list(map(self.pixels, decoded))
        probes = [pixels for frames in seen.values() for pixels in frames]
        return common_box(probes or [self.pixels(self.first_frame())])

    def frames(
        self, stream: VideoStream, other_packet: Callable[[Packet], None] | None = None
    ) -> Iterator[Frame]:
        """Each frame of the open stream, with rising timestamps.

        Args:
            stream: From `open`.
            other_packet: Receives the packets of sound and subtitles on the way.
        """
        changes, last, tick = ChangeTracker(), None, stream.time_base or 1
        step = max(round(1 / (frame_rate(stream) * tick)), 1)
        for number, stored in enumerate(_decoded(stream, other_packet)):
            pts = stored.pts if stored.pts is not None else 0 if last is None else last + step
            stored.pts = last = pts if last is None else max(pts, last + 1)
            thumbnail = self._to_rgb(stored, DEEP_RGB, (_THUMBNAIL, _THUMBNAIL)) / 65535
            yield Frame(stored, number, float(last * tick), *changes.follow(thumbnail))


def frame_rate(stream: VideoStream) -> Fraction:
    """The mean number of frames in a second."""
    rate = stream.average_rate or stream.guessed_rate or 25
    return Fraction(rate.numerator, rate.denominator)


def duration(stream: Any) -> float:
    """The seconds that the stream's container says it lasts; 0 if it does not say."""
    return (stream.container.duration or 0) / 1e6


def _decoded(stream: Any, other_packet: Callable[[Packet], None] | None) -> Iterator[VideoFrame]:
    """FFmpeg ends a cut-off file quietly, so it must have its header's frames, or its duration."""
    end, count = 0.0, 0
    for packet, decoded in _packets(stream):
        if packet.is_corrupt or any(stored.is_corrupt for stored in decoded):
            raise UnreadableImage(_CUT_SHORT)
        start = packet.dts if packet.pts is None else packet.pts
        if start is not None and packet.stream.type != "data":  # One timecode spans a whole clip.
            end = max(end, float((start + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            count += packet.size > 0
        elif other_packet and packet.size:
            other_packet(packet)
        yield from decoded
    if not 0 < stream.frames <= count and end < duration(stream) - 0.1 - 1 / frame_rate(stream):
        raise UnreadableImage(_CUT_SHORT)


def _packets(stream: Any) -> Iterator[tuple[Any, list[VideoFrame]]]:
    stream.cctx.thread_type = "AUTO"
    with _explaining_damage():
        for packet in stream.container.demux():
            yield packet, stream.decode(packet) if packet.stream.index == stream.index else []


def reformat(frame: VideoFrame, kind: str, size: tuple[int, int], **options: Any) -> VideoFrame:
    """A frame in the pixel format `kind`, with exact rounding: FFmpeg's default loses a level."""
    reformatter = pyav().video.reformatter
    flags = reformatter.Interpolation
    exact = flags.AREA | flags.ACCURATE_RND | flags.FULL_CHR_H_INT | flags.FULL_CHR_H_INP
    converter = vars(_converters).setdefault(f"{kind} {size}", reformatter.VideoReformatter())
    return converter.reformat(frame, *size, kind, interpolation=exact, threads=1, **options)


def coding_of(kind: VideoFormat, matrix: int, color_range: int) -> Coding | None:
    """The coding of a format of three Y′CbCr planes; None for others, which `reformat` takes."""
    if matrix not in LUMA_WEIGHTS or not re.fullmatch(r"yuvj?4\d\dp(\d+le)?", kind.name):
        return None
    full_range = color_range == FULL_RANGE or kind.name.startswith("yuvj")
    block = 4 // kind.chroma_height(4), 4 // kind.chroma_width(4)
    return Coding(matrix, full_range, kind.components[0].bits, block)


def planes_of(frame: Any) -> list[Shaped[np.ndarray, "rows columns"]]:
    """Views of a planar `VideoFrame`, with the padding at the end of each row."""
    dtype = np.uint8 if frame.format.components[0].bits <= 8 else np.uint16
    return [np.frombuffer(plane, dtype).reshape(plane.height, -1) for plane in frame.planes]
