"""The report of `route`: the rule in words, and the router beside its rivals."""

from collections.abc import Collection, Sequence

import pandas as pd

from cardie_jax.analysis.tree import Leaf
from cardie_jax.imaging.measures.features import FEATURES
from cardie_jax.report.adverse import (
    Standing,
    chance_finding,
    cluster_section,
    points,
    standing_table,
    standings,
)
from cardie_jax.report.formatting import skipped_findings, skipped_section
from cardie_jax.report.page import Page, Section, Table, Text
from cardie_jax.robustness.results import NONE, ORIGINAL, ROUTER, Cell, Score, Sweep, SweepTables
from cardie_jax.robustness.router_fitting import BEST, Routing
from cardie_jax.wording import count, listing

_CLOSE = 5
"""A fixed enhancer this many points from the best choice leaves a router little to win."""


def routing_page(
    routing: Routing, fitted: Sequence[str], tables: SweepTables, guessing: Collection[str] = ()
) -> Page:
    """`fitted` are the conditions that the router learned from, and `guessing` models at chance."""
    router, models, skipped = routing.router, standings(tables), tables.skipped
    unseen = [name for name in routing.sweep.axis("condition") if name not in fitted]
    findings = [
        f"Use none: on held-out scenes routing changes the score by {points(routing.gain)}, so "
        "router.json leaves every image as it is."
        if router.options == [NONE]
        else f"The router has {count(len(router.leaves), 'rule')}, for {listing(router.options)}."
    ]
    for model in models:
        if model.model in guessing:
            findings.insert(0, chance_finding(model))
        elif router.options != [NONE]:
            findings += _findings(routing.sweep, model, fitted, unseen)
    held_out = Text(
        f"Each image is scored by a router that was fitted on the other folds. {BEST} is told the "
        "condition, and is chosen on the images that score it, which flatters it a little."
    )
    sections = [
        Section("The rule", [_rule_table(routing, fitted)]),
        Section("Scores", [held_out, *map(standing_table, models)]),
        cluster_section(models),
        Section("Choices", [_choice_table(routing.choices)]),
        skipped_section(skipped),
    ]
    return Page("Routing", findings + skipped_findings(skipped), sections)


def _findings(
    sweep: Sweep, model: Standing, fitted: Sequence[str], unseen: Sequence[str]
) -> list[str]:
    clean = points(model.change("enhancer", ORIGINAL, ROUTER))
    findings = [
        _verdict(sweep, model, fitted, f"the {count(len(fitted), 'condition')} it was fitted on"),
        f"On original images the router changes the {model.metric} of {model.model} by {clean}.",
    ]
    if unseen:
        findings.append(_verdict(sweep, model, unseen, listing(unseen)))
    return findings


def _verdict(sweep: Sweep, model: Standing, conditions: Sequence[str], where: str) -> str:
    def mean(enhancer: str) -> Score:
        return sweep.mean_score([Cell(model.model, c, enhancer) for c in conditions])

    scores = {enhancer: mean(enhancer) for enhancer in sweep.axis("enhancer")}
    routed, best = scores.pop(ROUTER), scores.pop(BEST).value
    fixed = max(scores, key=lambda enhancer: scores[enhancer].value)
    verdict = (
        f"Over {where}, the router takes the {model.metric} of {model.model} from "
        f"{scores[NONE].value:.1f}% to {routed.value:.1f}%. The best fixed choice, {fixed}, gives "
        f"{scores[fixed].value:.1f}%, and the router differs from it by "
        f"{points(routed.minus(scores[fixed]))}. The best choice per condition gives {best:.1f}%"
    )
    if best - scores[fixed].value < _CLOSE:
        return f"{verdict}, so routing has little to win."
    return f"{verdict}."


def _rule_table(routing: Routing, fitted: Sequence[str]) -> Table:
    cases = routing.choices[routing.choices["condition"].isin(fitted)]
    rows = []
    for rule, leaf in enumerate(routing.router.leaves):
        shares = cases["condition"][cases["rule"] == rule].value_counts(normalize=True)
        rows.append(
            [
                _in_words(leaf),
                routing.router.enhancers[rule],
                f"{(cases['rule'] == rule).mean():.0%}",
                ", ".join(f"{name} {share:.0%}" for name, share in shares[shares >= 0.1].items()),
            ]
        )
    caption = "Every image meets exactly one rule. The router sees pixels only, on [0, 1]."
    return Table(caption, ["If", "Use", "Images", "Of which"], rows)


def _in_words(leaf: Leaf) -> str:
    def limits(name: str) -> str:
        sides = {"at least": leaf.lower, "under": leaf.upper}
        return " and ".join(
            f"{word} {side[name]:g}" for word, side in sides.items() if name in side
        )

    clauses = [f"{meaning} is {limits(name)}" for name, meaning in FEATURES.items() if limits(name)]
    return "; ".join(clauses) or "always"


def _choice_table(choices: pd.DataFrame) -> Table:
    shares = pd.crosstab(choices["condition"], choices["enhancer"], normalize="index")
    rows = [[c, *shares.loc[c].map("{:.0%}".format)] for c in choices["condition"].unique()]
    caption = "What the held-out images of each condition were given; choices.csv lists them."
    return Table(caption, ["Condition", *shares.columns], rows)
