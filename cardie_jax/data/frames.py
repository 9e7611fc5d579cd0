"""Samples a video's frames over time, as photos that are labelled with their shot."""

from pathlib import Path
from typing import NamedTuple

from cardie_jax.files.reading import Photo, to_photo
from cardie_jax.files.stored_image import Stored
from cardie_jax.files.video import Clip, duration

_INTERVAL = 1.0
"""The seconds between the sampled frames of one shot."""
_MOST_INTERVALS = 600
"""A video longer than this many intervals gets longer ones, so that it cannot swamp a set."""


class SampledFrame(NamedTuple):
    """A frame of a video, and its sample if that was kept from the first pass."""

    clip: Clip
    pts: int
    shot: str
    sample: Photo | None

    def read(self, *, sample: bool = False) -> Photo:
        """The frame, as `read_photo` would give it."""
        if sample and self.sample:
            return self.sample
        return to_photo(Stored(self.clip.pixels(self.clip.frame_at(self.pts))), sample=sample)


def sample_frames(folder: Path, name: str, held: int) -> dict[str, SampledFrame]:
    """The first frame of each shot and one for each second after it, named like `a.mp4#000120`.

    Args:
        folder: The folder of inputs.
        name: The video's path below `folder`.
        held: The number of frames whose samples may be kept in memory.
    """
    clip, sampled = Clip(folder / name), dict[str, SampledFrame]()
    with clip.open() as stream:
        interval = max(_INTERVAL, duration(stream) / _MOST_INTERVALS)
        shot, due = "", 0.0
        for frame in clip.frames(stream):
            if not frame.starts_shot and frame.seconds < due:
                continue
            label, due = f"{name}#{frame.number:06}", frame.seconds + interval - 1e-3
            shot = label if frame.starts_shot else shot
            sample = None
            if len(sampled) < held:
                sample = to_photo(Stored(clip.pixels(frame.stored)), sample=True)
            sampled[label] = SampledFrame(clip, frame.stored.pts or 0, shot, sample)
    return sampled
