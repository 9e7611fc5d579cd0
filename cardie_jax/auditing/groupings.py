"""Descriptors, fits and groupings that come from a user's tables."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from cardie_jax.analysis.clustering import cluster
from cardie_jax.analysis.search import Search
from cardie_jax.auditing.naming import LUMINOSITIES, name_clusters
from cardie_jax.auditing.relevance import Grouping
from cardie_jax.errors import UserError, require
from cardie_jax.files.paths import as_path
from cardie_jax.files.tables import CsvTable, join_rows, read_table
from cardie_jax.imaging.hue import COLORS
from cardie_jax.imaging.measures.naka_rushton import plausible

MAX_CATEGORIES = 500
_BOOKKEEPING = re.compile(r"unnamed.*|(.*_)?(id|idx|index)|labels?|clusters?|repeats|target")
_AUTHORS_TITLES = dict(zip(("low_lum", "avg_lum", "high_lum"), LUMINOSITIES, strict=True))
_FIT_TITLES = {"gamma": ("gamma", "γ", "a"), "mu": ("mu", "μ", "b"), "delta_variance": ()}


def read_descriptors(table: CsvTable, columns: Iterable[str] = ()) -> pd.DataFrame:
    """The columns to cluster: all boolean, with categories one-hot, or all real-valued.

    Without `columns`, every one but the image's name, indices and earlier labels.
    """
    chosen = [table.column(name) for name in columns] or _descriptor_columns(table)
    require(chosen, f"{table.path} has only names, indices and labels: set columns to choose.")
    if names := table.name_column:
        totals = table.cells[names].str.fullmatch(
            r"(grand )?(totals?|sum|mean|average):?", case=False
        )
        table.refuse(names, totals, "sums up other rows")
    parts = {name: _descriptor(table, name) for name in chosen}
    real = [name for name, part in parts.items() if (part.dtypes != "bool").any()]
    flags = [name for name, part in parts.items() if name not in real and part.nunique().max() > 1]
    require(
        not (real and flags),
        f"{table.path} mixes flags or categories ({', '.join(flags[:3])}) with other numbers "
        f"({', '.join(real[:3])}): set columns to those of one kind.",
    )
    descriptors = pd.concat(parts.values(), axis=1).rename(columns=_AUTHORS_TITLES)
    require(descriptors.columns.is_unique, f"{table.path} has a descriptor twice: set columns.")
    return descriptors.astype(float) if real else descriptors


def read_fits(table: CsvTable, names: Iterable[str], folder: Path | None = None) -> pd.DataFrame:
    """`gamma`, `mu` and `delta_variance` for each image, as far as the table has them.

    A fit that the product would have left empty is empty here too.
    """
    columns = {name: table.find(name, *titles) for name, titles in _FIT_TITLES.items()}
    require(
        (columns["gamma"] and columns["mu"]) or columns["delta_variance"],
        f"{table.path} needs the columns gamma and mu (or a and b), or delta_variance.",
    )
    fits = pd.DataFrame({name: table.numbers(found) for name, found in columns.items() if found})
    fits = join_rows(names, table, fits.replace([np.inf, -np.inf], np.nan), folder)
    if "gamma" in fits and "mu" in fits:
        fits.loc[~plausible(fits["gamma"], fits["mu"]), ["gamma", "mu"]] = np.nan
    return fits


def _descriptor_columns(table: CsvTable) -> list[str]:
    if table.find("median_luminance") and table.find("luminosity"):  # An audit's images.csv.
        return ["luminosity", *filter(table.find, COLORS)]
    return [name for name in table.value_columns if not _BOOKKEEPING.fullmatch(name)]


def _descriptor(table: CsvTable, column: str) -> pd.DataFrame:
    values, is_text = table.as_numbers(column)
    if is_text.sum() < values.count():
        table.refuse(column, ~np.isfinite(values), "is not a number or a flag, like the rest")
        return (values == 1 if values.isin([0, 1]).all() else values).to_frame(column)
    labels = table.categories(column).str.lower()
    require(
        (count := labels.nunique()) <= MAX_CATEGORIES and (count < len(labels) or count < 10),
        f"{table.path}: {column!r} has {count} different values, too many for categories; "
        "call it image if it names the images, or set columns.",
    )
    if column == "luminosity" and labels.isin(LUMINOSITIES).all():
        return pd.DataFrame({level: labels == level for level in LUMINOSITIES})
    return pd.get_dummies(labels, prefix=column, prefix_sep="=")


ATTRIBUTES = {"Nat": "natural light", "NH": "no horizon", "Man": "man-made", "Op": "open area"}
"""The Places365 attributes that CARDIE compares itself with."""
LEADING_ATTRIBUTES = 4
_FIVEK = ("location", "time", "subject")
_LABEL_TITLES = ("label", "labels", "cluster", "group", "class", "category")


def read_groupings(
    spec: str, names: Iterable[str], search: Search, folder: Path | None = None
) -> list[Grouping]:
    """The groupings in a table, for the images `names` below `folder`; the main one is first.

    `spec` is a path, `path:column` for a column of labels, or `path:a+b` for columns to cluster.
    """
    path, chosen = split_spec(spec)
    table, names = read_table(path), list(names)
    title = f"{table.path.stem}:{chosen}".removesuffix(":")
    columns = chosen.split("+") if chosen else _default_columns(table)
    if len(columns) > 1:
        descriptors = join_rows(names, table, read_descriptors(table, columns), folder)
        return [clustered(title, descriptors, search)]
    column = table.column(columns[0])
    if column == "attributes":
        lists = join_rows(names, table, table.cells[[column]], folder)[column]
        return attribute_groupings(title, lists, search)
    labels = join_rows(names, table, table.categories(column).to_frame(), folder)
    return [Grouping(title, labels.iloc[:, 0])]


def split_spec(spec: str) -> tuple[str, str]:
    """The path of a spec, and the columns after its colon if it has any."""
    path, _, chosen = spec.rpartition(":")
    return (path, chosen) if as_path(path).is_file() and not as_path(spec).exists() else (spec, "")


def clustered(title: str, descriptors: pd.DataFrame, search: Search) -> Grouping:
    """Runs the search on the rows that have descriptors."""
    known = descriptors.dropna().infer_objects()
    found = cluster(known.to_numpy(), search)
    labels = pd.Series(name_clusters(known, found.labels), known.index)
    return Grouping(title, labels.reindex(descriptors.index), found.best.quality)


def attribute_groupings(title: str, lists: pd.Series, search: Search) -> list[Grouping]:
    """The clusters of each image's leading attributes, and the combinations of all of them.

    Args:
        title: The name of the first grouping.
        lists: Places365 attributes for each image, strongest first, joined by "#".
        search: The search that clusters them.
    """
    leading = attribute_flags(lists).reindex(lists.index)
    anywhere = attribute_flags(lists, None)
    combinations = anywhere.apply(lambda row: "+".join(row.index[row]) or "none", axis=1)
    combined = Grouping(f"{title}, combinations", combinations.reindex(lists.index))
    return [clustered(title, leading, search), combined]


def attribute_flags(lists: pd.Series, first: int | None = LEADING_ATTRIBUTES) -> pd.DataFrame:
    """Whether each of `ATTRIBUTES` is among the `first` of each list that is not missing."""
    items = lists.dropna().str.lower().str.split(r"\s*[#,;|]\s*", regex=True).str[:first].explode()
    # The published lists have lost their last letter.
    found = {short: items.isin([name, name[:-1]]) for short, name in ATTRIBUTES.items()}
    return pd.DataFrame(found).groupby(level=0).any()


def _default_columns(table: CsvTable) -> list[str]:
    if all(map(table.find, _FIVEK)):
        return list(_FIVEK)
    return [label_column(table, "attributes", *_LABEL_TITLES)]


def label_column(table: CsvTable, *titles: str) -> str:
    """The table's only column beside the images' names, or the first with one of `titles`."""
    others = table.value_columns
    if column := others[0] if len(others) == 1 else table.find(*titles):
        return column
    raise UserError(
        f"{table.path} has no one column of labels: write {table.path}:COLUMN, "
        f"with one of {', '.join(others[:12])}."
    )
