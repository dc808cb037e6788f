"""The CSV files that lie in a probe folder, beside its families."""

import csv
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from microbench.catalog.discovery import Catalog
from microbench.core.errors import MicrobenchError

T = TypeVar("T")


class _Row(dict[str, str]):
    def __missing__(self, column: str) -> str:
        return ""


def read_rows(catalog: Catalog, name: str, required: Sequence[str], parse: Callable[[Mapping[str, str]], T]) -> list[T]:
    """The rows of each folder's file, the built-in ones first. Any other column that is absent reads as blank."""
    parsed = []
    for path in (folder / name for folder in catalog.folders):
        if not path.exists():
            continue
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file, restval="")
            try:
                for row in reader:
                    if missing := [column for column in required if column not in row]:
                        raise ValueError(f"it has no column {missing[0]}")
                    if None in row:
                        raise ValueError("it has more cells than columns; quote a cell that holds a comma")
                    parsed.append(parse(_Row({column: cell.strip() for column, cell in row.items()})))
            except (ValueError, csv.Error, MicrobenchError) as error:
                raise MicrobenchError(
                    f"{path} cannot be read at line {reader.line_num} ({str(error).rstrip('.')}). Save it as UTF-8 "
                    f"with the columns {', '.join(required[:-1])} and {required[-1]}."
                ) from None
    return parsed


def number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return value


def one_of(row: Mapping[str, str], column: str, choices: Collection[str], default: str = "") -> str:
    if row[column] and row[column] not in choices:
        raise ValueError(f"{column} is {row[column]!r}, not one of {', '.join(choices)}")
    return row[column] or default


def whole(row: Mapping[str, str], column: str) -> int | None:
    if row[column] and not (row[column].isdecimal() and int(row[column])):
        raise ValueError(f"{column} is {row[column]!r}, not a whole number above 0")
    return int(row[column]) if row[column] else None
