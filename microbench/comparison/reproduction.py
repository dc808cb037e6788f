"""Compares the published results in reproductions.csv with the lab's own measurements of them."""

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from pandas import DataFrame, isna

from microbench.catalog.data_files import Count, parse_architecture, parse_number, read_rows
from microbench.catalog.discovery import Catalog
from microbench.catalog.finding_names import require_finding
from microbench.catalog.published_units import BYTES_PER_CYCLE, to_finding_unit, with_unit
from microbench.catalog.recording import Recording
from microbench.core.errors import unknown_name_error
from microbench.core.finding import Finding
from microbench.core.units import format_number, format_value, unit_of
from microbench.stats.estimates import interval_of
from microbench.stats.intervals import Interval

_COLUMNS = ("paper", "result", "finding", "card", "published", "source")
_OF_CEILING = "% of ceiling"
_NOT_KNOWN = "The cause is not known."
_REASON_PREFIXES = {"known": "", "guess": f"{_NOT_KNOWN} A guess, not tested: ", "unknown": f"{_NOT_KNOWN} "}


class ClaimSpec(Struct, kw_only=True):
    """A row of reproductions.csv."""

    paper: str = ""
    result: str = ""
    finding: str  # one finding, or "a / b" or "a - b" of two; with `row` and `column`, a probe that has a table
    row: str = ""  # the text in the first column of that table
    column: str = ""
    card: str = ""
    published: str = ""  # "4", "4 to 6", "over 4", "under 4", or the meaning of a choice
    unit: str = ""
    sms: Count | None = None  # if it is given, rates are compared per SM
    within: float = 5.0  # the difference, in percent, that still counts as agreement
    when: Literal["higher", "lower", "differs"] | None = None  # the verdict that `reason` explains
    arch: str = ""  # the architecture that `reason` was written for
    basis: Literal["known", "guess", "unknown"] | None = None
    reason: str = ""
    source: str = ""


class Claim:
    """A published result, parsed and converted to the unit of our finding."""

    def __init__(self, catalog: Catalog, spec: ClaimSpec, from_user: bool) -> None:
        if bool(spec.row) != bool(spec.column):
            raise ValueError("a cell of a probe's table needs both its row and its column")
        if spec.reason and not spec.basis:
            raise ValueError("a reason needs its basis: known, guess or unknown")
        self.spec = spec
        expression = re.fullmatch("(.*?) ([/-]) (.*)", spec.finding)
        self.operands = [expression[1], expression[3]] if expression else [spec.finding]
        self.operator = expression[2] if expression else None
        if from_user and spec.row:
            with_tables = [probe_file.id for probe_file in catalog.select() if probe_file.probe.tabulate]
            if spec.finding not in with_tables:
                raise unknown_name_error("probe with a table", spec.finding, with_tables)
        elif from_user:
            for name in self.operands:
                require_finding(name, catalog.select())
        self.text, self.bounds, self.unit = _parse_published(spec, "" if spec.row else self._measured_unit())
        self.arch = parse_architecture(spec.arch)
        self.secondhand = spec.source.endswith("as quoted")  # it was read in a third party's quotation of the source

    def _measured_unit(self) -> str:
        units = {unit_of(name).symbol for name in self.operands}
        if len(units) > 1:
            raise ValueError(f"the two findings of {self.spec.finding} have different units")
        if self.operator == "/":
            return "ratio"
        return _OF_CEILING if self.spec.unit == _OF_CEILING else units.pop()


class Outcome(NamedTuple):
    gpu: str
    verdict: str  # "agrees", "higher", "lower", "differs", "inconclusive" or "not measured"
    text: str = ""
    reason: str = ""
    stale: bool = False


class Reproduction:
    """A published result, and its outcome on each measured GPU."""

    def __init__(self, claim: Claim, measured: Mapping[str, Recording]) -> None:
        self.claim = claim
        self.outcomes = [_outcome(claim, gpu, recording) for gpu, recording in measured.items()]

    @property
    def reasons(self) -> list[str]:
        """The distinct reasons for a difference. One that does not hold for all GPUs names those that it holds for."""
        by_reason: dict[str, list[str]] = {}
        for outcome in (outcome for outcome in self.outcomes if outcome.reason):
            by_reason.setdefault(outcome.reason, []).append(outcome.gpu.upper())
        count = len(self.outcomes)
        return [reason if len(gpus) == count else f"{', '.join(gpus)}: {reason}" for reason, gpus in by_reason.items()]


def claims_of(catalog: Catalog) -> list[Claim]:
    return read_rows(catalog, "reproductions.csv", ClaimSpec, _COLUMNS, functools.partial(Claim, catalog))


def _parse_published(spec: ClaimSpec, unit: str) -> tuple[str, tuple[float, float] | None, str]:
    """Return a claim's text, which ends in any converted value, its bounds (None for a choice), and its unit."""
    text = with_unit(spec.published, spec.unit or unit)
    if unit == "choice":
        return text, None, unit
    numbers = spec.published.removeprefix("over ").removeprefix("under ").split(" to ")
    given = [parse_number(number, "published") for number in numbers]
    low, _ = to_finding_unit(given[0], spec.unit, unit)
    high, unit = to_finding_unit(given[-1], spec.unit, unit)
    if spec.sms:
        low, high = low / spec.sms, high / spec.sms
        text += f" ({format_number(low)} {unit} per SM)"
    elif low != given[0] and unit != "bytes":
        text += f" ({with_unit(f'{low:.4g}', unit)})"
    low = -math.inf if spec.published.startswith("under ") else low
    high = math.inf if spec.published.startswith("over ") else high
    return text, (low, high), unit


def reproduce(claims: Iterable[Claim], measured: Mapping[str, Recording]) -> list[Reproduction]:
    """Return the outcomes of the claims that at least one recording has attempted."""
    results = [Reproduction(claim, measured) for claim in claims]
    return [result for result in results if any(outcome.text or outcome.reason for outcome in result.outcomes)]


def as_frame(reproductions: Iterable[Reproduction]) -> DataFrame:
    rows = []
    for reproduction in reproductions:
        spec = reproduction.claim.spec
        published = (spec.paper, spec.result, spec.finding, spec.card, reproduction.claim.text, spec.source)
        rows += [(*published, *outcome) for outcome in reproduction.outcomes]
    return DataFrame(rows, columns=[*_COLUMNS, "gpu", "verdict", "measured", "reason", "stale"])


def _outcome(claim: Claim, gpu: str, recording: Recording) -> Outcome:
    if claim.spec.row:
        interval = _table_cell(claim.spec, recording)
        if interval is None:
            return Outcome(gpu, "not measured")
        text = format_value(interval.value, claim.unit)
        stale = recording.analyzed[claim.spec.finding].stale
    else:
        findings = [finding for name in claim.operands if (finding := recording.finding(name))]
        if len(findings) < len(claim.operands):
            return Outcome(gpu, "not measured")
        evaluated = _evaluate(claim, findings)
        if isinstance(evaluated, str):
            return Outcome(gpu, "not measured", reason=evaluated)
        interval = evaluated
        text = findings[0].meaning or format_value(interval.value, claim.unit)
        stale = any(finding.stale for finding in findings)
    if claim.spec.sms:
        interval = interval.scaled(1 / recording.device.sm_count)
        text += f" ({format_number(interval.value)} per SM)"
    verdict = _verdict(claim, interval, text)
    return Outcome(gpu, verdict, text, _reason(claim, verdict, recording.device.arch), stale)


def _evaluate(claim: Claim, findings: Sequence[Finding]) -> Interval | str:
    """Return the measured value in the claim's unit, or the reason why there is none."""
    intervals = []
    for finding in findings:
        if (interval := interval_of(finding)) is None:
            return f"{finding.status.capitalize()}: {finding.reason}."
        intervals.append(interval)
    first, last = intervals[0], intervals[-1]
    if claim.operator == "/":
        return first.divided_by(last) if min(first.low, last.low) > 0 else "An interval reaches zero."
    if claim.operator == "-":
        return first.minus(last)
    if claim.unit == _OF_CEILING:
        return first.scaled(100 / ceiling) if (ceiling := findings[0].ceiling) else "The ceiling is not known."
    if claim.unit == BYTES_PER_CYCLE:
        return first.scaled(1e3 / clock) if (clock := findings[0].clock_mhz) else "The clock was not measured."
    return first


def _table_cell(spec: ClaimSpec, recording: Recording) -> Interval | None:
    table = recording.analyzed[spec.finding].table if spec.finding in recording.analyzed else None
    if table is None or spec.column not in table:
        return None
    cells = table.loc[table.iloc[:, 0] == spec.row, spec.column]
    return None if cells.empty or isna(cells.iloc[0]) else Interval(*[float(cells.iloc[0])] * 3)


def _verdict(claim: Claim, measured: Interval, measured_text: str) -> str:
    if claim.bounds is None:
        return "agrees" if measured_text == claim.text else "differs"
    low, high = claim.bounds
    if math.isinf(low) or math.isinf(high):  # the claim gives only a direction, so the whole interval must satisfy it
        agrees = low < measured.low and measured.high < high
        higher, lower = measured.low >= high, measured.high <= low
    else:
        low -= claim.spec.within / 100 * abs(low)
        high += claim.spec.within / 100 * abs(high)
        agrees = low <= measured.value <= high
        higher, lower = measured.low > high, measured.high < low
    if agrees:
        return "agrees"
    if higher:
        return "higher"
    return "lower" if lower else "inconclusive"


def _reason(claim: Claim, verdict: str, arch: int) -> str:
    if verdict in ("agrees", "inconclusive"):
        return "" if verdict == "agrees" else "The interval is too wide to tell."
    spec = claim.spec
    if spec.reason and spec.basis and spec.when in (None, verdict) and claim.arch in (None, arch):
        return _REASON_PREFIXES[spec.basis] + spec.reason
    return _NOT_KNOWN
