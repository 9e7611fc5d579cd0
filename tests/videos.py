"""Writes and reads test videos with PyAV alone, converting colour by the standards' equations."""

from fractions import Fraction

import av
import numpy as np

LUMA_WEIGHTS = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
LOSSLESS = {"crf": "0", "preset": "ultrafast"}


def to_planes(rgb, matrix=6, full=False, bits=8):
    """Y, Cb and Cr at full resolution, from 8-bit RGB."""
    red, blue = LUMA_WEIGHTS[matrix]
    rgb = rgb / 255
    y = rgb @ [red, 1 - red - blue, blue]
    planes = np.stack([y, (rgb[..., 2] - y) / (2 - 2 * blue), (rgb[..., 0] - y) / (2 - 2 * red)])
    step = 2 ** (bits - 8)
    scales = [2**bits - 1] * 3 if full else np.multiply([219, 224, 224], step)
    offsets = np.multiply([0 if full else 16, 128, 128], step)
    planes = planes * np.reshape(scales, (3, 1, 1)) + offsets.reshape(3, 1, 1)
    return np.rint(planes).astype("u1" if bits == 8 else "u2")


def frame_of(rgb, pix_fmt, matrix, full):
    frame = av.VideoFrame(rgb.shape[1], rgb.shape[0], pix_fmt)
    planes = to_planes(rgb, matrix, full, frame.format.components[0].bits)
    for plane, values in zip(frame.planes, planes, strict=True):
        values = values[:: 1 + (plane.height < len(values)), :: 1 + (plane.width < rgb.shape[1])]
        rows = np.frombuffer(plane, values.dtype).reshape(plane.height, -1)
        rows[:, : plane.width] = values
    return frame


def save_video(
    path,
    frames,
    *,
    times=None,
    codec="libx264",
    pix_fmt="yuv420p",
    options=LOSSLESS,
    matrix=None,
    full=False,
    transfer=2,
    rotation=0,
    sound=None,
    tags=(),
):
    """`times` are in milliseconds, with one more than there are frames; by default 25 a second."""
    path.parent.mkdir(parents=True, exist_ok=True)
    times = range(0, 40 * len(frames) + 1, 40) if times is None else times
    durations = dict(zip(times, np.diff(times).tolist(), strict=False))
    layout = {"movflags": "faststart"} if path.suffix.lower() in (".mp4", ".mov") else {}
    with av.open(path, "w", options=layout) as container:
        container.metadata.update(tags)
        stream = container.add_stream(codec, 25, dict(options), time_base=Fraction(1, 1000))
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt, stream.cctx.color_trc = pix_fmt, transfer
        if matrix:
            stream.cctx.colorspace, stream.cctx.color_range = matrix, 1 + full
        if rotation:
            stream.set_display_rotation(rotation)
        if sound:
            _add_sound(container, sound, times[-1])
        for rgb, time in [*zip(frames, times, strict=False), (None, None)]:
            frame = None if rgb is None else frame_of(rgb, pix_fmt, matrix or 6, full)
            if frame:
                frame.pts, frame.time_base = time, Fraction(1, 1000)
            for packet in stream.encode(frame):
                packet.duration = durations[packet.pts]
                container.mux(packet)
    return path


def _add_sound(container, codec, milliseconds):
    stream = container.add_stream(codec, 48000, layout="mono")
    tone = np.sin(np.arange(48 * milliseconds, dtype=np.float32) / 9)[None] / 2
    frame = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
    frame.sample_rate, frame.pts = 48000, 0
    container.mux([*stream.encode(frame), *stream.encode(None)])


def decoded(path, kind="video"):
    with av.open(path) as container:
        return list(container.decode(**{kind: 0}))


def planes_of(frame):
    dtype = "u1" if frame.format.components[0].bits == 8 else "u2"
    rows = (np.frombuffer(plane, dtype).reshape(plane.height, -1) for plane in frame.planes)
    return [row[:, : p.width].astype(int) for row, p in zip(rows, frame.planes, strict=True)]


def pan(photo, frames, size=(48, 64), step=2):
    return [photo[: size[0], step * i : step * i + size[1]] for i in range(frames)]
