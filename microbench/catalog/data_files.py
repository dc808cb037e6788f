"""The CSV files that lie in a probe folder, beside its families."""

import csv
import difflib
import io
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from microbench.catalog.discovery import Catalog
from microbench.core.errors import MicrobenchError
from microbench.core.text import read_text

_DELIMITERS = ",;\t"
_NAMES = ("probe", "finding")  # all in lower case, so that one in capitals would match nothing
T = TypeVar("T")


class _Row(dict[str, str]):
    def __missing__(self, column: str) -> str:
        return ""


def read_rows(catalog: Catalog, name: str, required: Sequence[str], parse: Callable[[Mapping[str, str]], T]) -> list[T]:
    """The rows of each folder's file, the built-in ones first. Any other column that is absent reads as blank."""
    parsed: list[T] = []
    known: list[str] = []  # the columns of the built-in file, which has them all
    for path in (path for folder in catalog.folders for path in _named(folder, name)):
        text = re.sub(r"\Asep=.$", "", read_text(path), flags=re.M)  # a hint for Excel
        first_line = text.lstrip().partition("\n")[0]
        reader = csv.reader(io.StringIO(text), delimiter=max(_DELIMITERS, key=first_line.count), strict=True)
        filled = (cells for cells in ([cell.strip() for cell in row] for row in reader) if any(cells))
        try:
            if header := next(filled, None):
                columns = _columns(header, required, known)
                known = known or columns
                parsed += map(parse, _rows(filled, columns))
        except (ValueError, csv.Error, MicrobenchError) as error:
            raise MicrobenchError(
                f"{path} cannot be read at line {reader.line_num}: {str(error).rstrip('.')}. Mend that line."
            ) from None
    return parsed


def _named(folder: Path, name: str) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.name.lower() == name)


def _columns(header: Sequence[str], required: Sequence[str], known: Sequence[str]) -> list[str]:
    columns = [re.sub(r"[\s-]+", "_", title.lower()) for title in header]
    if missing := [column for column in required if column not in columns]:
        raise ValueError(
            f"it has no column {missing[0]}; the first line must name {', '.join(required)}, with no title above it"
        )
    absent = set(known) - set(columns)
    for column in filter(None, columns):
        if columns.count(column) > 1:
            raise ValueError(f"it has two columns {column}")
        # Other columns are the user's notes. But a misspelt unit, if ignored, would change every figure.
        if column not in known and (meant := difflib.get_close_matches(column, absent, 1, cutoff=0.75)):
            raise ValueError(f"it has a column {column}; rename it to {meant[0]}, or to something unlike that")
    return columns


def _rows(lines: Iterator[list[str]], columns: Sequence[str]) -> Iterator[_Row]:
    named = max(at for at, column in enumerate(columns, 1) if column)
    for cells in lines:
        if any(cells[named:]):
            raise ValueError("it has a cell under no column; quote a cell that holds a comma")
        row = _Row(zip(columns, cells, strict=False))
        row.update({column: row[column].lower() for column in _NAMES})
        yield row


def number(text: str) -> float:
    if not text:
        raise ValueError("a cell that needs a number is blank")
    try:
        value = float(text.replace("\u2212", "-"))
    except ValueError:
        raise ValueError(f"{text!r} is no plain number; write it as 1234.5, with no comma, space or unit") from None
    if not math.isfinite(value):
        raise ValueError(f"{text} is not a finite number")
    return value


def one_of(row: Mapping[str, str], column: str, choices: Collection[str], default: str = "") -> str:
    if row[column] and row[column].lower() not in choices:
        raise ValueError(f"{column} is {row[column]!r}, not one of {', '.join(choices)}")
    return row[column].lower() or default


def whole(row: Mapping[str, str], column: str) -> int | None:
    digits = row[column].removesuffix(".0")  # as pandas writes a column that has blanks
    if row[column] and not (digits.isdecimal() and int(digits)):
        raise ValueError(f"{column} is {row[column]!r}, not a whole number above 0")
    return int(digits) if digits else None
