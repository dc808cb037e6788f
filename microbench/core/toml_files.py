"""Reads users' TOML files into typed records. Each error names the file, the key, the cause and the remedy."""

import contextlib
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args

import msgspec
from msgspec import inspect

from microbench.core.choices import normalized_word
from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.core.text import read_text

MAX_FLOAT = 1e300  # as a bound, it refuses nan and inf and is left out of messages
T = TypeVar("T")


class TomlTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base class of records that are read from TOML. Their keys may be written in any letter case."""

    shorthand: ClassVar[str | None] = None  # the key that a bare string or list stands for


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise MicrobenchError(f"{path} is not valid TOML: {error}. {_syntax_remedy(text, str(error))}") from None


@contextlib.contextmanager
def errors_in(path: Path) -> Iterator[None]:
    """Prefix any error from the block with the file's path."""
    try:
        yield
    except MicrobenchError as error:
        raise MicrobenchError(f"{path}: {error}") from None


def convert(value: Any, target: type[T], key: str = "") -> T:
    """Convert the TOML value at the dotted `key` to the type `target`. A single string is accepted for a list.

    Tables are converted entry by entry, because msgspec's own errors leave out dictionary keys.
    """
    expected = without_none(inspect.type_info(target))
    if isinstance(expected, inspect.StructType):
        value = _convert_fields(value, target, key)
    elif isinstance(expected, inspect.DictType) and isinstance(value, dict):
        _, entry_type = get_args(target)
        value = {name: convert(entry, entry_type, f"{key}.{name}") for name, entry in value.items()}
    elif isinstance(expected, inspect.CollectionType) and isinstance(value, str):
        value = [value]
    try:
        return msgspec.convert(value, target)
    except msgspec.ValidationError:
        raise MicrobenchError(f"{key} is not valid: {value!r}. {_type_remedy(value, expected)}.") from None


def fold_keys(table: Mapping[str, T], key: str) -> dict[str, T]:
    """Return the table at the dotted `key` with its keys in lower case."""
    lowered = {}
    for name, value in table.items():
        word = normalized_word(name)
        if word in lowered:
            raise MicrobenchError(f"{key or 'The file'} has {word} twice, in different letter case. Merge the two.")
        lowered[word] = value
    return lowered


def _convert_fields(value: Any, record: Any, key: str) -> Any:
    if record.shorthand and isinstance(value, str | list):
        value = {record.shorthand: value}
    if not isinstance(value, dict):
        return value
    fields = {field.name: field for field in msgspec.structs.fields(record)}
    converted = {}
    for name, entry in fold_keys(value, key).items():
        if name not in fields:
            raise unknown_name_error(f"key in {key}:" if key else "section", name, fields)
        converted[name] = convert(entry, fields[name].type, f"{key}.{name}" if key else name)
    if missing := [name for name, field in fields.items() if field.required and name not in converted]:
        raise MicrobenchError(f"{key} is not valid: it has no `{missing[0]}`. Add that key.")
    return converted


def without_none(expected: inspect.Type) -> inspect.Type:
    """Return the X of `X | None`, since a file can only leave a value out."""
    return expected.types[0] if isinstance(expected, inspect.UnionType) and expected.includes_none else expected


def _type_remedy(value: object, expected: inspect.Type) -> str:
    match expected:
        case inspect.BoolType():
            return "Write true or false, without quotes"
        case inspect.StrType():
            return "Write it as text in quotes"
        case inspect.IntType() | inspect.FloatType():
            number = "a whole number" if isinstance(expected, inspect.IntType) else "a finite number"
            limits = {"above": expected.gt, "at least": expected.ge, "at most": expected.le}
            bounds = [f" {words} {end:g}" for words, end in limits.items() if end is not None and abs(end) < MAX_FLOAT]
            hint = ", without quotes or units" if isinstance(value, str) else ""
            return f"Write {number}{' and'.join(bounds)}{hint}"
        case inspect.CollectionType():
            return 'Write a list of names in quotes, such as ["first", "second"]'
        case inspect.UnionType():
            return "Write a number, text in quotes, or a list of those"
    return "Write a table, such as { key = value }"


def _syntax_remedy(text: str, parser_message: str) -> str:
    """Quote the faulty line with non-ASCII characters escaped, since a curly quote or no-break space is hard to see."""
    if not (position := re.search(r"at line (\d+)", parser_message)):
        return "Close the last quote or bracket."
    line = text.split("\n")[int(position[1]) - 1]
    if "overwrite" in parser_message or "twice" in parser_message:
        return f"The name in {line!a} is used twice. Rename or remove one."
    if not line.partition("#")[0].isascii():
        return f"The line reads {line!a}. Retype it with straight quotes and plain spaces."
    return f"The line reads {line!a}. Write name = value, with any text in straight quotes."
