"""The findings that the probes can give, and checks of the names in a user's tables. It reads no recording."""

import fnmatch
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple
from weakref import WeakKeyDictionary

from microbench.catalog.discovery import ProbeFile
from microbench.core.device import COMPILED_ARCHITECTURES, planning_device
from microbench.core.finding import Finding
from microbench.core.result import RUNNER_COLUMNS

# A probe names other findings on other architectures. sm_90 has the most, so the rest are seldom asked.
_ARCHITECTURES = sorted(COMPILED_ARCHITECTURES, key=lambda arch: arch != 90)


class Offer(NamedTuple):
    """The axes that a probe sweeps on one architecture, and the findings that it names there."""

    axes: Sequence[str]
    findings: Sequence[str]


_offers: WeakKeyDictionary[ProbeFile, dict[int, Offer]] = WeakKeyDictionary()


def axis_names(entry: ProbeFile, arch: int = 90) -> list[str]:
    try:
        return list(entry.probe.points(planning_device(arch))[0])
    except Exception as error:
        raise entry.fault("axes", error) from error


def possible_findings(entry: ProbeFile, arch: int = 90) -> list[Finding]:
    """An analysis of no samples names them all, without a value."""
    from pandas import DataFrame

    nothing = DataFrame(columns=[*axis_names(entry, arch), *RUNNER_COLUMNS, "gpu"])
    try:
        return list(entry.probe.analyze(nothing, planning_device(arch)))
    except Exception as error:
        raise entry.fault("analyze", error) from error


def require_finding(name: str, entries: Sequence[ProbeFile]) -> Offer:
    """That of the probe which gives the finding. Raises ValueError, with the nearest name, if none does."""
    family = [entry for entry in entries if name.startswith(f"{entry.family}.")]
    for offer in _offers_of(family):
        if name in offer.findings:
            return offer
    raise ValueError(f"no probe gives a finding {name!r}{_advice(name, family or entries)}")


def require_match(pattern: str, entries: Sequence[ProbeFile]) -> None:
    """Raises ValueError unless the pattern, which may have wildcards, matches a finding of these probes."""
    if pattern != "*" and not any(fnmatch.filter(offer.findings, pattern) for offer in _offers_of(entries)):
        probes = entries[0].id if len(entries) == 1 else "its probes"
        raise ValueError(f"no finding of {probes} matches {pattern!r}{_advice(pattern, entries)}")


def _offers_of(entries: Sequence[ProbeFile]) -> Iterator[Offer]:
    return (_offer(entry, arch) for arch in _ARCHITECTURES for entry in entries)


def _offer(entry: ProbeFile, arch: int) -> Offer:
    known = _offers.setdefault(entry, {})
    if arch not in known:
        try:
            known[arch] = Offer(axis_names(entry, arch), [finding.name for finding in possible_findings(entry, arch)])
        except Exception:  # as on an architecture that the probe does not support
            known[arch] = Offer((), ())
    return known[arch]


def _advice(typed: str, entries: Sequence[ProbeFile]) -> str:
    names = [name for entry in entries for name in _offer(entry, _ARCHITECTURES[0]).findings]
    families = list(dict.fromkeys(entry.family for entry in entries))
    mended = [f"{family}.{typed.rpartition('.')[2]}" for family in families]
    nearest = [pattern for pattern in mended if fnmatch.filter(names, pattern)] or get_close_matches(typed, names, 1)
    advice = f"; the nearest is {nearest[0]}" if nearest else "; `microbench findings GPU` lists the names"
    for entry in entries:
        if not entry.built_in and not any(offer.findings for offer in _offers_of([entry])):
            return f"{advice}. If it is one of {entry.id}, make its analyze() name its findings even with no samples"
    return advice
