"""An acceptance policy: what a fleet must consist of, and what each model must reach."""

import dataclasses
import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from microbench.core.device import Device
from microbench.core.errors import MicrobenchError
from microbench.core.labels import parse_label
from microbench.core.paths import user_path
from microbench.core.toml_files import MAX_FLOAT, TomlTable, convert, errors_in, fold_keys, read_toml
from microbench.core.units import format_value

HEADLINE = "headline"  # in a list of patterns, it stands for the findings on the datasheet
_Finite = Annotated[float, msgspec.Meta(ge=-MAX_FLOAT, le=MAX_FLOAT)]  # no value would fail a limit of nan or inf
_Count = Annotated[int, msgspec.Meta(ge=1)]
_DeviceProperties = msgspec.defstruct(
    "DeviceProperties", [(field.name, field.type, None) for field in dataclasses.fields(Device)], bases=(TomlTable,)
)


class Limit(TomlTable, frozen=True):
    """The limits on one finding, in its unit."""

    min: _Finite | None = None
    max: _Finite | None = None
    min_percent_of_ceiling: Annotated[float, msgspec.Meta(gt=1, le=100)] | None = None
    tolerance_percent: Annotated[float, msgspec.Meta(ge=0, le=MAX_FLOAT)] | None = None  # replaces the usual one

    @property
    def has_bound(self) -> bool:
        return (self.min, self.max, self.min_percent_of_ceiling) != (None, None, None)

    def overriding(self, base: "Limit") -> "Limit":
        """Return `base` with the fields that this limit sets."""
        return replace(base, **{key: value for key, value in msgspec.structs.asdict(self).items() if value is not None})

    def text(self, unit: str) -> str:
        bounds = {"at least": self.min, "at most": self.max}
        parts = [f"{words} {format_value(bound, unit)}" for words, bound in bounds.items() if bound is not None]
        if self.min_percent_of_ceiling is not None:
            parts.append(f"at least {self.min_percent_of_ceiling:g} % of its ceiling")
        return " and ".join(parts)


class FleetRules(TomlTable, frozen=True):
    nodes: _Count | None = None
    gpus_per_node: _Count | None = None
    require: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    peers: bool = True
    backstop: bool = True
    sigmas: Annotated[float, msgspec.Meta(gt=0, le=MAX_FLOAT)] = 6.0


class ModelRules(TomlTable, frozen=True):
    reference: str | None = None
    card: dict[str, Any] = msgspec.field(default_factory=dict)  # required device properties
    limits: dict[str, Limit] = msgspec.field(default_factory=dict)  # by finding name or wildcard


class _PolicyFile(TomlTable, frozen=True):
    fleet: FleetRules = FleetRules()
    models: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Policy:
    fleet: FleetRules = dataclasses.field(default_factory=FleetRules)
    models: Mapping[str, ModelRules] = dataclasses.field(default_factory=dict)
    folder: Path = Path()  # a reference's path is relative to this

    def requiring(self, patterns: Iterable[str]) -> "Policy":
        return dataclasses.replace(self, fleet=replace(self.fleet, require=_split_patterns(patterns)))

    def for_labels(self, labels: Collection[str]) -> "Policy":
        """Return the policy with each model renamed to the label that its cards have, such as tesla-t4 for T4."""
        models = {parse_label(model, labels): rules for model, rules in self.models.items()}
        if len(models) < len(self.models):
            raise MicrobenchError(f"The policy names one model twice, among {', '.join(self.models)}. Merge the two.")
        return dataclasses.replace(self, models=models)


def read_policy(path: Path) -> Policy:
    path = user_path(path)
    if not path.is_file() and not path.is_fifo():
        raise MicrobenchError(f"There is no policy file {path}. Check the path, or leave out --policy.")
    document = read_toml(path)
    models: dict[str, ModelRules] = {}
    with errors_in(path):
        sections = convert(document, _PolicyFile)
        for name, section in fold_keys(sections.models, "models").items():
            if name in ModelRules.__struct_fields__:
                raise MicrobenchError(f"[models.{name}] lacks a model. Write it like [models.h100.{name}].")
            if (label := parse_label(name)) in models:
                raise MicrobenchError(f"[models] names {label} twice. Merge the two.")
            models[label] = _read_model(section, f"models.{label}")
    if not any(document.values()):
        raise MicrobenchError(f"{path} sets no rule. Add a [fleet] or a [models.<label>] section.")
    rules = sections.fleet
    policy = Policy(replace(rules, ignore=_split_patterns(rules.ignore)), models, path.parent)
    return policy if rules.require is None else policy.requiring(rules.require)


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the nearest finding name, or "" if none is near."""
    names = sorted(known)
    with_family = [full_name for full_name in names if full_name.partition(".")[2] == name]
    nearest = with_family or difflib.get_close_matches(name, names, n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def _split_patterns(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(" ".join(words).replace(",", " ").lower().split())


def _read_model(section: dict[str, Any], key: str) -> ModelRules:
    section = fold_keys(section, key)
    limits: dict[str, Limit] = {}
    for name, table in _flatten_limits(section.pop("limits", {}), f"{key}.limits"):
        if name in limits:
            raise MicrobenchError(f"[{key}.limits] names {name} twice. Merge the two.")
        limits[name] = _read_limit(table, f"{key}.limits.{name}")
    rules = convert(section, ModelRules, key)
    properties = fold_keys(rules.card, f"{key}.card")
    if type(properties.get("driver")) is int:  # a float is refused, since 580.10 would become 580.1
        properties["driver"] = str(properties["driver"])
    convert(properties, _DeviceProperties, f"{key}.card")
    return ModelRules(rules.reference, properties, limits)


def _flatten_limits(tables: object, key: str, family: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each finding's name and table. TOML reads an unquoted `family.name` as a table within a table."""
    for part, value in fold_keys(convert(tables, dict[str, Any], key), key).items():
        name = family + part
        if not isinstance(value, dict):
            raise MicrobenchError(f"{key}.{name} needs a bound. Write it as {name} = {{ min = NUMBER }}, or max.")
        table = fold_keys(value, f"{key}.{name}")
        if table and "." not in name and table.keys().isdisjoint(Limit.__struct_fields__):
            yield from _flatten_limits(table, key, f"{name}.")
        else:
            yield name, table


def _read_limit(table: dict[str, Any], key: str) -> Limit:
    if isinstance(share := table.get("min_percent_of_ceiling"), float | int) and 0 < share <= 1:
        raise MicrobenchError(f"{key}.min_percent_of_ceiling is a percentage. Write {100 * share:g}, not {share}.")
    limit = convert(table, Limit, key)
    if limit == Limit():
        raise MicrobenchError(f"{key} needs a bound. Give it a min or a max, or remove it.")
    if limit.min is not None and limit.max is not None and limit.min > limit.max:
        raise MicrobenchError(f"The min of {key} is above its max. Swap them.")
    return limit
