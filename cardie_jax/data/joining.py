"""Finds a table's row for each image, however the paths are spelled."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from cardie_jax.data.listing import split_suffix
from cardie_jax.data.tables import Table
from cardie_jax.errors import UserError, require

# The folders and stem with which a path ends, and its exact file name or "".
_Ending = tuple[tuple[str, ...], str]


def join(names: Iterable[str], table: Table, values: pd.DataFrame) -> pd.DataFrame:
    """The row of `values` for each of `names`, in order; missing where the table has none.

    Paths match by the longest ending that they share, whatever their slashes, letter case and
    extension, and with "+" standing for a space. Closer matches are settled first.

    Args:
        names: The images.
        table: The table, which names an image in each row.
        values: What was read from it, with the same index.
    """
    names, listed = list(names), table.names()
    images, rows = _by_ending(enumerate(names)), _by_ending(listed.items())
    content = pd.util.hash_pandas_object(values, index=False).to_dict()
    lines: dict[int, int] = {}
    taken: set[int] = set()
    for ending in sorted(images.keys() & rows.keys(), key=_closeness, reverse=True):
        waiting = [image for image in images[ending] if image not in lines]
        free = [line for line in rows[ending] if line not in taken]
        if not (waiting and free):
            continue
        name = names[waiting[0]]
        if rival := next((line for line in free if content[line] != content[free[0]]), None):
            problem = f"lines {free[0]} and {rival} differ, and both could be {name}"
            raise UserError(f"{table.path}: {problem}; keep one, or spell out their folders.")
        if twin := next((names[i] for i in waiting if _path(names[i]) != _path(name)), None):
            problem = f"line {free[0]} could be {name} or {twin}"
            raise UserError(f"{table.path}: {problem}; spell out its folder.")
        lines |= dict.fromkeys(waiting, free[0])
        taken.update(free)
    require(
        lines, f"{table.path} names none of the images: {listed.iloc[0]} is not like {names[0]}."
    )
    return values.reindex([lines.get(i, -1) for i in range(len(names))]).reset_index(drop=True)


def _by_ending(named: Iterable[tuple[int, str]]) -> dict[_Ending, list[int]]:
    found = defaultdict(list)
    for number, name in named:
        path, exact = _path(name), name.replace("\\", "/").rpartition("/")[2]
        for start in range(len(path)):
            found[path[start:], exact].append(number)
            found[path[start:], ""].append(number)
    return found


def _path(name: str) -> tuple[str, ...]:
    plain = unicodedata.normalize("NFKC", name).casefold().replace("\\", "/").replace("+", " ")
    return tuple(part for part in split_suffix(plain)[0].split("/") if part not in ("", "."))


def _closeness(ending: _Ending) -> tuple:
    return len(ending[0]), bool(ending[1]), ending
