"""How well scenes are found: copies of real photos that should join, and photos that should not.

    python -m benchmarks.mates PHOTOS [PHOTOS ...] [--among 50000]

Each kind of mate is searched for in a set of its own. `--among` puts all kinds in one set, and
fills it up with blends of two other photos, which belong to no scene.
"""

import argparse
import time
from collections.abc import Callable, Iterable
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

from cardie_jax.analysis.scenes import find_scenes
from cardie_jax.imaging.measures.sketches import Sketches, sketch
from cardie_jax.imaging.picture import inside_bars
from cardie_jax.imaging.sampling import pick_grid

Rng = np.random.Generator


def window(photo: np.ndarray, rng: Rng, area: float) -> np.ndarray:
    """A crop of any shape and place that keeps `area` of the photo."""
    tall = area ** rng.uniform()
    size = (np.array(photo.shape[:2]) * (tall, area / tall)).astype(int)
    top, left = rng.integers(0, photo.shape[:2] - size + 1)
    return photo[top : top + size[0], left : left + size[1]]


def burst(photo: np.ndarray, rng: Rng) -> list[np.ndarray]:
    """Four hand-held frames, 3% apart, each tilted, exposed and noisy in its own way."""
    height, width = photo.shape[:2]
    heading, frames = np.exp(2j * np.pi * rng.uniform()), []
    for step in np.arange(4) - 1.5:
        warp = cv2.getRotationMatrix2D((width / 2, height / 2), rng.normal(0, 1), 1.15)
        warp[:, 2] += 0.03 * step * np.array([heading.real * width, heading.imag * height])
        frame = cv2.warpAffine(photo, warp, (width, height), borderMode=cv2.BORDER_REFLECT)
        noise = 2 * rng.standard_normal(frame.shape, np.float32)
        frames.append(cv2.convertScaleAbs(frame * np.float32(rng.uniform(0.85, 1.15)) + noise))
    return frames


def halves(photo: np.ndarray, rng: Rng) -> list[np.ndarray]:
    """Two frames of a pan that share half of their picture."""
    third = photo.shape[1] // 3
    return [photo[:, : 2 * third], photo[:, third : 3 * third]]


def turned(photo: np.ndarray, rng: Rng) -> np.ndarray:
    """One of the seven mirrorings and quarter turns."""
    choice = rng.integers(1, 8)
    return np.rot90(photo[:, ::-1] if choice >= 4 else photo, choice)


def zoomed(photo: np.ndarray, rng: Rng) -> np.ndarray:
    """The middle, enlarged 1.1 to 1.5 times."""
    height, width = photo.shape[:2]
    warp = cv2.getRotationMatrix2D((width / 2, height / 2), 0, rng.uniform(1.1, 1.5))
    return cv2.warpAffine(photo, warp, (width, height))


def exposed(photo: np.ndarray, rng: Rng) -> np.ndarray:
    """Half to twice the values, saved as JPEG at quality 50."""
    return jpeg(cv2.convertScaleAbs(photo, alpha=2 ** rng.uniform(-1, 1)), 50)


def jpeg(photo: np.ndarray, quality: int = 85) -> np.ndarray:
    """The photo after saving."""
    data = cv2.imencode(".jpg", np.ascontiguousarray(photo), [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(data, cv2.IMREAD_UNCHANGED)


def masked(photo: np.ndarray) -> np.ndarray:
    """Seen through an endoscope."""
    disc = cv2.circle(np.zeros((320, 320), np.uint8), (160, 160), 150, 1, -1)
    return cv2.resize(photo, (320, 320)) * disc


def under_sky(photo: np.ndarray) -> np.ndarray:
    """Below one plain sky, which fills 60% of the frame."""
    sky = np.linspace(170, 220, 192).astype(np.uint8)[:, None].repeat(480, axis=1)
    return np.vstack([sky, cv2.resize(photo, (480, 320))[192:]])


def stamped(photo: np.ndarray) -> np.ndarray:
    """With a camera's date stamp."""
    photo = cv2.resize(photo, (480, 320))
    return cv2.putText(photo, "2020-01-02 CAM 1", (20, 300), cv2.FONT_HERSHEY_SIMPLEX, 1.2, 255, 3)


MATES: dict[str, Callable[[np.ndarray, Rng], list[np.ndarray]]] = {
    "bursts": burst,
    "crops of 84%": lambda photo, rng: [photo, window(photo, rng, 0.84)],
    "crops of 50 to 60%": lambda photo, rng: [photo, window(photo, rng, rng.uniform(0.5, 0.6))],
    "shifts by half": halves,
    "zoom": lambda photo, rng: [photo, zoomed(photo, rng)],
    "mirrored or turned": lambda photo, rng: [photo, turned(photo, rng)],
    "exposure and JPEG": lambda photo, rng: [photo, exposed(photo, rng)],
    "cropped, turned and exposed": lambda photo, rng: [
        photo,
        exposed(turned(window(photo, rng, rng.uniform(0.5, 1)), rng), rng),
    ],
}
BORDERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "as they are": lambda photo: photo,
    "black bars": lambda photo: np.pad(cv2.resize(photo, (320, 320)), ((0, 0), (124, 124))),
    "white margins": lambda photo: np.pad(cv2.resize(photo, (400, 280)), 50, constant_values=255),
    "a round mask": masked,
    "a plain sky": under_sky,
    "a date stamp": stamped,
}


def sketches_of(photos: Iterable[np.ndarray]) -> Sketches:
    """The sketches of grey uint8 photos, as the audit makes them after saving and reading."""
    parts = []
    for batch in batched((photo[..., None] for photo in photos), 32):
        pictures = [photo[inside_bars(photo)] for photo in batch]
        levels = np.stack([pick_grid(picture)[..., 0] for picture in pictures])
        parts.append(sketch(levels * np.uint16(257), np.array([p.shape[:2] for p in pictures])))
    return Sketches.concatenate(parts)


def mates_of(photos: list[np.ndarray], kind: str) -> Sketches:
    """Each photo's mates of one kind, one after another."""
    rng = np.random.default_rng(0)
    return sketches_of(jpeg(mate) for photo in photos for mate in MATES[kind](photo, rng))


def recall(scenes: np.ndarray, photos: int) -> float:
    """The share of pairs of mates that are in one scene."""
    groups = scenes.reshape(photos, -1)
    first, second = np.triu_indices(groups.shape[1], 1)
    return float(np.mean(groups[:, first] == groups[:, second]))


def joined(scenes: np.ndarray) -> int:
    """The number of images that share their scene."""
    return int((np.bincount(scenes)[scenes] > 1).sum())


def blends(photos: list[np.ndarray], count: int) -> Iterable[np.ndarray]:
    """Distractors with the statistics of photos: four tilted patches, blended at the seams."""
    rng, ramp = np.random.default_rng(1), np.linspace(-2, 3, 128, dtype=np.float32).clip(0, 1)
    weights = [np.outer(y, x) for y in (ramp, 1 - ramp) for x in (ramp, 1 - ramp)]
    small = [cv2.resize(photo, (256, 256), interpolation=cv2.INTER_AREA) for photo in photos]

    def patch() -> np.ndarray:
        warp = cv2.getRotationMatrix2D((128, 128), rng.uniform(0, 360), rng.uniform(0.5, 1))
        warp[:, 2] -= rng.uniform(0, 128, 2)
        photo = small[rng.integers(len(small))]
        return cv2.warpAffine(photo, warp, (128, 128), borderMode=cv2.BORDER_REFLECT)

    return (sum(w * patch() for w in weights).astype(np.uint8) for _ in range(count))


def one_by_one(photos: list[np.ndarray]) -> None:
    """Prints the recall of each kind of mate, and the joins under each kind of border."""
    for kind in MATES:
        print(
            f"{kind}: {recall(find_scenes(mates_of(photos, kind)).labels, len(photos)):.1%} found"
        )
    for kind, border in BORDERS.items():
        scenes = find_scenes(sketches_of(jpeg(border(photo)) for photo in photos)).labels
        print(f"{kind}: {joined(scenes)} of {len(photos)} joined")


def among(photos: list[np.ndarray], total: int) -> None:
    """Prints the recall in one large set, whose distractors are made from a third of the photos."""
    used = [photo for number, photo in enumerate(photos) if number % 3]
    groups = {kind: used[k :: len(MATES)] for k, kind in enumerate(MATES)}
    parts = [mates_of(group, kind) for kind, group in groups.items()]
    ends = np.cumsum([len(part.views) for part in parts])
    everything = Sketches.concatenate([*parts, sketches_of(blends(photos[::3], total - ends[-1]))])
    start = time.process_time()
    *found, rest = np.split(find_scenes(everything).labels, ends)
    print(f"{time.process_time() - start:.1f} CPU-seconds; {joined(rest)} distractors joined")
    for (kind, group), scenes in zip(groups.items(), found, strict=True):
        print(f"{kind}: {recall(scenes, len(group)):.1%} of {len(group)} found")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--among", type=int)
    flags = parser.parse_args()
    files = [file for folder in flags.folders for file in sorted(folder.rglob("*.jpg"))]
    grey = [cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in files]
    among(grey, flags.among) if flags.among else one_by_one(grey)
