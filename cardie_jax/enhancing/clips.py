"""Applies an operator to a video, in bounded memory and without flicker.

An adaptive operator decides a few times a second, and renders each frame with a running mean of
its decisions. The mean starts afresh at a cut, and catches up quickly when the light changes.
"""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Shaped

from cardie_jax.enhancing.adapters import Operator, RouterOperator
from cardie_jax.files.parallel import progress, thread_map
from cardie_jax.files.video import Clip, Frame
from cardie_jax.files.video_writing import write_video
from cardie_jax.imaging.operators.patches import Decision
from cardie_jax.imaging.picture import Box

_DECIDING_INTERVAL = 0.2
_TIME_CONSTANT = 1.5
"""In seconds, for each of the two exponential means that decisions pass through."""
_LIGHT_CONSTANT = 0.1
"""A change of light by this share ages the means as much as one time constant does."""
_LIGHT_DRIFT = 0.25
"""The change of light in a second that a pan over a smooth gradient can also cause."""
_ROUTER_SLOWNESS = 5
"""A router's choice can change a picture by a hundred levels, so its weights follow more slowly."""

type _Job = tuple[Frame, Callable[[], np.ndarray], Decision]


def enhance_clip(
    operator: Operator,
    clip: Clip,
    destination: Path,
    *,
    name: str,
    quality: int,
    keep_metadata: bool = True,
    threads: int = 0,
) -> None:
    """Writes the enhanced video, or nothing if the clip turns out to be damaged.

    Args:
        operator: It sees upright frames without their black bars.
        clip: The video to read.
        destination: A path that ends in a `video_suffix`.
        name: With a frame's number, it seeds a random operator.
        quality: From 1 to 100.
        keep_metadata: Whether to copy the tags and the chapters.
        threads: The threads that render; 0 means one per core.
    """
    box, smoother = clip.picture_box(), DecisionSmoother(isinstance(operator, RouterOperator))

    def decide(frame: Frame) -> _Job:
        read = functools.cache(lambda: clip.pixels(frame.stored))
        return frame, read, smoother.follow(frame, lambda: operator.decide(read()[box]))

    def render(job: _Job) -> Any:
        frame, read, decision = job
        pixels = read()
        result = operator.render(decision, pixels[box], name=f"{name}#{frame.number:06}")
        return writer.prepare(_pasted(result, pixels, box), like=frame.stored)

    with (
        clip.open() as stream,
        write_video(
            destination, clip, stream, quality=quality, keep_metadata=keep_metadata
        ) as writer,
    ):
        jobs = map(decide, clip.frames(stream, writer.copy))
        rendered = thread_map(render, jobs, threads=threads, ahead=1)
        for frame in progress(rendered, name, stream.frames, "frames"):
            writer.write(frame)


def _pasted(
    picture: Shaped[np.ndarray, "y x 3"], frame: Shaped[np.ndarray, "h w 3"], box: Box
) -> Shaped[np.ndarray, "h w 3"]:
    if picture.shape == frame.shape:
        return picture
    frame = frame.copy()
    frame[box] = picture
    return frame


class DecisionSmoother:
    """Two exponential means in a row, so that a step in the decisions starts and ends gently."""

    def __init__(self, routed: bool = False) -> None:
        self._routed = routed
        self._stages: list[Decision] = []
        """The latest decision, its mean, and the mean of that."""
        self._seconds = 0.0
        self._age = 0.0
        """The time constants since the latest decision."""

    def follow(self, frame: Frame, decide: Callable[[], Decision]) -> Decision:
        """The decision to render the next frame with. Calls `decide` if a new one is due."""
        elapsed, self._seconds = frame.seconds - self._seconds, frame.seconds
        if frame.starts_shot:
            self._stages, self._age = [decide()] * 3, 0
            return self._stages[-1]
        relighting = max(frame.relighting - _LIGHT_DRIFT * elapsed, 0)
        by_time, by_light = elapsed / _TIME_CONSTANT, relighting / _LIGHT_CONSTANT
        self._age += by_time + by_light
        if self._age >= _DECIDING_INTERVAL / _TIME_CONSTANT:
            self._stages[0], self._age = decide(), 0
        weights: Any = -math.expm1(-by_time - by_light)
        if self._routed:  # For each enhancer, a router decides a share and that enhancer's values.
            slower = -math.expm1(-by_time / _ROUTER_SLOWNESS - by_light)
            weights = dict.fromkeys(self._stages[0], (slower, weights))
        for stage in 1, 2:
            old, new = self._stages[stage], self._stages[stage - 1]
            self._stages[stage] = jax.tree.map(_moved, weights, old, new)
        return self._stages[-1]


def _moved(weight: float, mean: Decision, latest: Decision) -> Decision:
    return jax.tree.map(lambda old, new: old + weight * (new - old), mean, latest)
