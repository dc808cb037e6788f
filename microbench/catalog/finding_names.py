"""Lists the findings that probes can give, and checks the names in a user's tables. It reads no recording."""

import fnmatch
import functools
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from microbench.catalog.discovery import ProbeFile
from microbench.core.device import COMPILED_ARCHITECTURES, planning_device
from microbench.core.finding import Finding
from microbench.core.result import RUNNER_COLUMNS

# A probe's findings depend on the architecture. sm_90 has the most, so it is tried first.
_ARCHITECTURES = sorted(COMPILED_ARCHITECTURES, key=lambda arch: arch != 90)


class ProbeNames(NamedTuple):
    """The names of a probe's axes and findings on one architecture."""

    axes: Sequence[str]
    findings: Sequence[str]


def axis_names(probe_file: ProbeFile, arch: int = 90) -> list[str]:
    with probe_file.calling("axes"):
        return list(probe_file.probe.points(planning_device(arch))[0])


def possible_findings(probe_file: ProbeFile, arch: int = 90) -> list[Finding]:
    """Return all the findings that a probe can give, without values, by analysing an empty table of samples."""
    from pandas import DataFrame

    no_samples = DataFrame(columns=[*axis_names(probe_file, arch), *RUNNER_COLUMNS, "gpu"])
    with probe_file.calling("analyze"):
        return list(probe_file.probe.analyze(no_samples, planning_device(arch)))


def require_finding(name: str, probe_files: Sequence[ProbeFile]) -> ProbeNames:
    """Return the names of the probe that gives a finding. If none does, raise ValueError with the nearest name."""
    family = [probe_file for probe_file in probe_files if name.startswith(f"{probe_file.family}.")]
    for names in _all_names(family):
        if name in names.findings:
            return names
    raise ValueError(f"no probe gives a finding {name!r}{_suggestion(name, family or probe_files)}")


def require_match(pattern: str, probe_files: Sequence[ProbeFile]) -> None:
    """Raise ValueError unless the pattern, which may have wildcards, matches a finding of these probes."""
    if pattern != "*" and not any(fnmatch.filter(names.findings, pattern) for names in _all_names(probe_files)):
        probes = probe_files[0].id if len(probe_files) == 1 else "its probes"
        raise ValueError(f"no finding of {probes} matches {pattern!r}{_suggestion(pattern, probe_files)}")


def _all_names(probe_files: Sequence[ProbeFile]) -> Iterator[ProbeNames]:
    return (names_of(probe_file, arch) for arch in _ARCHITECTURES for probe_file in probe_files)


@functools.lru_cache(maxsize=1024)
def names_of(probe_file: ProbeFile, arch: int) -> ProbeNames:
    """Return the names of a probe's axes and findings. Both are empty if the probe cannot list them."""
    try:
        findings = [finding.name for finding in possible_findings(probe_file, arch)]
        return ProbeNames(axis_names(probe_file, arch), findings)
    except Exception:  # for example, the probe does not support this architecture
        return ProbeNames((), ())


def _suggestion(typed: str, probe_files: Sequence[ProbeFile]) -> str:
    known = [name for probe_file in probe_files for name in names_of(probe_file, _ARCHITECTURES[0]).findings]
    with_family = [f"{probe_file.family}.{typed.rpartition('.')[2]}" for probe_file in probe_files]
    nearest = [name for name in dict.fromkeys(with_family) if fnmatch.filter(known, name)]
    nearest = nearest or get_close_matches(typed, known, 1)
    hint = f"; the nearest is {nearest[0]}" if nearest else "; `microbench findings GPU` lists the names"
    for probe_file in probe_files:
        if not probe_file.built_in and not any(names.findings for names in _all_names([probe_file])):
            return f"{hint}. If {probe_file.id} gives it, make its analyze() name its findings even with no samples"
    return hint
