"""By how much a finding may differ between runs, from tolerances.csv, and the verdict on a difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from microbench.catalog.data_files import Row, number, one_of, read_rows
from microbench.catalog.discovery import Catalog
from microbench.catalog.finding_names import require_match
from microbench.core.finding import Finding
from microbench.core.units import unit_of
from microbench.stats.intervals import Interval

LEAST_PERCENT = 3.0
EXACT_UNITS = ("choice", "exponent", "bits")
_FLOORS = {"cycles": 0.5, "%": 1.0}  # a share of a figure near zero would allow nothing
_BETTER = {"rate": "higher", "frequency": "higher", "latency": "lower", "time": "lower", "cost in energy": "lower"}


@dataclass(frozen=True)
class Tolerance:
    probe: str
    finding: str
    percent: float
    floor: float | None = None  # in the finding's unit
    better: str = ""
    why: str = ""
    between_cards: bool = False  # it allows only for another card, even where the host has a part in the probe
    from_user: bool = False  # so no measured spread overrides it


def tolerances_of(catalog: Catalog) -> list[Tolerance]:
    def parse(row: Row) -> Tolerance:
        percent, floor = number(row["percent"]), number(row["floor"]) if row["floor"] else None
        if min(percent, floor or 0) < 0:
            raise ValueError("a tolerance cannot be negative")
        probe, finding = row["probe"] or "*", row["finding"] or "*"
        if not (entries := [entry for entry in catalog.probe_files.values() if fnmatchcase(entry.id, probe)]):
            raise ValueError(f"no probe matches {probe!r}; write an id, or a pattern such as latency.*")
        if row.from_user:
            require_match(finding, entries)
        better = one_of(row, "better", ("higher", "lower", "neither"))
        cards = bool(one_of(row, "between", ("cards",)))
        return Tolerance(probe, finding, percent, floor, better, row["why"], cards, row.from_user)

    return read_rows(catalog, "tolerances.csv", ("probe", "finding", "percent"), parse)


def tolerance_for(about: Finding, tolerances: Sequence[Tolerance]) -> Tolerance:
    """The last row that matches counts, so a user's own folder overrides the built-in one."""
    if about.unit not in EXACT_UNITS:
        for row in reversed(tolerances):
            if fnmatchcase(about.probe, row.probe) and fnmatchcase(about.name, row.finding):
                return row
    return Tolerance("*", "*", 0 if about.unit in (*EXACT_UNITS, "count") else LEAST_PERCENT)


def judge(about: Finding, old: Interval, new: Interval, tolerance: Tolerance) -> tuple[str, str]:
    size = min(abs(old.value), abs(new.value))  # of the smaller, so that halving counts as much as doubling
    floor = _FLOORS.get(about.unit, 0) if tolerance.floor is None else tolerance.floor
    if abs(new.value - old.value) <= max(floor, size * min(LEAST_PERCENT, tolerance.percent) / 100):
        return "same", ""
    gap = max(new.low - old.high, old.low - new.high)
    if gap <= 0:
        return "inconclusive", "the intervals overlap"
    if gap <= max(floor, size * tolerance.percent / 100):
        why = f": {tolerance.why}" if tolerance.why else ""
        return "inconclusive", f"the gap is within the {tolerance.percent:g} % that runs may differ by{why}"
    better = tolerance.better or _BETTER.get(unit_of(about.name).quantity, "neither")
    reason = f"the gap is over {tolerance.percent:g} % of the smaller" if tolerance.percent else "it should be exact"
    if better == "neither":
        return "changed", reason
    return "better" if (new.value > old.value) == (better == "higher") else "worse", reason
