"""`enhance` on videos and on PNG files, as whole processes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.harness import Row, time_command, time_process
from benchmarks.photos import folder, originals
from cardie_jax.files.encoding import QUALITY
from cardie_jax.files.video_writing import encoder_options

_ROOT = Path("runs/benchmarks")
_RECODE = """
import sys, av
with av.open(sys.argv[1]) as source, av.open(sys.argv[2], "w") as result:
    video = source.streams.video[0]
    stream = result.add_stream("libx264", video.average_rate, {"crf": sys.argv[3]})
    stream.cctx.width, stream.cctx.height = video.cctx.width, video.cctx.height
    video.cctx.thread_type = stream.cctx.thread_type = "AUTO"
    for frame in source.decode(video):
        frame.pict_type = 0
        result.mux(stream.encode(frame))
    result.mux(stream.encode(None))
"""


def _mosaic(seed: int, height: int, width: int) -> np.ndarray:
    """Photos side by side, which have a camera's detail, unlike one photo enlarged."""
    rng, grid = np.random.default_rng(seed), (-(-height // 360), -(-width // 540))
    chosen = rng.integers(len(originals()), size=grid)
    rows = [np.hstack([cv2.resize(originals()[n], (540, 360)) for n in row]) for row in chosen]
    return np.vstack(rows)[:height, :width]


def clip(frames: int, size: tuple[int, int] = (1080, 1920)) -> Path:
    """A video of pans over dim photos with sensor noise, with a cut every two seconds.

    Its bit rate is a phone's: 17 Mbit/s at 1080p.
    """
    height, width = size
    path = _ROOT / f"{frames}-{width}x{height}.mp4"
    if path.exists():
        return path
    _ROOT.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).integers(0, 12, (2 * height, width, 1), np.uint8)
    with av.open(partial := path.with_suffix(".partial"), "w", "mp4") as container:
        stream = container.add_stream(
            "libx264", 30, {"preset": "veryfast", "b": str(8 * height * width)}
        )
        stream.cctx.height, stream.cctx.width = size
        for number in range(frames):
            shot, step = divmod(number, 60)
            if not step:
                scene = _mosaic(shot, height, width + 240) // 2
            pixels = scene[:, 4 * step : 4 * step + width] + noise[97 * step % height :][:height]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
    return partial.replace(path)


def video() -> Iterator[Row]:
    """Beside decoding and encoding alone, with the same encoder and quality.

    A brighter video costs its encoder more, so each peer recodes our own result.
    """
    source, rate_factor = clip(240), encoder_options("libx264", QUALITY)["crf"]
    for operator in "none", "auto_gamma":
        with tempfile.TemporaryDirectory() as scratch:
            flags = f"--config.inputs={source}", f"--config.operator={operator}"
            command = "-m", "cardie_jax.main", "--config=enhance", f"--workdir={scratch}/run"
            ours = time_process(*command, *flags)
            result = Path(scratch, "run/images", source.name)
            theirs = time_process("-c", _RECODE, result, f"{scratch}/peer.mp4", rate_factor)
        work = f"`enhance` of 240 frames of 1080p, `{operator}`"
        yield Row(work, "Decoding and encoding alone", ours, theirs, 0.7, 0.9)


def video_memory() -> Iterator[Row]:
    """The peak memory of a short video and of one ten times as long."""
    for frames in 600, 6000:
        ours = time_command("enhance", 0, inputs=clip(frames, (180, 320)), operator="auto_gamma")
        yield Row(f"`enhance` of {frames:,} frames of 320×180", "", ours)


def png() -> Iterator[Row]:
    """The format of most restoration sets, in which compression weighs most."""
    inputs = folder(500, (400, 600), suffix=".png") / "inputs"
    with tempfile.TemporaryDirectory() as out:
        theirs = time_process("-m", "benchmarks.plain_folders", "enhance", inputs, out)
    ours = time_command("enhance", inputs=inputs, operator="reinhard_devlin")
    yield Row("`enhance` of 500 PNGs of 600×400", "OpenCV", ours, theirs)


BENCHMARKS = [video, video_memory, png]
