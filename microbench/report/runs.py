"""Tables about the runs themselves: how well they repeat, and where their time went."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from decimal import Decimal

from pandas import DataFrame

from microbench.catalog.recording import Recording
from microbench.catalog.spreads import COLUMNS, Spread
from microbench.core.finding import Finding
from microbench.core.result import Result
from microbench.core.units import format_value

_OVERHEADS = {
    "start": "Starting, and finding the card",
    "compile": "Waiting for the compiler",
    "open": "Opening the card in new processes",
    "save": "Checking and saving results",
}


def spread_records(spreads: Iterable[Spread]) -> DataFrame:
    """Return the rows of spreads.csv, with the values rounded to six significant digits."""
    frame = DataFrame(map(asdict, spreads), columns=list(COLUMNS))
    for column in COLUMNS[3:]:
        frame[column] = frame[column].map(lambda value: float(f"{value:.6g}"))
    return frame


def spread_table(findings: Iterable[Finding], spreads: Mapping[str, Spread]) -> DataFrame:
    """Return the run-to-run spread of each headline finding, as a table for readers."""
    rows = [
        {
            "Finding": finding.title or finding.name,
            "Runs": spread.runs,
            "Lowest": "the same" if finding.meaning and not spread.width else format_value(spread.lowest, finding.unit),
            "Highest": "the same" if not spread.width else format_value(spread.highest, finding.unit),
            "Spread, %": None if spread.percent is None else _rounded(spread.percent, 2),
        }
        for finding in findings
        if finding.headline and (spread := spreads.get(finding.name))
    ]
    return DataFrame(rows)


def time_table(recording: Recording) -> DataFrame:
    """Return the seconds spent in each family's probes, and in the runner's work between them."""
    families: dict[str, list[Result]] = {}
    overheads: Counter[str] = Counter()
    for analyzed in recording.analyzed.values():
        families.setdefault(analyzed.probe_file.family, []).append(analyzed.result)
        overheads.update(analyzed.result.overhead_s)
    rows = [
        (f"Measuring: {family}", sum(result.duration_s for result in results), _slowest_probes(results))
        for family, results in families.items()
    ]
    rows += [(title, overheads[step], "") for step, title in _OVERHEADS.items() if step in overheads]
    total_s = sum(seconds for _, seconds, _ in rows)
    runs = len({analyzed.result.run.id for analyzed in recording.analyzed.values()})
    rows.append(("Total", total_s, f"parts of {runs} runs" if runs > 1 else ""))
    cells = [(title, _rounded(spent, 1), round(100 * spent / (total_s or 1)), note) for title, spent, note in rows]
    return DataFrame(cells, columns=["Spent on", "Seconds", "Share, %", "Of which"])


def _rounded(value: float, places: int) -> Decimal:
    """Round to a Decimal, which a table shows as it is. It would pad a float to four digits."""
    return Decimal(f"{value:.{places}f}")


def _slowest_probes(results: list[Result]) -> str:
    slowest = sorted(results, key=lambda result: -result.duration_s)[:3]
    return ", ".join(f"{result.probe.partition('.')[2]} {result.duration_s:.1f} s" for result in slowest)
