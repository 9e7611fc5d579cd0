"""Model × condition × enhancer on one batch of photos. Importing this loads the networks."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Array, Float

from cardie_jax.data.framing import Framed, frame
from cardie_jax.data.labelled_sets import LabelledSet
from cardie_jax.errors import require
from cardie_jax.files.parallel import thread_map, usual_threads
from cardie_jax.files.paths import as_path, digest
from cardie_jax.harness.settings import items
from cardie_jax.imaging.color import Mask
from cardie_jax.imaging.devices import on_cpu
from cardie_jax.imaging.measures.features import features
from cardie_jax.imaging.operators.conditions import truncate
from cardie_jax.models.zoo import ZOO, Preprocessing
from cardie_jax.robustness import treatments
from cardie_jax.robustness.recognisers import Recogniser, named_model, own_model
from cardie_jax.robustness.results import MEAN, NONE, ORIGINAL, Cell, CellScores
from cardie_jax.robustness.settings import SweepSettings
from cardie_jax.robustness.treatments import UNCHANGED, Treatment

Functions: TypeAlias = Mapping[str, Callable]
Framings: TypeAlias = dict[Preprocessing, Framed]
Version: TypeAlias = tuple[list[Cell], Float[Array, "batch side side 3"]]

_truncate, _features = jax.jit(truncate), jax.jit(features)


@dataclasses.dataclass(frozen=True)
class Grid:
    """All that a sweep crosses, by name."""

    models: dict[str, Recogniser]
    conditions: dict[str, Treatment]
    enhancers: dict[str, Treatment]

    @property
    def cells(self) -> list[Cell]:
        """Every combination."""
        return [Cell(*c) for c in itertools.product(self.models, self.conditions, self.enhancers)]

    def key(self, cell: Cell, truths: Sequence[Any]) -> str:
        """The name under which a batch's record may be saved; empty if it may not."""
        model = self.models[cell.model]
        parts = model, self.conditions[cell.condition], self.enhancers[cell.enhancer]
        fingerprints = [part.fingerprint for part in parts]
        labels = model.outputs if model.suppression else model.outputs[np.array(truths)]
        return digest((fingerprints, labels.tolist())) if all(fingerprints) else ""

    def versions(self, framed: Framed, cells: Collection[Cell]) -> Iterator[Version]:
        """Each version of the photos that `cells` ask for, once, with the cells that share it.

        As in the paper, a condition's result stays a float and an enhancer gets it in 8 bits.
        """
        mask = jax.device_put(framed.mask)
        clean = UNCHANGED(jax.device_put(framed.pixels), mask)
        for condition, under in _grouped(cells, lambda cell: cell.condition).items():
            degraded = self.conditions[condition](clean, mask)
            levels = _truncate(degraded)
            for name, sharing in _grouped(under, lambda cell: cell.enhancer).items():
                yield sharing, degraded if name == NONE else self.enhancers[name](levels, mask)

    def frame(self, photo: np.ndarray) -> Framings:
        """One photo in each of the squares that the models take."""
        return {how: frame([photo], how) for how in {m.framing for m in self.models.values()}}

    def score(
        self, photos: Sequence[Framings], truths: Sequence[Any], cells: Collection[Cell]
    ) -> Iterator[tuple[Cell, CellScores]]:
        """The record of each of `cells` for one batch."""
        for how, alike in _grouped(cells, lambda cell: self.models[cell.model].framing).items():
            framed = Framed.joined([photo[how] for photo in photos])
            framed = framed._replace(mask=jax.device_put(framed.mask))
            score = functools.partial(self._score_version, framed, truths)
            for records in self._fetch_each(score, self.versions(framed, alike)):
                yield from records.items()

    def _score_version(
        self, framed: Framed, truths: Sequence[Any], version: Version
    ) -> dict[Cell, dict[str, Array]]:
        cells, pixels = version
        shared = _pixel_statistics(pixels, framed.mask)
        if cells[0].enhancer == NONE:
            shared["features"] = _features(_truncate(pixels), mask=framed.mask)
        models = {cell: self.models[cell.model] for cell in cells}
        return {
            c: model.score(pixels, truths, framed.windows) | shared for c, model in models.items()
        }

    def _fetch_each(self, score: Callable[[Version], Any], versions: Iterable[Version]) -> Iterable:
        """Each version's scores, on the host, in the way that keeps the device busiest.

        XLA spreads one network poorly over a CPU's cores, so a few versions run at once. A user's
        own model, which has no fingerprint, need not be safe in threads.
        """
        if not on_cpu():
            return jax.device_get(list(map(score, versions)))
        if not all(model.fingerprint for model in self.models.values()):
            return map(jax.device_get, map(score, versions))
        threads = min(usual_threads() + 1, 4)
        return thread_map(lambda v: jax.device_get(score(v)), versions, threads=threads, ahead=1)


def _grouped(cells: Iterable[Cell], key: Callable[[Cell], Any]) -> dict[Any, list[Cell]]:
    groups: dict[Any, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return groups


@jax.jit
def _pixel_statistics(pixels: Float[Array, "batch h w 3"], mask: Mask | None) -> dict[str, Array]:
    values = pixels.reshape(len(pixels), -1)
    where = None if mask is None else mask.repeat(3, axis=-1).reshape(values.shape)
    return {"pixel_mean": values.mean(1, where=where), "pixel_std": values.std(1, where=where)}


def build_grid(
    settings: SweepSettings, images: LabelledSet, own: Mapping[str, Functions] | None = None
) -> Grid:
    """What `settings` name, and the functions in `own` under models, conditions and enhancers."""
    own = own or {}

    def gather(setting: str, plain: str, parse: Callable[[str], Treatment]) -> dict[str, Treatment]:
        named = {text: parse(text) for text in items(getattr(settings, setting)) if text != plain}
        given = {name: Treatment(function) for name, function in own.get(setting, {}).items()}
        for name in plain, MEAN:
            require(name not in given, f"The name {name!r} is taken: give your function another.")
        return {plain: UNCHANGED} | named | given

    conditions = gather("conditions", ORIGINAL, treatments.condition)
    enhancers = gather("enhancers", NONE, treatments.enhancer)
    return Grid(_models(settings, images, own.get("models", {})), conditions, enhancers)


def _models(settings: SweepSettings, images: LabelledSet, own: Functions) -> dict[str, Recogniser]:
    usual = "yolov5n" if images.task == "detection" else "resnet18"
    entries = list(dict.fromkeys(items(settings.models) or [usual] * (not own)))
    known = [name for name, info in ZOO.items() if info.task != "attributes"]
    for entry in entries:
        require(
            entry in known or (entry not in ZOO and as_path(entry).is_dir()),
            f"The model {entry!r} is unknown: use {', '.join(known)} or a training's workdir.",
        )
    names = [as_path(entry).name for entry in entries]
    names = names if len({*names}) == len(names) and all(names) else entries
    return {
        name: named_model(entry, settings.weights, settings.inference, images)
        for name, entry in zip(names, entries, strict=True)
    } | {
        name: own_model(name, function, settings.inference, images)
        for name, function in own.items()
    }
