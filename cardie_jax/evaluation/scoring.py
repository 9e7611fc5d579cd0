"""One pass over a set: reads each photo once, scores every method on it, and keeps examples."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from cardie_jax.auditing.profile import Profile, ProfileSettings
from cardie_jax.auditing.scan import Sample, sample_of
from cardie_jax.auditing.scenes import scenes_of
from cardie_jax.auditing.shards import scan_with_profile
from cardie_jax.data.registration import register_pair
from cardie_jax.data.source import Source
from cardie_jax.errors import require
from cardie_jax.evaluation.examples import TARGET, Example, ExampleChooser
from cardie_jax.evaluation.methods import INPUTS_METHOD, Method
from cardie_jax.evaluation.metrics import METRICS, Scorer
from cardie_jax.files.decoders import UnreadableImage
from cardie_jax.files.reading import Photo, read_photo
from cardie_jax.imaging.measures.tiles import Image
from cardie_jax.imaging.sampling import centres, take_pixels


class Scored(NamedTuple):
    """The scores of a set."""

    images: pd.DataFrame
    """A row for each image: `image`, `target`, `cluster`, `minority`, `scene` and `trained_on`."""
    scores: dict[str, pd.DataFrame]
    """For each metric, a column for the inputs and for each method, with the rows of `images`."""
    examples: list[Example]


class _Photos(NamedTuple):
    """An image's sample, its versions by method, and their scores."""

    sample: Sample
    views: dict[str | None, Image]
    scores: Float[np.ndarray, "methods metrics"]


def score_methods(
    source: Source,
    methods: Sequence[Method],
    scorer: Scorer,
    border: int,
    clustering: ProfileSettings,
    saved: Profile | None = None,
) -> Scored:
    """Scores the inputs and the methods on the images that every method has a result for."""
    names = [n for n in source.names if all(m.operator or n in m.files for m in methods)]
    require(names, "No image has a result from every method: compare fewer, or add the results.")
    seen = set().union(*(method.trained_on for method in methods))
    shown = (set(names) - seen) or set(names)
    columns = [INPUTS_METHOD, *(method.name for method in methods)]
    examples = ExampleChooser(columns[1:], METRICS[scorer.names[0]].sign)
    scores: dict[str, np.ndarray] = {}

    def score(name: str) -> _Photos:
        return _score_photo(name, source, methods, scorer, border)

    def samples() -> Iterator[tuple[str, Sample]]:
        for name, photos in source.map(score, "Scoring", names, ahead=1):
            scores[name] = photos.scores
            if name in shown:
                examples.offer(name, photos.views, dict(zip(columns, photos.scores[:, 0])))  # noqa: B905
            yield name, photos.sample

    measured, profile = scan_with_profile(samples(), clustering, saved)
    images = pd.DataFrame({"image": measured.table["image"].tolist()})
    images["target"] = [source.targets.get(name, "") for name in images["image"]]
    images["cluster"] = profile.label_measured(measured)
    images["minority"] = images["cluster"].isin(profile.minority)
    shared = [images["target"].to_numpy()] if source.targets else []
    images["scene"] = scenes_of(measured, *shared)
    images["trained_on"] = images["image"].isin(seen)
    values = np.stack([scores[name] for name in images["image"]])
    tables = {n: pd.DataFrame(values[..., i], columns=columns) for i, n in enumerate(scorer.names)}
    return Scored(images, tables, examples.chosen())


def _score_photo(
    name: str, source: Source, methods: Sequence[Method], scorer: Scorer, border: int
) -> _Photos:
    photo, settings = source.read(name), source.settings
    views: dict[str | None, Image] = {INPUTS_METHOD: photo.pixels}
    views |= {method.name: _result(method, name, photo, source) for method in methods}
    target = None
    if source.targets:
        with _blaming(f"its partner {source.targets[name]}"):
            target = read_photo(source.target_path(name), **settings.decoding).pixels
    pairs = {m.name: _aligned(views[m.name], target, settings.register) for m in methods}
    try:
        pairs[INPUTS_METHOD] = _aligned(photo.pixels, target, settings.register)
    except UnreadableImage:  # The inputs may be smaller than the targets.
        pairs[INPUTS_METHOD] = photo.pixels, None
    scores = _score_pairs([pairs[method] for method in views if method], scorer, border)
    if target is not None:
        views[TARGET] = target
    return _Photos(_sample(photo, target), views, scores)


def _sample(photo: Photo, target: Image | None) -> Sample:
    """The pixels that give clusters and scenes. A target is picked at its input's size."""
    if target is not None and target.shape != photo.pixels.shape:
        target = take_pixels(target, *map(centres, target.shape[:2], photo.size, strict=True))
    return sample_of(photo.pixels, target, photo.mask)


def _result(method: Method, name: str, photo: Photo, source: Source) -> Image:
    if method.operator:
        return method.operator(photo.pixels, name=name, mask=photo.mask)
    assert method.folder
    with _blaming(f"its result from {method.name}"):
        return read_photo(method.folder / method.files[name], **source.settings.decoding).pixels


@contextlib.contextmanager
def _blaming(file: str) -> Iterator[None]:
    try:
        yield
    except UnreadableImage as error:
        raise UnreadableImage(f"{file} cannot be used: {error}") from error


def _aligned(output: Image, target: Image | None, register: bool) -> tuple[Image, Image | None]:
    if target is None:
        return output, None
    if register:
        return register_pair(output, target)
    if output.shape != target.shape:
        sizes = " and ".join(f"{image.shape[1]}×{image.shape[0]}" for image in (output, target))
        raise UnreadableImage(
            f"a result's and its target's sizes differ, {sizes}: register=True aligns and crops a "
            "pair that differs by a border"
        )
    return output, target


def _score_pairs(
    pairs: Sequence[tuple[Image, Image | None]], scorer: Scorer, border: int
) -> Float[np.ndarray, "pairs metrics"]:
    """Outputs that share a target are scored together, which spares work on that target."""

    def cropped(image: Image) -> Image:
        if 2 * border >= min(image.shape[:2]):
            raise UnreadableImage(f"a border of {border} pixels leaves nothing of it")
        return image[border : image.shape[0] - border, border : image.shape[1] - border]

    scores = np.empty((len(pairs), len(scorer.names)))
    for target in {id(target): target for _, target in pairs}.values():
        rows = [row for row, pair in enumerate(pairs) if pair[1] is target]
        outputs = [cropped(pairs[row][0]) for row in rows]
        scores[rows] = scorer(outputs, None if target is None else cropped(target))
    return scores
