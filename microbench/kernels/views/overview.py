"""Sums up a call of several launches: a row for each, and then their reasons, problems, advice and notes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from microbench.core.text import short_list
from microbench.core.units import format_bytes, format_number
from microbench.display.names import printable
from microbench.kernels.advice import Advice
from microbench.kernels.views import words
from microbench.kernels.views.facts import TextTable
from microbench.kernels.views.reported import Reported
from microbench.kernels.views.words import Row

_MAX_ROWS, _MAX_ADVICE, _MAX_MESSAGES = 300, 5, 10
_UNKNOWN = "-"
# Each column's heading, its key in a summary, and its format.
_COLUMNS: list[tuple[str, str, Callable[[float], str]]] = [
    ("Measured, µs", "measured_us", format_number),
    ("Predicted cold, µs", "predicted_cold_us", format_number),
    ("Predicted, µs", "time_us", format_number),
    ("Of roof", "roofline_percent", words.percent_text),
    ("Instructions", "instructions", words.count_text),
    ("Est. DRAM", "dram_bytes", format_bytes),
    ("Occupancy", "occupancy_percent", words.percent_text),
]


@dataclass(frozen=True)
class Overview:
    title: str
    table: TextTable
    remark: str
    reasons: list[str]
    problems: list[str]
    advice: list[str]
    all_clear: str  # what to say if there is no advice
    notes: list[str]


def overview(reports: Sequence[Reported]) -> Overview:
    summaries: list[Row] = [report.summary for report in reports]
    explained = sum(summary["status"] == "explained" for summary in summaries)
    title = f"{len(reports):,} kernels on {printable(summaries[0]['gpu'])}, {explained:,} explained"
    if all("measured_us" in summary for summary in summaries):
        total_us = sum(summary["measured_us"] for summary in summaries)
        title += f", {format_number(total_us)} µs measured on {printable(summaries[0]['measured_on'])}"
    remark = "Measured times and DRAM bytes are from a cold L2. report.kernels[#] explains one kernel in full."
    if len(reports) > _MAX_ROWS:
        remark = f"These are the first {_MAX_ROWS}. {remark}"
    launches = list(enumerate(reports))
    reasons = [(index, report.emulation.reason) for index, report in launches if report.emulation.reason]
    problems = [(index, str(problem)) for index, report in launches for problem in report.emulation.problems]
    advice = [(index, str(advice)) for index, advice in ranked_advice(reports)]
    notes = [(index, note) for index, report in launches for note in report.notes]
    return Overview(
        title,
        _table(reports[:_MAX_ROWS], summaries[:_MAX_ROWS]),
        remark,
        _grouped(reports, reasons, _MAX_MESSAGES),
        _grouped(reports, problems, _MAX_MESSAGES),
        _grouped(reports, advice, _MAX_ADVICE),
        "Nothing is worth changing in the explained kernels." if explained and not advice and not problems else "",
        _grouped(reports, notes, _MAX_MESSAGES),
    )


def weight_us(report: Reported) -> float:
    """Return a time that ranks launches: the measured one, the predicted one, or that of the busiest unit."""
    predicted_us = report.prediction.time_us if report.prediction else 0
    return report.record.measured_us or predicted_us or (report.costs.bound_us if report.costs else 0)


def ranked_advice(reports: Sequence[Reported]) -> list[tuple[int, Advice]]:
    """Return all advice with its launch's index. A small share of a long kernel can outrank most of a short one."""
    weights = [weight_us(report) for report in reports]
    found = [(index, advice) for index, report in enumerate(reports) for advice in report.advice]
    return sorted(found, key=lambda entry: -weights[entry[0]] * _saved_share(entry[1]))


def _saved_share(advice: Advice) -> float:
    return 1 - 1 / advice.predicted_speedup if advice.predicted_speedup else advice.share


def _table(reports: Sequence[Reported], summaries: Sequence[Row]) -> TextTable:
    columns = [column for column in _COLUMNS if any(column[1] in summary for summary in summaries)]
    if any("predicted_cold_us" in summary for summary in summaries):  # only that compares with the measured time
        columns = [column for column in columns if column[1] != "time_us"]
    rows = []
    for index, (report, summary) in enumerate(zip(reports, summaries, strict=True)):
        numbers = [write(summary[key]) if key in summary else _UNKNOWN for _, key, write in columns]
        rows.append([str(index), words.kernel_name(report.record.name), *numbers, _finding(report)])
    headings = ["#", "Kernel", *(heading for heading, _, _ in columns), "Found"]
    return TextTable(headings, rows, [True, False, *[True] * len(columns), False])


def _finding(report: Reported) -> str:
    if report.emulation.problems:
        return f"problem: {report.emulation.problems[0].kind}"
    if report.emulation.reason:
        return "not explained"
    return report.advice[0].kind if report.advice else ""


def _grouped(reports: Sequence[Reported], messages: Iterable[tuple[int, str]], most: int) -> list[str]:
    """Write each distinct message once, after the launches that it is about."""
    launches: dict[str, list[int]] = {}
    for index, message in messages:
        launches.setdefault(words.sentence(message), []).append(index)
    lines = []
    for message, indices in list(launches.items())[:most]:
        names = {words.kernel_name(reports[index].record.name) for index in indices}
        name = f" ({names.pop()})" if len(names) == 1 else ""
        lines.append(f"{short_list([f'#{index}' for index in sorted(indices)])}{name}: {message}")
    hidden = len(launches) - most
    return [*lines, f"report.kernels has {hidden:,} more."] if hidden > 0 else lines
