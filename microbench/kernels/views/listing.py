"""Sets each source line beside its SASS. A long kernel keeps its costliest instructions, to keep its page light."""

from collections import Counter
from dataclasses import dataclass

from microbench.display.names import printable
from microbench.display.tables import frame_records
from microbench.kernels.emulator.state import LANES
from microbench.kernels.views import words
from microbench.kernels.views.reported import Reported
from microbench.kernels.views.words import Row

_MAX_PER_LINE = 12
_WHOLE_UP_TO = 120  # instructions, below which no line's are cut short
_MAX_CODE_LENGTH = 200
_DIVERGENT_BELOW = LANES - 0.5

_Line = tuple[str, int | None]  # a file and a line in it


@dataclass(frozen=True)
class Entry:
    """A source line or an instruction. Its counts are empty if the kernel is not explained."""

    place: str
    code: str
    cost: str
    shade: float  # from 0 to 1, for the costliest of its kind
    executed: str
    remark: str


@dataclass(frozen=True)
class Passage:
    source: Entry
    sass: list[Entry]
    hidden: str  # a remark on the line's instructions that are left out


@dataclass(frozen=True)
class Listing:
    passages: list[Passage]
    has_source: bool
    has_counts: bool
    shown: int
    total: int


def listing(report: Reported, most: int) -> Listing | None:
    """Return at most `most` instructions by source line, or None if the kernel's code was not captured."""
    table = report.instructions
    if table.empty:
        return None
    has_counts, has_source = "cost_percent" in table, bool(table["line"].notna().any())
    ranked = table.loc[(-table.filter(["cost_percent", "stall_percent"]).sum(axis=1)).sort_values(kind="stable").index]
    if has_source and len(table) > _WHOLE_UP_TO:
        ranked = ranked.groupby(["file", "line"], dropna=False).head(_MAX_PER_LINE)
    shown = frame_records(ranked.head(most).sort_values("address"))
    hidden: dict[_Line, Counter[str]] = {}
    for row in frame_records(table.drop(ranked.index[:most])[["file", "line", "sass"]]):
        hidden.setdefault((row["file"], row["line"]), Counter())[words.opcode(row["sass"])] += 1
    highest = table["cost_percent"].max() if has_counts else 0
    by_line: dict[_Line, list[Entry]] = {}
    for row in shown:
        entry = _entry(row, f"{row['address']:04x}", row["sass"], highest)
        by_line.setdefault((row["file"], row["line"]), []).append(entry)
    highest = report.lines["cost_percent"].max() if has_counts else 0
    passages = []
    for row in frame_records(report.lines):
        if (line := (row["file"], row["line"])) in by_line:
            source = _entry(row, words.line_label(row), row["source"], highest)
            passages.append(Passage(source, by_line[line], _hidden_text(hidden[line]) if line in hidden else ""))
    return Listing(passages, has_source, has_counts, len(shown), len(table))


def _hidden_text(opcodes: Counter[str]) -> str:
    ((commonest, count),) = opcodes.most_common(1)
    return f"and {opcodes.total():,} more, with {count:,} {commonest}"


def _entry(row: Row, place: str, code: str, highest_percent: float) -> Entry:
    code = printable(" ".join(code.split()), _MAX_CODE_LENGTH)
    if not highest_percent:
        return Entry(place, code, "", 0, "", "")
    remarks = [words.access_text(row)]
    if row["active_threads"] is not None and row["active_threads"] < _DIVERGENT_BELOW:
        remarks.append(f"{words.ratio_text(row['active_threads'])} of {LANES} threads")
    if row["local_bytes"]:
        remarks.append("spill" if row["spill_bytes"] else "local memory")
    if stalls := words.stall_text(row):
        remarks.append(f"stalls: {stalls}")
    cost, executed = words.percent_text(row["cost_percent"]), words.count_text(row["instructions"])
    return Entry(place, code, cost, row["cost_percent"] / highest_percent, executed, ", ".join(filter(None, remarks)))
