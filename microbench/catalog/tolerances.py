"""Reads from tolerances.csv how much a finding may differ between runs, and gives the verdict on a difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from microbench.catalog.data_files import NonNegative, read_rows
from microbench.catalog.discovery import Catalog
from microbench.catalog.finding_names import require_match
from microbench.core.finding import Finding
from microbench.core.units import unit_of
from microbench.stats.intervals import Interval

EXACT_UNITS = ("choice", "exponent", "bits")
_DEFAULT_PERCENT = 3.0
_DEFAULT_FLOORS = {"cycles": 0.5, "%": 1.0}  # a percentage of a value near zero would allow no difference at all


@dataclass(frozen=True)
class _Row:
    percent: NonNegative
    probe: str = "*"
    finding: str = "*"
    floor: NonNegative | None = None  # the difference that is always allowed, in the finding's unit
    better: Literal["higher", "lower", "neither"] | None = None
    between: Literal["cards"] | None = None
    why: str = ""


@dataclass(frozen=True)
class Tolerance(_Row):
    from_user: bool = False  # a measured spread never overrides a user's tolerance

    @property
    def between_cards(self) -> bool:
        """Whether it allows only for differences between cards, even if the probe also depends on the host."""
        return self.between == "cards"


class Judgement(NamedTuple):
    verdict: str
    reason: str


def tolerances_of(catalog: Catalog) -> list[Tolerance]:
    def parse(row: _Row, from_user: bool) -> Tolerance:
        probe_files = [probe_file for probe_file in catalog.select() if fnmatchcase(probe_file.id, row.probe)]
        if not probe_files:
            raise ValueError(f"no probe matches {row.probe!r}; write an id, or a pattern such as latency.*")
        if from_user:
            require_match(row.finding, probe_files)
        return Tolerance(**vars(row), from_user=from_user)

    return read_rows(catalog, "tolerances.csv", _Row, ("probe", "finding", "percent"), parse)


def tolerance_for(finding: Finding, tolerances: Sequence[Tolerance]) -> Tolerance:
    """Return the last tolerance that matches, so that a user's folder overrides the built-in one, or the default."""
    if finding.unit not in EXACT_UNITS:
        for tolerance in reversed(tolerances):
            if fnmatchcase(finding.probe, tolerance.probe) and fnmatchcase(finding.name, tolerance.finding):
                return tolerance
    return Tolerance(0 if finding.unit in (*EXACT_UNITS, "count") else _DEFAULT_PERCENT)


def judge(finding: Finding, old: Interval, new: Interval, tolerance: Tolerance) -> Judgement:
    """Decide whether a finding is the same, better, worse or changed, or whether the difference is inconclusive."""
    scale = min(abs(old.value), abs(new.value))  # the smaller one, so that halving counts as much as doubling
    floor = _DEFAULT_FLOORS.get(finding.unit, 0) if tolerance.floor is None else tolerance.floor
    percent = tolerance.percent
    if abs(new.value - old.value) <= max(floor, scale * min(_DEFAULT_PERCENT, percent) / 100):
        return Judgement("same", "")
    gap = max(new.low - old.high, old.low - new.high)
    if gap <= 0:
        return Judgement("inconclusive", "the intervals overlap")
    if gap <= max(floor, scale * percent / 100):
        why = f": {tolerance.why}" if tolerance.why else ""
        return Judgement("inconclusive", f"the gap is within the {percent:g} % that runs may differ by{why}")
    better = tolerance.better or unit_of(finding.name).better
    reason = f"the gap is over {percent:g} % of the smaller value" if percent else "it should be exact"
    if better == "neither":
        return Judgement("changed", reason)
    direction = "higher" if new.value > old.value else "lower"
    return Judgement("better" if direction == better else "worse", reason)
