"""Reads CSV files as people and spreadsheets save them, and joins their rows to images."""

import csv
import dataclasses
import io
import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cardie_jax.errors import UserError, require
from cardie_jax.files.listing import split_suffix
from cardie_jax.files.paths import as_path

MAX_BYTES = 2**30
_NAME_COLUMN = re.compile(r"(image|img|file|photo|input)?_?(name|path|file|filename)?s?|image_?id")
_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_NUMBER = r"-?[0-9]*[.,]?[0-9]+(e[+-][0-9]+)?"
_FLAGS = "true", "false"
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

    @property
    def value_columns(self) -> list[str]:
        """The titled columns other than `name_column`."""
        names = self.name_column
        return [column for column in self.cells.columns if column and column != names]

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
        """A column of labels as text, missing for a blank. Case and spacing do not matter.

        1.0 is 1 unless the column has fractions, so 1.1 and 1.10 stay apart. NA and its like
        are missing only in a column of whole numbers, and TRUE is 1 only beside digits.
        """
        self.refuse(column, self.cells[column].isin(_FORMULA_ERRORS), "is a spreadsheet's error")
        text = self.cells[column].mask(self.cells[column].isin(["", "#N/A"]))
        words = _plain(text)
        numbers = words.where(words.str.fullmatch(_NUMBER)).str.replace(",", ".").astype(float)
        whole = numbers % 1 == 0
        if whole.sum() == numbers.count():
            digits = numbers.map("{:.0f}".format).astype("str")
            text = text.mask(whole & ~words.str.fullmatch(r"-?\d+"), digits)
        if text.isin(["0", "1"]).any() and (text.isin(["0", "1"]) | words.isin(_FLAGS)).all():
            text = text.mask(words.isin(_FLAGS), words.map(_TRUTH))
        if whole.any() and (whole | words.isin(_BLANK) | text.isna()).all():
            text = text.where(whole)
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


def read_text(path: Path, kind: str = "text") -> str:
    """The content of a UTF-8 file. `kind` names its format in messages."""
    try:
        require(path.stat().st_size <= MAX_BYTES, f"{path} is above the limit of 1 GiB: split it.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; give a {kind} file.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: save it as {kind} UTF-8.") from error


def read_table(path: str | Path, implied: Sequence[str] = ()) -> CsvTable:
    """Reads a UTF-8 table with commas, semicolons, tabs or bars, below any title lines.

    `implied` are the columns of a kind of file that comes without titles. They are used unless
    a row names most of them.
    """
    path = as_path(path)
    text = read_text(path, "CSV")
    try:
        head = list(itertools.islice(io.StringIO(text[: 2**24]), 200))
        delimiter = max(",;\t|", key=lambda candidate: _regularity(head, candidate))
        line, titles = _header(head, delimiter, path, implied)
        cells = _body(text[sum(map(len, head[:line])) :], delimiter, line, len(titles))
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
    """The header's line and titles: the first row that fills all used columns but an index."""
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
type _Ending = tuple[tuple[str, ...], str]
_SPLIT_FOLDER = re.compile(r"(train|val|test)(ing|id|idation)?[\d_-]*")


def join_rows(
    names: Iterable[str], table: CsvTable, values: pd.DataFrame, folder: Path | None = None
) -> pd.DataFrame:
    """The row of `values` for each of `names`, in order; missing where the table has none.

    Args:
        names: The images, which are matched by `match_names`.
        table: The table, which names an image in each row.
        values: The columns that were read from the table, with the same index.
        folder: The folder that `names` are relative to.
    """
    names, content = list(names), pd.util.hash_pandas_object(values, index=False).to_dict()
    lines = match_names(names, table.names().to_dict(), table.path, folder=folder, content=content)
    return values.reindex([lines.get(name, -1) for name in names]).reset_index(drop=True)


def match_names[K: Hashable](
    names: Sequence[str],
    listed: Mapping[K, str],
    source: Path,
    *,
    folder: Path | None = None,
    content: Mapping[K, Hashable] | None = None,
    unit: str = "line",
) -> dict[str, K]:
    """For each image in `names` that `listed` mentions, the key of that entry.

    Two paths match if one ends with the other, whatever their slashes, letter case and
    extension, and with "+" standing for a space. Closer matches are settled first.

    Args:
        names: The images.
        listed: The paths that `source` gives, by line or by another key.
        source: The file or folder of labels, for messages.
        folder: The folder that `names` are relative to. Its name tells apart paths such as
            train/1.jpg and val/1.jpg.
        content: The labels by key. Several keys may name one image if their labels are equal.
        unit: The noun for a key in messages.
    """
    row_paths = {key: _path(name) for key, name in listed.items()}
    paths = _anchored({name: _path(name) for name in names}, row_paths.values(), folder)
    images, rows = _by_ending(paths, {n: n for n in names}), _by_ending(row_paths, listed)
    found: dict[str, K] = {}
    taken: set[K] = set()
    for ending in sorted(images.keys() & rows.keys(), key=_closeness, reverse=True):
        for whole_image, whole_row in (True, True), (True, False), (False, True):
            size = len(ending[0])
            waiting = [n for n in images[ending] if (len(paths[n]) == size) == whole_image]
            free = [key for key in rows[ending] if (len(row_paths[key]) == size) == whole_row]
            waiting = [name for name in waiting if name not in found]
            if not (waiting and (free := [key for key in free if key not in taken])):
                continue
            name, key = waiting[0], free[0]
            for rival in (k for k in free[1:] if not content or content[k] != content[key]):
                problem = f"{unit}s {key} and {rival} differ, and both could be {name}"
                raise UserError(f"{source}: {problem}; keep one, or spell out their folders.")
            for twin in (other for other in waiting if paths[other] != paths[name]):
                problem = f"{unit} {key} could be {name} or {twin}"
                raise UserError(f"{source}: {problem}; spell out its folder.")
            found |= dict.fromkeys(waiting, key)
            taken.update(free)
    example = "/".join([*paths[names[0]][: -len(_path(names[0]))], names[0]])
    first = next(iter(listed.values()))
    require(found, f"{source} names none of the images: {first} is not like {example}.")
    return found


def _anchored(
    paths: dict[str, tuple[str, ...]], listed: Collection[tuple[str, ...]], folder: Path | None
) -> dict[str, tuple[str, ...]]:
    """Prefixes `paths` with parts of `folder`, while `listed` has the part or another split."""
    for part in reversed(_path(f"{folder.absolute()}/_")[:-1] if folder else ()):
        known = set(paths.values())
        above = {row[i - 1] for row in listed for i in range(1, len(row)) if row[i:] in known}
        splits = set(map(_split_of, above)) - {None}
        if part not in above and not (splits and _split_of(part) not in {None, *splits}):
            break
        paths = {name: (part, *path) for name, path in paths.items()}
    return paths


def _split_of(folder: str) -> str | None:
    return found[1] if (found := _SPLIT_FOLDER.fullmatch(folder)) else None


def _by_ending[K: Hashable](
    paths: Mapping[K, tuple[str, ...]], names: Mapping[K, str]
) -> dict[_Ending, list[K]]:
    found = defaultdict(list)
    for key, path in paths.items():
        exact = names[key].replace("\\", "/").rpartition("/")[2]
        for start in range(len(path)):
            found[path[start:], exact].append(key)
            found[path[start:], ""].append(key)
    return found


def _path(name: str) -> tuple[str, ...]:
    plain = unicodedata.normalize("NFKC", name).casefold().replace("\\", "/").replace("+", " ")
    return tuple(part for part in split_suffix(plain)[0].split("/") if part not in ("", ".", ".."))


def _closeness(ending: _Ending) -> tuple:
    return len(ending[0]), bool(ending[1]), ending
