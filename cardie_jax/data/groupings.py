"""Other people's groupings of the images, read from tables."""

from collections.abc import Iterable

import pandas as pd

from cardie_jax.analysis.clustering import cluster
from cardie_jax.analysis.naming import name_clusters
from cardie_jax.analysis.relevance import Grouping
from cardie_jax.analysis.search import Search
from cardie_jax.data.descriptor_tables import read_descriptors
from cardie_jax.data.joining import join
from cardie_jax.data.paths import as_path
from cardie_jax.data.tables import Table, read_table
from cardie_jax.errors import UserError

ATTRIBUTES = {"Nat": "natural light", "NH": "no horizon", "Man": "man-made", "Op": "open area"}
"""The Places365 attributes that CARDIE compares itself with."""
LEADING_ATTRIBUTES = 4
_FIVEK = ("location", "time", "subject")
_LABEL_TITLES = ("label", "labels", "cluster", "group", "class", "category")


def read_groupings(spec: str, names: Iterable[str], search: Search) -> list[Grouping]:
    """The groupings in a table, for the images in `names`; the first is the table's main one.

    `spec` is a path, `path:column` for a column of labels, or `path:a+b` for columns to cluster.
    """
    path, chosen = split_spec(spec)
    table, names = read_table(path), list(names)
    title = f"{table.path.stem}:{chosen}".removesuffix(":")
    columns = chosen.split("+") if chosen else _default_columns(table)
    if len(columns) > 1:
        return [clustered(title, join(names, table, read_descriptors(table, columns)), search)]
    column = table.column(columns[0])
    if column == "attributes":
        lists = join(names, table, table.cells[[column]])[column]
        return attribute_groupings(title, lists, search)
    return [Grouping(title, join(names, table, table.categories(column).to_frame()).iloc[:, 0])]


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


def _default_columns(table: Table) -> list[str]:
    if all(map(table.find, _FIVEK)):
        return list(_FIVEK)
    others = [name for name in table.cells if name and name != table.name_column]
    if column := others[0] if len(others) == 1 else table.find("attributes", *_LABEL_TITLES):
        return [column]
    raise UserError(
        f"{table.path} has no one column of labels: write {table.path}:COLUMN, "
        f"with one of {', '.join(others[:12])}."
    )
