"""Model × condition × enhancer on one batch of photos. Importing this loads the networks."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from cardie_jax.data.framing import Framed, Framing, frame
from cardie_jax.data.labelled_sets import LabelledSet
from cardie_jax.enhancing.operators import Operator, load_operator
from cardie_jax.errors import require
from cardie_jax.files.parallel import thread_map, usual_threads
from cardie_jax.files.paths import digest
from cardie_jax.harness.settings import items
from cardie_jax.imaging.color import Mask, to_float
from cardie_jax.imaging.devices import on_cpu
from cardie_jax.imaging.measures.features import features
from cardie_jax.imaging.operators.conditions import condition, truncate
from cardie_jax.robustness.recognisers import Recogniser, open_recognisers
from cardie_jax.robustness.results import MEAN, NONE, ORIGINAL, Cell, CellScores, Sweep
from cardie_jax.robustness.settings import OwnObjects, SweepSettings

type Framings = dict[Framing, Framed]
type Version = tuple[list[Cell], Float[Array, "batch h w 3"]]

UNCHANGED = load_operator(NONE)
_to_float, _truncate, _features = map(jax.jit, (to_float, truncate, features))


@dataclasses.dataclass(frozen=True)
class Grid:
    """The models, conditions and enhancers that a sweep crosses, by name."""

    models: dict[str, Recogniser]
    conditions: dict[str, Operator]
    enhancers: dict[str, Operator]
    entries: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The name, path or object from which each enhancer was loaded."""

    @property
    def cells(self) -> list[Cell]:
        """Every combination."""
        return [Cell(*c) for c in itertools.product(self.models, self.conditions, self.enhancers)]

    @property
    def families(self) -> dict[str, str]:
        """The architecture of each model."""
        return {name: model.family for name, model in self.models.items()}

    def guessing(self, sweep: Sweep) -> list[str]:
        """The models that do no better than chance on the original images of `sweep`."""
        return [name for name, m in self.models.items() if sweep.at_chance(name, m.output_count)]

    def key(self, cell: Cell, truths: Sequence[Any]) -> str:
        """The name under which a batch's record may be saved; empty if it may not."""
        model = self.models[cell.model]
        parts = model, self.conditions[cell.condition], self.enhancers[cell.enhancer]
        fingerprints = [part.fingerprint for part in parts]
        labels = model.outputs if model.suppression else model.outputs[np.array(truths)]
        return digest((fingerprints, labels.tolist())) if all(fingerprints) else ""

    def versions(
        self, framed: Framed, names: Sequence[str], cells: Collection[Cell]
    ) -> Iterator[Version]:
        """Each version of the photos that `cells` ask for, once, with the cells that share it.

        As in the paper, a condition's result stays a float and an enhancer gets it in 8 bits.
        """
        mask = jax.device_put(framed.mask)
        clean = _to_float(framed.pixels)
        for light, under in _grouped(cells, lambda cell: cell.condition).items():
            degraded = self.conditions[light].batch(clean, mask, names)
            levels = _truncate(degraded)
            for name, sharing in _grouped(under, lambda cell: cell.enhancer).items():
                enhancer = self.enhancers[name]
                unchanged = enhancer is UNCHANGED
                yield sharing, degraded if unchanged else enhancer.batch(levels, mask, names)

    def frame(self, photo: np.ndarray) -> Framings:
        """One photo in each of the frames that the models take."""
        return {how: frame(photo, how) for how in {m.framing for m in self.models.values()}}

    def score(
        self, photos: Mapping[str, Framings], truths: Sequence[Any], cells: Collection[Cell]
    ) -> Iterator[tuple[Cell, CellScores]]:
        """The record of each of `cells` for one batch of named photos."""
        for how, alike in _grouped(cells, lambda cell: self.models[cell.model].framing).items():
            framed = Framed.joined([photo[how] for photo in photos.values()])
            framed = framed._replace(mask=jax.device_put(framed.mask))
            score = functools.partial(self._score_version, framed, truths)
            for records in self._fetch_each(score, self.versions(framed, list(photos), alike)):
                yield from records.items()

    def map_batches(self, score: Callable[[Any], Any], batches: Iterable) -> Iterator:
        """`map`. A single cell has no versions to run at once, so a CPU takes two batches."""
        parts: list[Any] = [*self.models.values(), *self.conditions.values()]
        parts += self.enhancers.values()
        if len(self.cells) == 1 and on_cpu() and all(part.fingerprint for part in parts):
            return thread_map(score, batches, threads=2, ahead=1)
        return map(score, batches)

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


def build_grid(settings: SweepSettings, images: LabelledSet, own: OwnObjects | None = None) -> Grid:
    """The models, conditions and enhancers that `settings` name, followed by the user's `own`."""
    own = own or {}
    for text in set(items(settings.conditions)) - {ORIGINAL, NONE}:
        condition(text)  # Refuses the other operators.
    conditions, _ = _operators(settings, "conditions", ORIGINAL, own.get("conditions", {}))
    enhancers, entries = _operators(settings, "enhancers", NONE, own.get("enhancers", {}))
    models = open_recognisers(settings, images, own.get("models", {}))
    return Grid(models, conditions, enhancers, entries)


def _operators(
    settings: SweepSettings, setting: str, plain: str, own: Mapping[str, Any]
) -> tuple[dict[str, Operator], dict[str, Any]]:
    """The operators of one setting, after one that changes nothing, and their entries, by name.

    A file is named by its stem, or by its path if the stem is taken.
    """
    load = functools.partial(
        load_operator, network=settings.network, seed=settings.seed, setting=setting
    )
    loaded = {e: load(e) for e in items(getattr(settings, setting)) if e not in (plain, NONE)}
    taken = [plain, MEAN, *own, *(operator.name for operator in loaded.values())]
    named = {op.name if taken.count(op.name) == 1 else e: e for e, op in loaded.items()}
    for name in plain, MEAN:
        require(name not in {*own, *named}, f"The name {name!r} is taken: give yours another.")
    operators = {name: loaded[entry] for name, entry in named.items()}
    operators |= {name: load(entry) for name, entry in own.items()}
    return {plain: UNCHANGED} | operators, named | dict(own)
