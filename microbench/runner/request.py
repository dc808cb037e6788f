"""A user's request to measure, which is validated before any process starts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from microbench.catalog.discovery import Catalog, ProbeFile
from microbench.core.choices import choice
from microbench.core.device import planning_device
from microbench.core.errors import MicrobenchError, unknown_name_error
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
        """Select the probes, validate the options, and return the request. `axes` overrides the probes' axis values."""
        probe_files = catalog.select(patterns)
        profile = choice("profile", profile, PROFILES)
        if profile == "quick" and list(patterns) in ([], ["*"]):
            probe_files = catalog.headline_probes()
        if not isinstance(seed, int) or seed < 0:
            raise MicrobenchError(f"The seed must be a whole number from 0 up, not {seed!r}.")
        if not isinstance(allow_oversubscription, bool):
            raise MicrobenchError(f"allow_oversubscription must be True or False, not {allow_oversubscription!r}.")
        if allow_oversubscription and not any(probe_file.probe.oversubscribed_axes for probe_file in probe_files):
            capable = ", ".join(other.id for other in catalog.select() if other.probe.oversubscribed_axes)
            raise MicrobenchError(f"None of these probes oversubscribes. Leave the option out, or add {capable}.")
        overrides: dict[str, list[AxisValue]] = {}
        for probe_file in probe_files:
            standard = standard_axes(probe_file)
            for name, values in (axes or {}).items():
                if name not in standard:
                    raise unknown_name_error(f"{probe_file.id} parameter", name, standard)
                overrides[name] = _axis_values(name, values, standard[name])
        if gpu is not None:
            parse_label(gpu)  # only validates it, since resolving it needs the visible cards
        return cls(probe_files, gpu, profile, seed, overrides, resume, allow_oversubscription)


def standard_axes(probe_file: ProbeFile) -> dict[str, list[AxisValue]]:
    """Return the default values of each of a probe's axes, on a typical device."""
    with probe_file.calling("axes"):
        points = probe_file.probe.points(planning_device())
        axes = {name: list(dict.fromkeys(point[name] for point in points)) for name in points[0]}
    if reserved := axes.keys() & _RESERVED_AXES:
        raise MicrobenchError(f"{probe_file.id} has an axis named {reserved.pop()!r}, which is reserved. Rename it.")
    return axes


def _axis_values(name: str, override: Any, standard: Sequence[AxisValue]) -> list[AxisValue]:
    values = list(override) if isinstance(override, Iterable) and not isinstance(override, str) else [override]
    if not values:
        raise MicrobenchError(f"{name} has no values. Give at least one.")
    return [_axis_value(name, value, standard) for value in values]


def _axis_value(name: str, value: Any, standard: Sequence[AxisValue]) -> AxisValue:
    """Validate a value: a string must be a standard one, and a number must match their type and sign."""
    if isinstance(standard[0], str):
        if value not in standard:
            raise unknown_name_error(name, str(value), map(str, standard))
        return str(value)
    integers = all(isinstance(item, int) for item in standard)
    positive = all(float(item) > 0 for item in standard)
    try:
        number = float(parse_count(value) if integers and isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError, MicrobenchError):
        number = math.nan
    in_range = (number > 0 if positive else number >= 0) and math.isfinite(number)
    if in_range and not isinstance(value, bool) and (number.is_integer() or not integers):
        return int(number) if integers else number
    kind = "whole numbers" if integers else "numbers"
    example = f"{standard[0]} or 4KiB" if name.endswith("_bytes") else standard[0]
    bound = "above 0" if positive else "from 0 up"
    raise MicrobenchError(f"{name} takes {kind} {bound}, such as {example}, not {value!r}.")
