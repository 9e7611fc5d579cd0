"""Writes new frames for a video, with its sound, timing, rotation, depth and colour tags."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Shaped

from cardie_jax.files.stored_image import UnreadableImage
from cardie_jax.files.video import (
    BT709,
    DEEP_RGB,
    FULL_RANGE,
    LIMITED_RANGE,
    Clip,
    coding_of,
    frame_rate,
    planes_of,
    pyav,
    reformat,
)
from cardie_jax.files.writing import atomic
from cardie_jax.imaging.ycbcr import rgb_to_planes

if TYPE_CHECKING:
    from av import VideoFrame

_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
_ENCODERS = {"hevc": "libx265", "vp9": "libvpx-vp9", "ffv1": "ffv1"}
"""The codecs that are kept. Other videos become H.264, or VP9 in WebM."""
_QUALITIES, _RATE_FACTORS = (1, 75, 98, 100), (51, 23, 17, 0)
"""x264's own default stands at JPEG's usual 75, and its visually lossless setting at 98."""


def video_suffix(suffix: str) -> str:
    """`suffix` if that container is written, and otherwise Matroska's, which holds any sound."""
    return suffix if suffix.lower() in _CONTAINERS else ".mkv"


def encoder_options(encoder: str, quality: int) -> dict[str, str]:
    """FFmpeg's options for a `quality` from 1 to 100, at which nothing is lost."""
    factor, lossless = np.interp(quality, _QUALITIES, _RATE_FACTORS), int(quality == 100)
    vp9 = {"crf": f"{factor * 63 / 51:.0f}", "b": "0", "cpu-used": "4", "row-mt": "1"}
    return {
        "libx264": {"crf": f"{factor:.1f}"},
        "libx265": {"crf": f"{factor:.1f}", "x265-params": f"log-level=none:lossless={lossless}"},
        "libvpx-vp9": vp9 | {"lossless": str(lossless)},
    }.get(encoder, {})


@contextlib.contextmanager
def write_video(
    path: Path, clip: Clip, source: Any, *, quality: int, keep_metadata: bool
) -> Iterator[VideoWriter]:
    """A writer for a video like the clip's open `source` stream; it appears whole or not at all."""
    av, kind = pyav(), _CONTAINERS[path.suffix.lower()]
    tags = dict(source.container.metadata) if keep_metadata else {}
    # Without this flag, MP4 drops the tags that have dotted names, such as a phone's.
    options = {"movflags": "use_metadata_tags"} if any("." in name for name in tags) else {}
    try:
        with atomic(path) as partial, av.open(partial, "w", kind, options) as container:
            container.metadata.update(tags)
            writer = VideoWriter(container, clip, source, quality, keep_metadata)
            yield writer
            writer.finish()
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise
        raise UnreadableImage(
            f"it cannot be saved ({error.strerror}): convert it to MP4"
        ) from error


class VideoWriter:
    """Encodes frames into a container, and copies the source's sound and subtitles beside them."""

    def __init__(
        self, container: Any, clip: Clip, source: Any, quality: int, keep_metadata: bool
    ) -> None:
        self._container, self._clip, self._tick = container, clip, source.time_base
        self._durations: dict[Any, int] = {}
        self._end = source.duration and (source.start_time or 0) + source.duration
        self._video = self._add_video(source, quality)
        self._copies = {source.index: self._video}
        for stream in (*source.container.streams.audio, *source.container.streams.subtitles):
            self._add_copy(stream)
        if keep_metadata:
            container.set_chapters(source.container.chapters())
            for index, copy in self._copies.items():
                copy.metadata.update(source.container.streams[index].metadata)

    def _add_video(self, source: Any, quality: int) -> Any:
        first, usual = self._clip.first_frame(), "libx264"
        if any(part.is_alpha for part in first.format.components) and _is_transparent(first):
            raise UnreadableImage("transparent video is not written: export its frames as PNG")
        if self._container.format.name == "webm":
            usual = _ENCODERS["vp9"]
        encoder = _ENCODERS.get(source.cctx.codec.canonical_name, usual)
        stream = self._container.add_stream(
            encoder, frame_rate(source), encoder_options(encoder, quality), time_base=self._tick
        )
        coder = stream.cctx
        coder.width, coder.height = self._clip.size
        coder.pix_fmt = _pixel_format(first, coder.codec)
        coder.thread_type = "AUTO"
        if source.average_rate != source.base_rate:  # MP4 loses reordered frames' own durations.
            coder.max_b_frames = 0
        coder.color_primaries, coder.color_trc = first.color_primaries, first.color_trc
        coder.colorspace, coder.color_range = first.colorspace, first.color_range
        self._matrix = self._clip.matrix
        if first.format.name.startswith("yuvj"):
            coder.color_range = FULL_RANGE
        if (first.format.is_rgb or first.format.has_palette) and not coder.format.is_rgb:
            coder.colorspace, coder.color_range, self._matrix = BT709, LIMITED_RANGE, BT709
        if source.sample_aspect_ratio:
            coder.sample_aspect_ratio = source.sample_aspect_ratio
        if display := first.side_data.get("DISPLAYMATRIX"):
            stream.set_display_matrix(np.frombuffer(bytes(display), np.int32))
        return stream

    def _add_copy(self, stream: Any) -> None:
        try:
            copy = self._container.add_stream_from_template(stream, opaque=True)
        except ValueError as error:
            raise UnreadableImage(f"its {stream.type} cannot be copied: convert it") from error
        copy.disposition = stream.disposition
        self._copies[stream.index] = copy

    def copy(self, packet: Any) -> None:
        """Adds a packet of the source's sound or subtitles as it is."""
        if (stream := self._copies.get(packet.stream.index)) is not None:
            packet.stream = stream
            self._container.mux(packet)

    def prepare(self, pixels: Shaped[np.ndarray, "h w 3"], like: VideoFrame) -> VideoFrame:
        """Upright RGB as a frame to `write`, with the timing of `like`. Any thread may call it."""
        stored = np.ascontiguousarray(np.rot90(pixels, -self._clip.turns))
        video, frames = self._video.cctx, pyav().VideoFrame
        if coding := coding_of(video.format, self._matrix, video.color_range):
            frame = frames(*self._clip.size, video.pix_fmt)
            for plane, values in zip(planes_of(frame), rgb_to_planes(stored, coding), strict=True):
                plane[:, : values.shape[1]] = values
        else:
            rgb = frames.from_ndarray(stored, "rgb24" if stored.dtype == np.uint8 else DEEP_RGB)
            rgb.colorspace = self._matrix
            frame = reformat(rgb, video.pix_fmt, self._clip.size, dst_color_range=video.color_range)
        frame.pts, frame.time_base, frame.duration = like.pts, self._tick, like.duration
        return frame

    def write(self, frame: VideoFrame) -> None:
        """Encodes the next frame."""
        self._durations[frame.pts] = frame.duration
        self._encode(frame)

    def finish(self) -> None:
        """Writes the frames that the encoder still holds; the last lasts until the source's end."""
        if self._end and self._durations and (last := max(self._durations)) < self._end:
            self._durations[last] = self._end - last
        self._encode(None)

    def _encode(self, frame: VideoFrame | None) -> None:
        for packet in self._video.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._container.mux(packet)


def _is_transparent(frame: VideoFrame) -> bool:
    return bool(frame.to_ndarray(format="rgba")[..., 3].min() < 255)


def _pixel_format(frame: VideoFrame, encoder: Any) -> str:
    """The frame's own format if the encoder takes it, and otherwise the nearest planar one."""
    kind, odd = frame.format, frame.width % 2 or frame.height % 2
    # H.264 and HEVC cannot halve the colour of an odd size.
    whole_color = kind.chroma_width(2) == 2 or (odd and encoder.name in ("libx264", "libx265"))
    own = kind.name.replace("yuvj", "yuv")
    if own in {offered.name for offered in encoder.video_formats} and not (
        whole_color and kind.chroma_width(2) < 2
    ):
        return own
    sampling = "444" if whole_color else "422" if kind.chroma_height(2) == 2 else "420"
    return f"yuv{sampling}p" + ("10le" if kind.components[0].bits > 8 else "")
