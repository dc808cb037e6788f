"""Tables about runs themselves: how well they repeat, and where their time went."""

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
_DIGITS = 6


def spread_records(spreads: Iterable[Spread]) -> DataFrame:
    """The columns of spreads.csv."""
    frame = DataFrame(map(asdict, spreads), columns=list(COLUMNS))
    return frame.assign(**{end: frame[end].map(lambda value: float(f"{value:.{_DIGITS}g}")) for end in COLUMNS[3:]})


def spread_table(findings: Iterable[Finding], spreads: Mapping[str, Spread]) -> DataFrame:
    """The headline findings' alone."""
    rows = [
        {
            "Figure": about.title or about.name,
            "Runs": spread.runs,
            "Lowest": "the same" if about.meaning and not spread.width else format_value(spread.lowest, about.unit),
            "Highest": "the same" if not spread.width else format_value(spread.highest, about.unit),
            "Spread, %": None if spread.percent is None else _rounded(spread.percent, 2),
        }
        for about in findings
        if about.headline and (spread := spreads.get(about.name))
    ]
    return DataFrame(rows)


def time_table(recording: Recording) -> DataFrame:
    """Seconds of each family's probes, and of what the runner did between them."""
    results = [reading.result for reading in recording.analyzed.values()]
    families: dict[str, list[Result]] = {}
    overheads: Counter[str] = Counter()
    for result in results:
        families.setdefault(result.probe.partition(".")[0], []).append(result)
        overheads.update(result.overhead_s)
    rows = [
        *(
            (f"Measuring: {name}", sum(each.duration_s for each in own), _longest(own))
            for name, own in families.items()
        ),
        *((title, overheads[what], "") for what, title in _OVERHEADS.items() if what in overheads),
    ]
    total_s = sum(seconds for _, seconds, _ in rows)
    runs = len({result.run.id for result in results})
    rows.append(("In all", total_s, f"parts of {runs} runs" if runs > 1 else ""))
    shown = [(what, _rounded(spent, 1), round(100 * spent / (total_s or 1)), note) for what, spent, note in rows]
    return DataFrame(shown, columns=["Spent on", "Seconds", "Share, %", "Of which"])


def _rounded(value: float, places: int) -> Decimal:
    """A table would pad a float to four digits."""
    return Decimal(f"{value:.{places}f}")


def _longest(results: list[Result]) -> str:
    longest = sorted(results, key=lambda result: -result.duration_s)[:3]
    return ", ".join(f"{result.probe.partition('.')[2]} {result.duration_s:.1f} s" for result in longest)
