"""Descriptors and fits that come from a table instead of from images."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from cardie_jax.analysis.naming import LUMINOSITIES
from cardie_jax.data.joining import join
from cardie_jax.data.tables import Table
from cardie_jax.errors import require
from cardie_jax.imaging.hue import COLORS
from cardie_jax.imaging.naka_rushton import plausible

MAX_CATEGORIES = 500
_BOOKKEEPING = re.compile(r"|unnamed.*|(.*_)?(id|idx|index)|labels?|clusters?|repeats|target")
_AUTHORS_TITLES = dict(zip(("low_lum", "avg_lum", "high_lum"), LUMINOSITIES, strict=True))
_FIT_TITLES = {"gamma": ("gamma", "γ", "a"), "mu": ("mu", "μ", "b"), "delta_variance": ()}


def read_descriptors(table: Table, columns: Iterable[str] = ()) -> pd.DataFrame:
    """The columns to cluster: all boolean, with categories one-hot, or all real-valued.

    Without `columns`, every one but the image's name, indices and earlier labels.
    """
    chosen = [table.column(name) for name in columns] or _default_columns(table)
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


def read_fits(table: Table, names: Iterable[str]) -> pd.DataFrame:
    """`gamma`, `mu` and `delta_variance` for each image, as far as the table has them.

    A fit that the product would have left empty is empty here too.
    """
    columns = {name: table.find(name, *titles) for name, titles in _FIT_TITLES.items()}
    require(
        (columns["gamma"] and columns["mu"]) or columns["delta_variance"],
        f"{table.path} needs the columns gamma and mu (or a and b), or delta_variance.",
    )
    fits = pd.DataFrame({name: table.numbers(found) for name, found in columns.items() if found})
    fits = join(names, table, fits.replace([np.inf, -np.inf], np.nan))
    if "gamma" in fits and "mu" in fits:
        fits.loc[~plausible(fits["gamma"], fits["mu"]), ["gamma", "mu"]] = np.nan
    return fits


def _default_columns(table: Table) -> list[str]:
    if table.find("median_luminance") and table.find("luminosity"):  # An audit's images.csv.
        return ["luminosity", *filter(table.find, COLORS)]
    names = table.name_column
    return [name for name in table.cells if name != names and not _BOOKKEEPING.fullmatch(name)]


def _descriptor(table: Table, column: str) -> pd.DataFrame:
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
