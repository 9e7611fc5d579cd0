"""Reads CSV files as people and spreadsheets save them, and joins their rows to images."""

import csv
import dataclasses
import io
import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cardie_jax.errors import UserError, require
from cardie_jax.files.listing import split_suffix
from cardie_jax.files.paths import as_path

MAX_BYTES = 2**30
_NAME_COLUMN = re.compile(r"(image|img|file|photo|input)?_?(name|path|file|filename)?s?")
_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_BLANK = ("", "nan", "na", "n/a", "#n/a", "null")
_FORMULA_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!")


@dataclasses.dataclass(frozen=True)
class CsvTable:
    """A table of text, with snake_case column names and line numbers as its index."""

    path: Path
    cells: pd.DataFrame
    decimal_comma: bool

    def find(self, *names: str) -> str | None:
        """The first of `names` that is a column."""
        return next((key for name in names if (key := column_key(name)) in self.cells), None)

    def column(self, *names: str) -> str:
        """Like `find`, but the column must exist."""
        if (found := self.find(*names)) is None:
            present = ", ".join(self.cells.columns[:12])
            raise UserError(f"{self.path} has no column {names[0]!r}; it has {present}.")
        return found

    @property
    def name_column(self) -> str | None:
        """The column of image names: by its title, or by holding file names."""
        titled = [c for c in self.cells if c and _NAME_COLUMN.fullmatch(c)]
        files = [c for c in self.cells if split_suffix(self.cells[c].iloc[0])[1]]
        return next(iter([c for c in titled if c in files] + files + titled), None)

    def names(self) -> pd.Series:
        """The image of each row, without the "./" that guards a name in a spreadsheet."""
        column = self.name_column or self.column("image")
        self.refuse(column, self.cells[column] == "", "is not an image's name")
        return self.cells[column].str.removeprefix("./")

    def as_numbers(self, column: str) -> tuple[pd.Series, pd.Series]:
        """A column's values, NaN for a blank, and which cells are text instead. TRUE is 1."""
        codes, distinct = self.cells[column].factorize()
        text = pd.Series(distinct).str.lower().replace(_TRUTH)
        if self.decimal_comma:
            text = text.str.replace(",", ".")
        values = pd.to_numeric(text, errors="coerce").astype(float)
        wrong = values.isna() & ~text.isin(_BLANK)
        index = self.cells.index
        return values.take(codes).set_axis(index), wrong.take(codes).set_axis(index)

    def numbers(self, column: str) -> pd.Series:
        """A column that must hold numbers or blanks."""
        values, wrong = self.as_numbers(column)
        self.refuse(column, wrong, "is not a number")
        return values

    def categories(self, column: str) -> pd.Series:
        """A column of labels, missing for a blank. Case, spacing and 1 or 1.0 do not matter."""
        self.refuse(column, self.cells[column].isin(_FORMULA_ERRORS), "is a spreadsheet's error")
        values, is_text = self.as_numbers(column)
        numbers = values.map("{:.15g}".format, na_action="ignore").astype("str")
        text = self.cells[column].where(is_text, numbers)
        return text.groupby(_plain(text)).transform("min")

    def keywords(self, column: str) -> pd.Series:
        """A column in lower case and plain spelling, to look up among known words."""
        return _plain(self.cells[column])

    def refuse(self, column: str, wrong: pd.Series | np.ndarray, problem: str) -> None:
        """Raises for the first cell of `column` that is `wrong`."""
        for line, value in self.cells[column][wrong][:1].items():
            raise UserError(
                f"{self.path}, line {line}: {value[:60]!r} under {column!r} {problem}; "
                "correct it or remove the row."
            )


def column_key(title: str) -> str:
    """A column's title in snake_case."""
    return re.sub(r"[\s_-]+", "_", title.strip().lower())


def read_table(path: str | Path, implied: Sequence[str] = ()) -> CsvTable:
    """Reads a UTF-8 table with commas, semicolons, tabs or bars, below any title lines.

    `implied` are the columns of a kind of file that comes without titles. They hold unless a row
    names most of them.
    """
    path = as_path(path)
    try:
        require(path.stat().st_size <= MAX_BYTES, f"{path} is above the limit of 1 GiB: split it.")
        text = path.read_text(encoding="utf-8-sig")
        head = list(itertools.islice(io.StringIO(text[: 2**24]), 200))
        delimiter = max(",;\t|", key=lambda candidate: _regularity(head, candidate))
        line, titles = _header(head, delimiter, path, implied)
        cells = _body(text[sum(map(len, head[:line])) :], delimiter, line, len(titles))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; give a CSV file.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: save it as CSV UTF-8.") from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise UserError(f"{path} is not a regular table: {str(error).strip()}.") from error
    return CsvTable(path, _titled(cells, titles, path), decimal_comma=delimiter != ",")


def _plain(text: pd.Series) -> pd.Series:
    folded = text.str.normalize("NFKC").str.casefold()
    return folded.str.replace(r"\s+", " ", regex=True).str.rstrip(".")


def _rows(lines: Iterable[str], delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, row) for line, row in rows if any(row)]


def _regularity(lines: list[str], delimiter: str) -> tuple[int, bool]:
    """How many rows `delimiter` splits into the same number of cells. A comma loses ties."""
    widths = Counter(len(row) for _, row in _rows(lines, delimiter))
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return (count, delimiter != ",") if width > 1 else (0, delimiter == ",")


def _header(
    lines: list[str], delimiter: str, path: Path, implied: Sequence[str]
) -> tuple[int, list[str]]:
    """The first row that has a title for every column in use, but perhaps an index's."""
    rows = _rows(lines, delimiter)
    named = (len({*map(column_key, row)}.intersection(implied)) for _, row in rows)
    if implied and 2 * max(named, default=0) <= len(implied):
        require(rows, f"{path} is empty: fill it in or remove it.")
        return 0, _widened(list(implied), rows)
    require(len(rows) > 1, f"{path} needs a row of column titles, and rows below it.")
    filled = Counter(i for _, row in rows for i, cell in enumerate(row) if cell)
    used = sorted(i for i, count in filled.items() if 2 * count > len(rows))
    needed = used[1:] or used
    line, titles = next(
        (row for row in rows if all(i < len(row[1]) and row[1][i] for i in needed)), rows[0]
    )
    numbers = [title for title in titles if re.fullmatch(r"-?[\d.,]+(e.\d+)?", title)]
    numbered = numbers in ([str(i + first) for i in range(len(numbers))] for first in (0, 1))
    require(
        (numbered or 2 * len(numbers) < len(used)) and not any(split_suffix(t)[1] for t in titles),
        f"{path}, line {line}: this row holds data, so add a row of column titles above it.",
    )
    return line, _widened(titles, rows)


def _widened(titles: list[str], rows: list[tuple[int, list[str]]]) -> list[str]:
    return titles + [""] * (max(len(row) for _, row in rows) - len(titles))


def _body(text: str, delimiter: str, header_line: int, width: int) -> pd.DataFrame:
    cells = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=delimiter,
        names=range(width),
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    cells = cells.set_axis(range(header_line + 1, header_line + 1 + len(cells)))
    cells = cells.apply(lambda column: column.str.strip())
    return cells[(cells != "").any(axis=1)]


def _titled(cells: pd.DataFrame, titles: list[str], path: Path) -> pd.DataFrame:
    """Names the columns, and drops the empty ones that have no title."""
    require(len(cells), f"{path} has no rows below its column titles.")
    kept = [i for i, title in enumerate(titles) if title or (cells[i] != "").any()]
    for i in kept[1:]:
        if not titles[i]:
            line = (cells[i] != "").idxmax()
            raise UserError(f"{path}, line {line}: column {i + 1} has no title; name or remove it.")
    keys = [column_key(titles[i]) for i in kept]
    repeated, count = Counter(keys).most_common(1)[0]
    require(count == 1, f"{path} has {count} columns called {repeated!r}: rename or remove one.")
    cells = cells[kept].set_axis(keys, axis=1)
    return cells[cells.ne([titles[i] for i in kept]).any(axis=1)]  # Joined files repeat the titles.


# The folders and stem with which a path ends, and its exact file name or "".
_Ending = tuple[tuple[str, ...], str]


def join_rows(names: Iterable[str], table: CsvTable, values: pd.DataFrame) -> pd.DataFrame:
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
