"""Results of papers that the lab repeats, from reproductions.csv, each held against what was measured."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pandas import DataFrame, isna

from microbench.catalog.data_files import Row, architecture, number, one_of, read_rows, whole
from microbench.catalog.discovery import Catalog
from microbench.catalog.finding_names import require_finding
from microbench.catalog.published_units import WHOLE_CARD_CYCLE, as_printed, to_finding_unit
from microbench.catalog.recording import Recording
from microbench.core.errors import unknown
from microbench.core.finding import Finding
from microbench.core.units import format_number, format_value, unit_of
from microbench.stats.estimates import interval_of
from microbench.stats.intervals import Interval

_COLUMNS = ("paper", "result", "finding", "card", "published", "source")
_WITHIN_PERCENT = 5.0
_OPERATOR = re.compile(" [/-] ")
_OF_CEILING = "% of ceiling"
_NOT_KNOWN = "The cause is not known."
_BASES = {"known": "", "guess": f"{_NOT_KNOWN} A guess, not tested: ", "unknown": f"{_NOT_KNOWN} "}


@dataclass(frozen=True)
class Claim:
    paper: str
    result: str
    finding: str  # or "a / b" or "a - b" of two; or, with `cell`, a probe that has a table
    cell: tuple[str, str] | None  # the text in its row's first column, and its column
    card: str
    text: str  # the published figure, and beside it any form that it is compared in
    bounds: tuple[float, float] | None  # None for a choice, which `text` names
    unit: str
    sms: int | None  # if given, rates are compared an SM
    within_percent: float
    source: str
    reason: str  # which says so itself if it is not established
    explains: tuple[str, int | None]  # the direction and the architecture that the reason was written for


@dataclass(frozen=True)
class Outcome:
    gpu: str
    verdict: str  # "agrees", "higher", "lower", "differs", "inconclusive" or "not measured"
    text: str = ""
    reason: str = ""
    stale: bool = False


@dataclass(frozen=True)
class Repeat:
    claim: Claim
    outcomes: Sequence[Outcome]

    @property
    def reasons(self) -> list[str]:
        """Each once, and with its GPUs unless it holds for all."""
        gpus: dict[str, list[str]] = {}
        for outcome in (outcome for outcome in self.outcomes if outcome.reason):
            gpus.setdefault(outcome.reason, []).append(outcome.gpu.upper())
        return [
            text if len(some) == len(self.outcomes) else f"{', '.join(some)}: {text}" for text, some in gpus.items()
        ]


def claims_of(catalog: Catalog) -> list[Claim]:
    return read_rows(catalog, "reproductions.csv", _COLUMNS, lambda row: _parse(row, catalog))


def repeats(claims: Iterable[Claim], measured: Mapping[str, Recording]) -> list[Repeat]:
    """Those that at least one recording has tried."""
    judged = (Repeat(claim, [_outcome(claim, *side) for side in measured.items()]) for claim in claims)
    return [repeat for repeat in judged if any(outcome.text or outcome.reason for outcome in repeat.outcomes)]


def as_frame(repeated: Iterable[Repeat]) -> DataFrame:
    rows = [
        (claim.paper, claim.result, claim.finding, claim.card, claim.text, claim.source, *vars(outcome).values())
        for claim, outcome in ((repeat.claim, outcome) for repeat in repeated for outcome in repeat.outcomes)
    ]
    return DataFrame(rows, columns=[*_COLUMNS, "gpu", "verdict", "measured", "reason", "stale"])


def _parse(row: Row, catalog: Catalog) -> Claim:
    if bool(row["row"]) != bool(row["column"]):
        raise ValueError("a cell of a probe's table needs both its row and its column")
    cell = (row["row"], row["column"]) if row["row"] else None
    if row.from_user and cell:
        with_tables = [entry.id for entry in catalog.probe_files.values() if entry.probe.tabulate]
        if row["finding"] not in with_tables:
            raise unknown("probe with a table", row["finding"], with_tables)
    elif row.from_user:
        for name in _OPERATOR.split(row["finding"], maxsplit=1):
            require_finding(name, catalog.select())
    unit = "" if cell else _unit_of(row["finding"], row["unit"])
    given, sms, bounds = row["published"], whole(row, "sms"), None
    text = as_printed(given, row["unit"] or unit)
    if unit != "choice":
        ends = [number(end) for end in given.removeprefix("over ").removeprefix("under ").split(" to ")]
        (first, _), (last, unit) = (to_finding_unit(end, row["unit"], unit) for end in (ends[0], ends[-1]))
        if sms:
            first, last = first / sms, last / sms
            text += f" ({format_number(first)} {unit} an SM)"
        elif first != ends[0] and unit != "bytes":
            text += f" ({as_printed(f'{first:.4g}', unit)})"
        bounds = -math.inf if given.startswith("under ") else first, math.inf if given.startswith("over ") else last
    if not (basis := one_of(row, "basis", _BASES)) and row["reason"]:
        raise ValueError("a reason needs its basis: known, guess or unknown")
    return Claim(
        row["paper"],
        row["result"],
        row["finding"],
        cell,
        row["card"],
        text,
        bounds,
        unit,
        sms,
        number(row["within"]) if row["within"] else _WITHIN_PERCENT,
        row["source"],
        row["reason"] and _BASES[basis] + row["reason"],
        (one_of(row, "when", ("higher", "lower", "differs")), architecture(row)),
    )


def _unit_of(finding: str, theirs: str) -> str:
    units = {unit_of(name).symbol for name in _OPERATOR.split(finding, maxsplit=1)}
    if len(units) > 1:
        raise ValueError(f"the two findings of {finding} have different units")
    return "ratio" if " / " in finding else _OF_CEILING if theirs == _OF_CEILING else units.pop()


def _outcome(claim: Claim, gpu: str, recording: Recording) -> Outcome:
    if claim.cell:
        interval = _in_table(claim, recording)
        if interval is None:
            return Outcome(gpu, "not measured")
        text, stale = format_value(interval.value, claim.unit), recording.analyzed[claim.finding].stale
    else:
        names = _OPERATOR.split(claim.finding, maxsplit=1)
        findings = [found for name in names if (found := recording.finding(name))]
        if len(findings) < len(names):
            return Outcome(gpu, "not measured")
        if isinstance(figure := _from_findings(claim, findings), str):
            return Outcome(gpu, "not measured", reason=figure)
        interval, stale = figure, any(finding.stale for finding in findings)
        text = findings[0].meaning or format_value(interval.value, claim.unit)
    if claim.sms:
        interval = interval.scaled(1 / recording.device.sm_count)
        text += f" ({format_number(interval.value)} an SM)"
    verdict = _verdict(claim, interval) if claim.bounds else "agrees" if text == claim.text else "differs"
    return Outcome(gpu, verdict, text, _reason(claim, verdict, recording.device.arch), stale)


def _from_findings(claim: Claim, findings: Sequence[Finding]) -> Interval | str:
    """The figure in the claim's unit, or why there is none."""
    intervals = []
    for finding in findings:
        if (interval := interval_of(finding)) is None:
            return f"{finding.status.capitalize()}: {finding.reason}."
        intervals.append(interval)
    first, last = intervals[0], intervals[-1]
    if " / " in claim.finding:
        return first.divided_by(last) if min(first.low, last.low) > 0 else "An interval reaches zero."
    if " - " in claim.finding:
        return first.minus(last)
    if claim.unit == _OF_CEILING:
        return first.scaled(100 / ceiling) if (ceiling := findings[0].ceiling) else "The ceiling is not known."
    if claim.unit == WHOLE_CARD_CYCLE:
        return first.scaled(1e3 / clock) if (clock := findings[0].clock_mhz) else "The clock was not measured."
    return first


def _in_table(claim: Claim, recording: Recording) -> Interval | None:
    reading = recording.analyzed.get(claim.finding)
    if reading is None or reading.table is None or claim.cell is None or claim.cell[1] not in reading.table:
        return None
    cells = reading.table.loc[reading.table.iloc[:, 0] == claim.cell[0], claim.cell[1]]
    return None if cells.empty or isna(cells.iloc[0]) else Interval(*[float(cells.iloc[0])] * 3)


def _verdict(claim: Claim, measured: Interval) -> str:
    first, last = claim.bounds or (0, 0)
    if math.isinf(first) or math.isinf(last):  # only a direction, so all of the interval must lie beyond the bound
        if first < measured.low and measured.high < last:
            return "agrees"
        return "higher" if measured.low >= last else "lower" if measured.high <= first else "inconclusive"
    share = claim.within_percent / 100
    low, high = first - share * abs(first), last + share * abs(last)
    if low <= measured.value <= high:
        return "agrees"
    return "higher" if measured.low > high else "lower" if measured.high < low else "inconclusive"


def _reason(claim: Claim, verdict: str, arch: int) -> str:
    if verdict in ("agrees", "inconclusive"):
        return "" if verdict == "agrees" else "The interval is too wide to tell."
    direction, written_for = claim.explains
    if not claim.reason or direction not in ("", verdict) or written_for not in (None, arch):
        return _NOT_KNOWN
    return claim.reason
