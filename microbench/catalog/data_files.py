"""Reads the CSV tables at the top of each probe folder into typed rows, however a spreadsheet saved them."""

import csv
import difflib
import io
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec.inspect import Field, FloatType, IntType, LiteralType, type_info

from microbench.catalog.discovery import Catalog
from microbench.catalog.table_files import files_named, refuse_misnamed
from microbench.core.errors import MicrobenchError
from microbench.core.text import read_text
from microbench.core.toml_files import without_none

Count = Annotated[int, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
_DELIMITERS = ",;\t"
_OLDEST_ARCH = 20  # Fermi. A smaller number is a compute capability
Row = TypeVar("Row")
T = TypeVar("T")


def read_rows(
    catalog: Catalog, name: str, row_type: type[Row], required: Sequence[str], parse: Callable[[Row, bool], T]
) -> list[T]:
    """Return a record for each row of a table, from every probe folder, with the built-in folder first.

    `row_type` has a field for each column, and a blank cell takes the field's default. The header must name the
    `required` columns. `parse(row, from_user)` checks a row and returns its record. It need not check the names in
    built-in rows, which would import every probe, since the tests do that. Errors are reported with the file and line.
    """
    built_in, *user_folders = catalog.folders
    for folder in user_folders:
        refuse_misnamed(folder, name, required)
    row_info: Any = type_info(row_type)
    fields = {field.name: field for field in row_info.fields}
    records = []
    for path in (path for folder in catalog.folders for path in files_named(folder, name)):
        text = re.sub(r"\Asep=.$", "", read_text(path), flags=re.M)  # Excel's hint at the delimiter
        delimiter = max(_DELIMITERS, key=text.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        lines = filter(any, ([cell.strip() for cell in line] for line in reader))
        try:
            columns = _column_names(next(lines, []), required, list(fields))
            for line in lines:
                if any(line[len(columns) :]):
                    raise ValueError("it has a cell under no column; quote a cell that holds a comma")
                cells = {column: cell for column, cell in zip(columns, line, strict=False) if cell and column in fields}
                if delimiter == ";":
                    _refuse_grouped_digits(cells.values())
                records.append(parse(_convert(cells, row_type, fields), path.parent != built_in))
        except (ValueError, csv.Error, MicrobenchError) as error:
            raise MicrobenchError(
                f"{path} cannot be read at line {reader.line_num or 1}: {str(error).rstrip('.')}. Fix that line."
            ) from None
    return records


def _column_names(header: Sequence[str], required: Sequence[str], known: Sequence[str]) -> list[str]:
    if not header:  # a failed copy must not be mistaken for a table with no rows
        raise ValueError(f"it is empty; its first line must name {', '.join(required)}")
    columns = [re.sub(r"[\s-]+", "_", heading.lower()) for heading in header]
    if missing := [column for column in required if column not in columns]:
        raise ValueError(
            f"it has no column {missing[0]}; the first line must name {', '.join(required)}, with no title above it"
        )
    absent = [column for column in known if column not in columns]
    for heading, column in zip(header, columns, strict=True):
        if column and columns.count(column) > 1:
            raise ValueError(f"it has two columns {column}")
        # Other columns are the user's notes. But ignoring a misspelt `unit` would change every value.
        if column not in known and (intended := _similar_names(column, absent)):
            raise ValueError(f"it has a column {heading!r}; rename it to {intended[0]}, or to something unlike that")
    while not columns[-1]:
        columns.pop()
    return columns


def _similar_names(column: str, names: Sequence[str]) -> list[str]:
    """Return the names that a heading may mean, as "Units", "Unit (as printed)" and "Printed unit" mean `unit`."""
    words = re.findall("[a-z]+", column)
    # A name as short as `at` starts many words by chance, so it counts only as the whole first word.
    similar = [name for name in names if len(name) > 2 and any(word.startswith(name) for word in (column, *words))]
    return similar or [name for name in names if name in words[:1]] or difflib.get_close_matches(column, names, 1, 0.75)


def _refuse_grouped_digits(cells: Iterable[str]) -> None:
    # Spreadsheets write semicolons in locales where the comma is the decimal mark, and a point then groups thousands.
    for cell in cells:
        if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell):
            raise ValueError(f"between semicolons, {cell} is ambiguous; write {cell.replace('.', '')} or {cell}0")


def _convert(cells: Mapping[str, str], row_type: type[Row], fields: Mapping[str, Field]) -> Row:
    if blank := [column for column, field in fields.items() if field.required and column not in cells]:
        raise ValueError(f"its {blank[0]} is blank")
    values: dict[str, object] = dict(cells)
    for column, cell in cells.items():
        cell_type = without_none(fields[column].type)
        if isinstance(cell_type, LiteralType) or column in ("probe", "finding"):
            values[column] = cell.lower()
        elif isinstance(cell_type, IntType | FloatType):
            values[column] = parse_number(cell, column)  # msgspec reads only JSON's numbers, not .5 or +1
    try:
        return msgspec.convert(values, row_type, strict=False)
    except msgspec.ValidationError as error:
        column = str(error).rpartition("$.")[2].rstrip("`")  # msgspec ends its message with the field's path
        cell_type = without_none(fields[column].type)
        if isinstance(cell_type, LiteralType):
            rule = f"must be one of {', '.join(map(str, cell_type.values))}"
        else:
            rule = "must be a whole number above 0" if isinstance(cell_type, IntType) else "cannot be negative"
        raise ValueError(f"{column} is {cells[column]!r}, but it {rule}") from None


def parse_number(text: str, column: str) -> float:
    try:
        value = float(text.replace("\u2212", "-"))
    except ValueError:
        raise ValueError(f"{column} is {text!r}; write a number as 1234.5, with no comma, space or unit") from None
    if not math.isfinite(value):
        raise ValueError(f"{column} is {text}, which is not a finite number")
    return value


def parse_architecture(text: str) -> int | None:
    """Return 80 for "80", "sm_80" or the compute capability "8.0", which a spreadsheet saves as "8"; None for ""."""
    if not text:
        return None
    if target := re.fullmatch(r"(?:sm|compute)[ _-]?(\d{2,3})[af]?", text.lower()):
        return int(target[1])
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d0?)?", text):
        value = float(text)
        if value < _OLDEST_ARCH:
            return round(10 * value)
        if value.is_integer():
            return int(value)
    raise ValueError(f"arch is {text!r}; write it as 80, sm_80 or 8.0")
