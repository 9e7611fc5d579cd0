"""Groupings side by side, and their tests: CARDIE's Figures 5, 6 and 11, and Tables 1, 4 and 7."""

import pandas as pd

from cardie_jax.auditing.naming import LUMINOSITIES
from cardie_jax.auditing.relevance import ALPHA, MAX_TESTED, MIN_TESTED, Grouping, Relevance
from cardie_jax.auditing.result import AuditResult
from cardie_jax.imaging.hue import COLORS
from cardie_jax.report.formatting import SYMBOLS, interval, number
from cardie_jax.report.page import Block, Table, TableCell

_TESTED = {"tone": "γ or μ (Eq. 7)", "noise": "the change of local variance (Eq. 8)"}
_NOTES = {
    "Curve gain": "The curve gain is how much better held-out targets are predicted when a tone "
    "curve per group corrects one colour mapping for the whole set, with its 95% interval.",
    "explained": "“Explained” is the share of a parameter's rank variance, leaving each image out "
    "of its own group.",
}
"""The comparison's caption has each note whose key is part of a column's title."""
_TONE_COLUMNS = "γ explained", "μ explained", "Pairs differing, Eq. 7"
MATRIX_LEGEND = (
    f"Below, ● marks two groups that differ in a KS test at p < {ALPHA} even after Holm's "
    "adjustment, ○ two that differ only before it, and · two that do not. A group marked ? has "
    f"under {MIN_TESTED} values and is too small to test. These tests fire even when the operator "
    "does nothing, because the fits follow each input's histogram: the curve gain is the verdict."
)


def grouping_blocks(result: AuditResult) -> list[Block]:
    """Every grouping side by side, then the make-up and matrices of the user's groupings."""
    others = [grouping for grouping in result.groupings[1:] if grouping.name != "luminosity"]
    blocks: list[Block] = [_comparison(result)] if others or result.relevance else []
    for grouping in others:
        blocks += [_make_up(grouping, result.images), *matrices(grouping, result)]
    return blocks


def matrices(grouping: Grouping, result: AuditResult) -> list[Table]:
    """A table for each indicator, of which pairs of groups differ."""
    relevance = result.relevance.get(grouping.name)
    if relevance is None or result.keeps_tone:
        return []
    names = sorted(grouping.labels.value_counts().index[:MAX_TESTED])
    tables = []
    for kind, tested in _TESTED.items():
        if pairs := relevance.indicator(kind).to_dict("index"):
            rows = [[a, *(_mark(a, b, pairs) for b in names)] for a in names]
            tables.append(Table(f"{grouping.name}: {tested}.", ["", *names], rows, "matrix"))
    return tables


def _mark(a: str, b: str, pairs: dict) -> TableCell:
    if (test := pairs.get((a, b)) or pairs.get((b, a))) is None:
        return TableCell("") if a == b else TableCell("?", hint="too small to test")
    hint = f"{a} and {b}: p = {test['p']:.2g}, adjusted {test['p_holm']:.2g}"
    if test["p_holm"] < ALPHA:
        return TableCell("●", "differs", hint)
    return TableCell("○", "marginal", hint) if test["p"] < ALPHA else TableCell("·", hint=hint)


def _comparison(result: AuditResult) -> Table:
    rows = []
    for grouping in result.groupings:
        quality, relevance = grouping.quality, result.relevance.get(grouping.name)
        row: dict[str, str | TableCell] = {
            "Grouping": grouping.name,
            "Groups": str(grouping.labels.nunique()),
            "Silhouette": number(quality and quality.silhouette),
            "In no cluster": number(quality and quality.noise_share, ".1%"),
        }
        cells = _relevance_cells(relevance) if relevance else {}
        hidden = _TONE_COLUMNS if result.keeps_tone else ()
        rows.append(row | {title: cell for title, cell in cells.items() if title not in hidden})
    header = [title for title in rows[0] if any(row[title] != "–" for row in rows)]
    caption = " ".join(note for word, note in _NOTES.items() if word in " ".join(header))
    return Table(caption, header, [[row[title] for title in header] for row in rows])


def _relevance_cells(relevance: Relevance) -> dict[str, str | TableCell]:
    explained = {f"{s} explained": relevance.explained.get(name) for name, s in SYMBOLS.items()}
    gain = interval(relevance.gain)
    return {
        "Curve gain, dB": TableCell(gain, "unbroken") if relevance.gain else gain,
        **{title: number(share, "z.2f") for title, share in explained.items()},
        "Pairs differing, Eq. 7": number(relevance.differing("tone"), ".0%"),
        "Pairs differing, Eq. 8": number(relevance.differing("noise"), ".0%"),
    }


def _make_up(grouping: Grouping, images: pd.DataFrame) -> Table:
    flags = images.filter(COLORS)
    if "luminosity" in images:
        levels = pd.DataFrame({name: images["luminosity"] == name for name in LUMINOSITIES})
        flags = levels.join(flags)
    shares = flags.groupby(grouping.labels).mean()
    rows = [
        [TableCell(name, "strong"), f"{size:,}", *(f"{share:.0%}" for share in shares.loc[name])]
        for name, size in grouping.labels.value_counts()[:MAX_TESTED].items()
    ]
    caption = f"{grouping.name}: the share of each group's images that have each descriptor."
    return Table(caption, ["Group", "Images", *flags], rows)
