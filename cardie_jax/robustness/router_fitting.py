"""Learns a router from a sweep, and scores it on images that it has not seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from cardie_jax.analysis.intervals import Estimate
from cardie_jax.analysis.scenes import scene_folds
from cardie_jax.enhancing.router import Router, fit_router
from cardie_jax.robustness.results import NONE, ORIGINAL, ROUTER, Cell, CellScores, Sweep

BEST = "best_per_condition"
"""The enhancer that scored highest in each condition: a choice that knows the condition's name."""


class Routing(NamedTuple):
    """A router, and the cross-validated scores of its fitting."""

    router: Router
    """Fitted on every image if `gain` is clearly above zero, and otherwise the rule `none`."""
    gain: Estimate
    """The cross-validated change in top-1 or mAP, over the models and the fitted conditions."""
    sweep: Sweep
    """The sweep with two more enhancers: `BEST`, and the cross-validated `router`."""
    choices: pd.DataFrame
    """The `enhancer` that each `model`, `condition` and `image` got from a router of other folds,
    and its `rule` in the final one."""


def learn_routing(
    sweep: Sweep,
    fitted: Sequence[str],
    *,
    leaves: int,
    folds: int,
    clean_weight: float = 1,
    seed: int = 0,
) -> Routing:
    """Fits one router for all the sweep's models on the conditions in `fitted`.

    An original image counts `clean_weight` times, and a scene is in one fold under every condition.
    Scoring a choice needs no inference, since the sweep holds the outcome of each.
    """
    cases = _cases(sweep, scene_folds(sweep.scenes, folds, seed))
    values, rewards = _evidence(sweep)
    seen = cases["condition"].isin(fitted).to_numpy()
    weights = np.where(cases["condition"] == ORIGINAL, clean_weight, 1)
    scenes = np.resize(sweep.scenes, len(cases))

    def fit(rows: np.ndarray) -> Router:
        earned = {name: reward[rows] for name, reward in rewards.items()}
        return fit_router(values[rows], earned, leaves, weights[rows], scenes[rows])

    for fold in range(folds):
        held = (cases["fold"] == fold).to_numpy()
        cases.loc[held, "enhancer"] = fit(seen & ~held).name_choices(values[held])
    scored = _with_choices(sweep, cases)
    gain = scored.gain(
        [c for c in scored.records if c.enhancer == ROUTER and c.condition in fitted]
    )
    router = fit(seen) if gain.mean > 0 and gain.excludes_zero else Router.unchanging()
    cases["rule"] = router.rule_index(values)
    return Routing(router, gain, scored, cases)


def _plain_cells(sweep: Sweep) -> list[Cell]:
    return [cell for cell in sweep.records if cell.enhancer == NONE]


def _cases(sweep: Sweep, folds: Int[np.ndarray, " n"]) -> pd.DataFrame:
    rows = [
        (cell.model, cell.condition, name, fold, NONE)
        for cell in _plain_cells(sweep)
        for name, fold in zip(sweep.names, folds, strict=True)
    ]
    return pd.DataFrame(rows, columns=["model", "condition", "image", "fold", "enhancer"])


def _evidence(sweep: Sweep) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each case's features, and its reward from each enhancer."""
    cells = _plain_cells(sweep)
    rewards = {
        name: np.concatenate([sweep.rewards(cell._replace(enhancer=name)) for cell in cells])
        for name in sweep.axis("enhancer")
    }
    return np.concatenate([sweep.records[cell]["features"] for cell in cells]), rewards


def _with_choices(sweep: Sweep, cases: pd.DataFrame) -> Sweep:
    records: dict[Cell, CellScores] = {}
    for (model, condition), rows in cases.groupby(["model", "condition"], sort=False):
        cells = [Cell(model, condition, name) for name in sweep.axis("enhancer")]
        best = max(cells, key=lambda cell: sweep.mean_score([cell]).value)
        options = {cell.enhancer: sweep.records[cell] for cell in cells}
        rivals = {ROUTER: _mix(options, rows["enhancer"]), BEST: options[best.enhancer]}
        ordered = {NONE: options[NONE]} | rivals | options
        records |= {Cell(model, condition, name): record for name, record in ordered.items()}
    return sweep.with_records(records)


def _mix(options: dict[str, CellScores], chosen: pd.Series) -> CellScores:
    """Each image's row from the record of its chosen enhancer."""
    fields = [field for field in options[NONE] if field != "features"]
    return {f: np.stack([options[name][f][i] for i, name in enumerate(chosen)]) for f in fields}
