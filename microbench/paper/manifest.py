"""The manifest: which runs a paper rests on, and what it shows of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from microbench.core.choices import folded
from microbench.core.errors import MicrobenchError, unknown
from microbench.core.labels import parse_label
from microbench.core.probe import AxisValue
from microbench.core.toml_files import read_toml
from microbench.paper import latex
from microbench.store.folder import Store

FORMS = ("value", "interval", "share")
_FILE_NAME = r"[a-z0-9][a-z0-9_-]{0,79}", "lower-case letters, digits, - and _, since it names a file"
_MACRO_NAME = r"[A-Z][A-Za-z]*", "letters alone, the first a capital, since it names a LaTeX macro"
T = TypeVar("T")


class FigureEntry(msgspec.Struct, frozen=True):
    probe: str
    gpus: tuple[str, ...] = ()
    where: dict[str, AxisValue | list[AxisValue]] = {}


class TableEntry(msgspec.Struct, frozen=True):
    findings: tuple[str, ...]
    gpus: tuple[str, ...] = ()


class NumberEntry(msgspec.Struct, frozen=True):
    gpu: str
    finding: str
    form: str = "value"
    over: str | None = None  # another card, or another finding of this one


@dataclass(frozen=True)
class Manifest:
    runs: Mapping[str, list[str]]
    figures: Mapping[str, FigureEntry]
    tables: Mapping[str, TableEntry]
    numbers: Mapping[str, NumberEntry]


def read_manifest(path: Path, store: Store) -> Manifest:
    """Checks all that can be checked without loading a sample."""
    try:
        document = read_toml(path)
    except FileNotFoundError:
        raise MicrobenchError(f"There is no manifest {path}. Name yours, or write one.{_starter(store)}") from None
    try:
        return _parse(document, store)
    except MicrobenchError as error:
        raise MicrobenchError(f"{path}: {error}") from None


def _parse(document: dict[str, Any], store: Store) -> Manifest:
    document = _lower_keys(document, "The manifest")
    for key in sorted(document.keys() - Manifest.__annotations__):
        raise unknown("section", key, Manifest.__annotations__)

    def section(key: str, rule: tuple[str, str] | None = None) -> dict[str, Any]:
        entries = _typed(document.get(key, {}), dict[str, Any], f"[{key}]")
        for name in entries:
            if rule and not re.fullmatch(rule[0], name):
                raise MicrobenchError(f"{name!r} cannot be a name in [{key}]. Use {rule[1]}.")
        return entries

    runs: dict[str, list[str]] = {}
    for gpu, pins in section("runs").items():
        if (label := store.require(parse_label(gpu, store.gpus()))) in runs:
            raise MicrobenchError(f"[runs] names {label} twice. Give its runs as one list.")
        runs[label] = _pins(label, pins, store)
    if not runs:
        raise MicrobenchError(f"No run is pinned.{_starter(store)}")
    manifest = Manifest(
        runs,
        {name: _figure(name, entry, runs) for name, entry in section("figures", _FILE_NAME).items()},
        {name: _table(name, entry, runs) for name, entry in section("tables", _FILE_NAME).items()},
        {name: _number(name, entry, runs) for name, entry in section("numbers", _MACRO_NAME).items()},
    )
    if not (manifest.figures or manifest.tables or manifest.numbers):
        raise MicrobenchError("Nothing is asked for. Add [figures], [tables] or [numbers].")
    return manifest


def _pins(gpu: str, entry: object, store: Store) -> list[str]:
    """`latest` and `previous` become the id that they stand for now."""
    known = {name for stored in store.results(gpu) for name in (stored.run.id, stored.folder.parent.name)}
    return [store.select(gpu, run if run in known else folded(run)).run for run in _names(entry, f"runs.{gpu}")]


def _figure(name: str, entry: object, runs: Mapping[str, list[str]]) -> FigureEntry:
    figure = _typed({"probe": entry} if isinstance(entry, str) else entry, FigureEntry, f"figures.{name}")
    return FigureEntry(folded(figure.probe), _cards(figure.gpus, runs, f"figures.{name}"), figure.where)


def _table(name: str, entry: object, runs: Mapping[str, list[str]]) -> TableEntry:
    place = f"tables.{name}"
    table = _typed(entry if isinstance(entry, dict) else {"findings": _names(entry, place)}, TableEntry, place)
    return TableEntry(tuple(map(folded, _names(table.findings, place))), _cards(table.gpus, runs, place))


def _cards(gpus: Sequence[str], runs: Mapping[str, list[str]], place: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_pinned(gpu, runs, place) for gpu in gpus or runs))


def _number(name: str, entry: object, runs: Mapping[str, list[str]]) -> NumberEntry:
    place = f"numbers.{name}"
    if latex.is_defined(name):
        raise MicrobenchError(f"{place}: LaTeX or a common package defines \\{name}. Rename it, as to {name}Value.")
    number = _typed(entry, NumberEntry, place)
    if (form := folded(number.form)) not in FORMS:
        raise unknown(f"form in {place}:", number.form, FORMS)
    over = number.over and folded(number.over)
    if over is not None and form == "share":
        raise MicrobenchError(f"{place} is a ratio, which has no ceiling. Leave out `over` or `form`.")
    if over is not None and "." not in over:
        over = _pinned(over, runs, place)
    return NumberEntry(_pinned(number.gpu, runs, place), folded(number.finding), form, over)


def _pinned(gpu: str, runs: Mapping[str, list[str]], place: str) -> str:
    if (label := parse_label(gpu, runs)) not in runs:
        raise unknown(f"pinned GPU in {place}:", gpu, runs)
    return label


def _lower_keys(table: Mapping[str, Any], place: str) -> dict[str, Any]:
    keys = list(map(folded, table))
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise MicrobenchError(f"{place} has {repeated[0]} twice, in different letter case. Merge the two.")
    return dict(zip(keys, table.values(), strict=True))


def _names(entry: object, place: str) -> list[str]:
    if names := _typed([entry] if isinstance(entry, str) else entry, list[str], place):
        return names
    raise MicrobenchError(f"{place} is empty. Fill it, or leave it out.")


def _typed(entry: object, kind: type[T], place: str) -> T:
    if isinstance(entry, dict) and (keys := getattr(kind, "__struct_fields__", None)):
        entry = _lower_keys(entry, place)
        for key in sorted(entry.keys() - keys):
            raise unknown(f"key in {place}:", key, keys)
        if isinstance(entry.get("gpus"), str):
            entry = {**entry, "gpus": [entry["gpus"]]}
    try:
        return msgspec.convert(entry, kind)
    except msgspec.ValidationError as error:
        raise MicrobenchError(f"{place} is not valid ({error}). See `microbench figures --help`.") from None


def _starter(store: Store) -> str:
    newest = {gpu: store.results(gpu)[-1] for gpu in store.gpus()}
    if not newest:
        return f" {store.not_recorded(None).removeprefix('No GPU was named. ')}"
    pins = "".join(f'{gpu} = "{stored.run.id}"\n' for gpu, stored in newest.items())
    probe = next(iter(newest.values())).probe
    return f' For a start:\n\n[runs]\n{pins}\n[figures]\n{probe.replace(".", "-")} = "{probe}"'
