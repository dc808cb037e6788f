"""What a user asked to measure, checked before any process starts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from microbench.catalog.discovery import Catalog, ProbeFile
from microbench.core.device import planning_device
from microbench.core.errors import MicrobenchError, unknown
from microbench.core.labels import parse_label
from microbench.core.probe import PROFILES, AxisValue, Grid
from microbench.core.result import RUNNER_COLUMNS
from microbench.core.units import parse_count

Resume = Literal["auto", "yes", "no"]
_RUN_KEYWORDS = ("gpu", "probe", "profile", "seed", "store", "probe_folders", "allow_oversubscription")
_RESERVED_AXES = {*RUNNER_COLUMNS, *dir(dict), *_RUN_KEYWORDS}


@dataclass(frozen=True)
class Request:
    probe_files: Sequence[ProbeFile]
    gpu: str | None
    profile: str
    seed: int
    overrides: Grid
    resume: Resume
    allow_oversubscription: bool = False

    @classmethod
    def checked(
        cls,
        catalog: Catalog,
        patterns: Sequence[str] = (),
        *,
        gpu: str | None = None,
        profile: str = "full",
        seed: int = 0,
        axes: Mapping[str, Any] | None = None,
        resume: Resume = "auto",
        allow_oversubscription: bool = False,
    ) -> "Request":
        entries = catalog.select(patterns)
        if str(profile).lower() not in PROFILES:
            raise unknown("profile", str(profile), PROFILES)
        if profile.lower() == "quick" and list(patterns) in ([], ["*"]):
            entries = catalog.for_headlines()
        if not isinstance(seed, int) or seed < 0:
            raise MicrobenchError(f"The seed must be a whole number from 0 up, not {seed!r}.")
        if not isinstance(allow_oversubscription, bool):
            raise MicrobenchError(f"allow_oversubscription must be True or False, not {allow_oversubscription!r}.")
        if allow_oversubscription and not any(entry.probe.oversubscribed_axes for entry in entries):
            able = ", ".join(entry.id for entry in catalog.select() if entry.probe.oversubscribed_axes)
            raise MicrobenchError(f"None of these probes oversubscribes. Leave the option out, or add {able}.")
        overrides: dict[str, list[AxisValue]] = {}
        for entry in entries:
            standard = standard_axes(entry)
            for name, values in (axes or {}).items():
                if name not in standard:
                    raise unknown(f"{entry.id} parameter", name, standard)
                overrides[name] = _axis_values(name, values, standard[name])
        if gpu is not None:
            parse_label(gpu)  # it becomes a label only once the visible cards are known
        return cls(entries, gpu, profile.lower(), seed, overrides, resume, allow_oversubscription)


def standard_axes(entry: ProbeFile) -> dict[str, list[AxisValue]]:
    try:
        points = entry.probe.points(planning_device())
        axes = {name: list(dict.fromkeys(point[name] for point in points)) for name in points[0]}
    except Exception as error:
        raise entry.fault("axes", error) from error
    if reserved := axes.keys() & _RESERVED_AXES:
        raise MicrobenchError(f"{entry.id} has an axis named {reserved.pop()!r}, which is taken. Rename it.")
    return axes


def _axis_values(name: str, given: Any, standard: Sequence[AxisValue]) -> list[AxisValue]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values:
        raise MicrobenchError(f"{name} has no values. Give at least one.")
    return [_axis_value(name, value, standard) for value in values]


def _axis_value(name: str, value: Any, standard: Sequence[AxisValue]) -> AxisValue:
    """Words must be ones that the probe knows; numbers must be of its kind, and positive where all of its are."""
    if isinstance(standard[0], str):
        if value not in standard:
            raise unknown(name, str(value), map(str, standard))
        return str(value)
    whole = all(isinstance(item, int) for item in standard)
    positive = all(float(item) > 0 for item in standard)
    try:
        number = float(parse_count(value) if whole and isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError, MicrobenchError):
        number = math.nan
    in_range = (number > 0 if positive else number >= 0) and math.isfinite(number)
    if in_range and not isinstance(value, bool) and (number.is_integer() or not whole):
        return int(number) if whole else number
    kind = "whole numbers" if whole else "numbers"
    example = f"{standard[0]} or 4KiB" if name.endswith("_bytes") else standard[0]
    raise MicrobenchError(
        f"{name} takes {kind} {'above 0' if positive else 'from 0 up'}, such as {example}, not {value!r}."
    )
