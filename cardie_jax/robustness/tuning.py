"""Fits a remedy on each fold's other scenes, scores it on the fold, and keeps it only if it helps.

The result is the mean of the folds' parameters. They start alike and stay close, so their mean has
less noise than any of them, uses every photo, and costs no further fit. Looks that were rehearsed
under simulated conditions start apart, so there the result is the first fold's.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Int

from cardie_jax.analysis.intervals import Estimate
from cardie_jax.analysis.scenes import scene_folds
from cardie_jax.data.labelled_sets import LabelledSet
from cardie_jax.errors import require
from cardie_jax.files.parallel import usual_threads
from cardie_jax.harness.cache import Cache
from cardie_jax.harness.workdir import Workdir
from cardie_jax.robustness.grid import Grid
from cardie_jax.robustness.objectives import LOOK_CROP, NORMS_CROP, draw_examples
from cardie_jax.robustness.rehearsal import rehearsed
from cardie_jax.robustness.remedies import STEP_EXAMPLES, LookRemedy, NormsRemedy, Remedy, descend
from cardie_jax.robustness.results import NONE, ORIGINAL, SMALLEST_CLUSTER, Cell, CellScores, Sweep
from cardie_jax.robustness.settings import SweepSettings, TuneSettings
from cardie_jax.robustness.sweeping import score_grid

_PASSES, _FEWEST_STEPS, _MOST_STEPS = 3, 80, 600
_MOST_UNCROPPED_STEPS = 250
"""A user's detector takes whole frames, whose gradient costs four times a crop's."""
_CROPPED_PACE = 1.6
"""A look fitted on crops takes this many times the steps, since each shows little of a photo."""
_SETTLING_STEPS = 200
"""The steps that a look's shared controls need, however few the photos are."""
_SAMPLES = 64
"""The number of examples by which a look's statistics are standardised."""


class Tuning(NamedTuple):
    """A fitted remedy and its validation.

    Attributes:
        remedy: What was fitted.
        parameters: The result if it is `kept`, and otherwise the remedy's start.
        sweep: The sweep with the remedy as one more enhancer, each image scored by its own fold's.
        grids: For each fold, the grid that scored it.
        gain: The held-out change in the first model's top-1 or mAP, over all conditions.
        harms: The held-out change in each condition or cluster that clearly loses.
    """

    remedy: Remedy
    parameters: Any
    sweep: Sweep
    grids: list[Grid]
    gain: Estimate
    harms: dict[str, Estimate]

    @property
    def kept(self) -> bool:
        """Whether the gain is clear, and no part of the set pays for it."""
        return self.gain.mean > 0 and self.gain.excludes_zero and not self.harms


def check_grid(grid: Grid, tune: TuneSettings) -> Grid:
    """`grid`, unless it does not suit `tune`."""
    require(
        tune.adapt not in grid.enhancers,
        f"The name {tune.adapt!r} is taken by the result: give that enhancer's file another.",
    )
    if tune.adapt == NormsRemedy.name:
        first, *others = grid.models.values()
        require(first.network, "Only a built-in network has norms to train: set adapt=look.")
        require(not others, "Norms belong to one network: name only one in models.")
    return grid


def cross_validate(
    grid: Grid,
    images: LabelledSet,
    sweep: Sweep,
    settings: SweepSettings,
    tune: TuneSettings,
    workdir: Workdir | None,
) -> Tuning:
    """Tunes for the first model of `grid`, given its finished `sweep`."""
    folds = scene_folds(sweep.scenes, tune.folds, settings.seed)
    remedy = _remedy(grid, _only(images, sweep, folds >= 0), settings, tune)
    fits, grids, parts = [], [], []
    for fold in range(tune.folds):
        training, held = (_only(images, sweep, rows) for rows in (folds != fold, folds == fold))
        fits.append(_fit(remedy, grid, training, tune, settings.seed + fold, workdir))
        grids.append(remedy.applied(fits[-1], grid))
        parts.append(
            score_grid(grids[-1], held, settings.replace(reuse="", strict=True), workdir)[1]
        )
    scored = _with_folds(sweep, parts, folds)
    cells = [cell for cell in grids[0].cells if cell.model == grid.cells[0].model]
    averaged = fits[:1] if _rehearses(remedy, grid) else fits
    mean = jax.tree.map(lambda *values: np.mean(values, axis=0), *averaged)
    tuning = Tuning(remedy, mean, scored, grids, scored.gain(cells), _harms(scored, cells))
    return tuning if tuning.kept else tuning._replace(parameters=remedy.start)


def _only(images: LabelledSet, sweep: Sweep, rows: np.ndarray) -> LabelledSet:
    truths = {name: images.labels.truths[name] for name in sweep.images["image"][rows]}
    return dataclasses.replace(images, labels=images.labels._replace(truths=truths))


def _remedy(grid: Grid, images: LabelledSet, settings: SweepSettings, tune: TuneSettings) -> Remedy:
    model, protocol = next(iter(grid.models.values())), settings.inference
    if tune.adapt == NormsRemedy.name:
        return NormsRemedy(model, protocol, images)
    samples = list(draw_examples(images, model, grid.conditions, _SAMPLES, settings.seed))
    return LookRemedy(model, protocol, samples, tune.local, tune.gradients, settings.seed)


def _fit(
    remedy: Remedy,
    grid: Grid,
    images: LabelledSet,
    tune: TuneSettings,
    seed: int,
    workdir: Workdir | None,
) -> Any:
    """One fold's parameters, which the workdir keeps so that an interrupted run resumes."""
    model = next(iter(grid.models.values()))
    start, unflatten = ravel_pytree(remedy.start)
    parts = [model.fingerprint, *(light.fingerprint for light in grid.conditions.values())]
    cache = workdir.cache("fits") if workdir and all(parts) else Cache(None)
    photos = [(images.stamp(name), name, _listed(t)) for name, t in images.labels.truths.items()]
    key = parts, photos, model.outputs.tolist(), start.tolist(), dataclasses.astuple(tune), seed
    if saved := cache.get(key):
        return unflatten(jax.device_put(saved["parameters"]))
    remedy, steps = (remedy, tune.steps) if tune.steps else _paced(remedy, grid, len(images.names))
    crop = LOOK_CROP if isinstance(remedy, LookRemedy) else NORMS_CROP
    examples = draw_examples(images, model, grid.conditions, STEP_EXAMPLES * steps, seed, crop)
    # As in a sweep, the user's own function need not be safe in threads.
    threads = min(usual_threads(), STEP_EXAMPLES) if model.fingerprint else 1
    if isinstance(remedy, LookRemedy) and _rehearses(remedy, grid):
        remedy = rehearsed(remedy, images, model, grid.conditions, seed)
    parameters = descend(remedy, examples, steps, threads)
    cache.put(key, {"parameters": np.asarray(ravel_pytree(parameters)[0])})
    return parameters


def _paced(remedy: Remedy, grid: Grid, photos: int) -> tuple[Remedy, int]:
    """The default steps, and the remedy as it can bear them without overfitting."""
    model = next(iter(grid.models.values()))
    in_passes = _PASSES * photos * len(grid.conditions) // STEP_EXAMPLES
    steps = int(np.clip(in_passes, _FEWEST_STEPS, _MOST_STEPS))
    if not isinstance(remedy, LookRemedy):
        return remedy, steps
    if remedy.has_gradients and model.suppression and not model.network:
        steps = min(steps, _MOST_UNCROPPED_STEPS)
    if in_passes < _SETTLING_STEPS and not _rehearses(remedy, grid):
        remedy, steps = remedy.restrained((in_passes / _SETTLING_STEPS) ** 2), _SETTLING_STEPS
    return remedy, round(_CROPPED_PACE * steps) if model.suppression and model.network else steps


def _rehearses(remedy: Remedy, grid: Grid) -> bool:
    return isinstance(remedy, LookRemedy) and remedy.start.adaptive and len(grid.conditions) > 1


def _listed(truth: Any) -> list:
    return [np.asarray(part).tolist() for part in jax.tree.leaves(truth)]


def _with_folds(
    sweep: Sweep, parts: Sequence[dict[Cell, CellScores]], folds: Int[np.ndarray, " n"]
) -> Sweep:
    """Adds the folds' records in the order of the images, each after its cell with no enhancer."""
    order = np.argsort(np.argsort(folds, kind="stable"))
    added = {
        cell: {
            field: np.concatenate([part[cell][field] for part in parts])[order] for field in rows
        }
        for cell, rows in parts[0].items()
    }
    records = {}
    for cell, record in sweep.records.items():
        records[cell] = record
        records |= {c: rows for c, rows in added.items() if c._replace(enhancer=NONE) == cell}
    return dataclasses.replace(sweep.with_records(records), images=sweep.images.assign(fold=folds))


def _harms(sweep: Sweep, cells: Sequence[Cell]) -> dict[str, Estimate]:
    """The parts of the set whose loss is clear, by intervals that hold together at 95%.

    The original images are the easy photos, so they are judged by their own, narrower interval.
    """
    parts = {f"the condition {cell.condition}": (sweep, cell) for cell in cells}
    clusters, original = sweep.images["cluster"], cells[0]._replace(condition=ORIGINAL)
    for name, size in clusters.value_counts().items():
        if SMALLEST_CLUSTER <= size < len(clusters):
            parts[f"the cluster {name}"] = sweep.subset((clusters == name).to_numpy()), original
    changes = {name: part.gain([cell], len(parts)) for name, (part, cell) in parts.items()}
    changes[f"the condition {ORIGINAL}"] = sweep.gain([original])
    return {name: c for name, c in changes.items() if c.mean < 0 and c.excludes_zero}
