"""Writes a check's files: an index page, a CSV of every verdict, charts of the spread, and a page per outlier."""

import functools
import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from pandas import DataFrame

from microbench.core.units import format_value
from microbench.display import markup, tables
from microbench.fleet.folder import FleetFolder, Plan
from microbench.fleet.outcome import Outcome, Subject
from microbench.fleet.peers import Spread
from microbench.fleet.privacy import last_name
from microbench.fleet.spread_chart import spread_chart
from microbench.fleet.survey import PeerGroup, SurveyedCard
from microbench.fleet.verdicts import Row
from microbench.plots.theme import Chart
from microbench.store.output_folder import update_folder

INDEX, CSV = "index.html", "verdicts.csv"
_BINS, _HISTOGRAM_HEIGHT = 60, 14  # the size of the SVG's view box in fleet_card.html


class _Histogram(NamedTuple):
    """A small histogram of one finding over a peer group."""

    svg_path: str
    low: float
    high: float

    def position(self, value: float) -> float:
        return _BINS * (value - self.low) / (self.high - self.low)


def write(outcome: Outcome, fleet: FleetFolder, output: Path, standards: Sequence[str]) -> list[str]:
    """Replace the last check's files, and return a note on each file of the user's that was in the way."""
    cards = {(card.node, card.card.uuid): card for card in outcome.cards}
    charts = _charts_by_file_name(outcome, cards)
    frame = DataFrame(list(map(msgspec.structs.astuple, outcome.rows)), columns=Row.__struct_fields__)
    contents = {CSV: tables.frame_csv(frame), **{name: chart.svg() for name, chart in charts.items()}}
    histogram = functools.cache(lambda group, name: _histogram(outcome.spreads[group][name]))
    links = {}
    for subject in outcome.subjects:
        if subject.card and any(row.unusual or row.verdict != "no reference" for row in subject.notable):
            key = subject.node, subject.card
            links[key] = f"outliers/{subject.node}-{subject.card}.html"
            contents[links[key]] = _outlier_page(subject, cards[key], fleet, outcome.plan, histogram)
    contents[INDEX] = markup.render(
        "fleet.html",
        outcome=outcome,
        standards=standards,
        checked=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        measured=sorted({card.summary.started[:10] for card in cards.values() if card.summary}),
        absent=[node.name for node in outcome.nodes if node.problem],
        links=links,
        charts={name: chart.description for name, chart in charts.items()},
        csv=CSV,
    )
    files = {name: text.encode() for name, text in contents.items()}
    return update_folder(output, files, ledger_name=".fleet-check.json", option="--output").notes


def _charts_by_file_name(outcome: Outcome, cards: Mapping[tuple[str, str], SurveyedCard]) -> dict[str, Chart]:
    rows_by_group: dict[PeerGroup, list[Row]] = {}
    for row in outcome.rows:
        if row.from_median_percent is not None:
            rows_by_group.setdefault(cards[row.node, row.card].group, []).append(row)
    charts = {}
    for group, rows in rows_by_group.items():
        if (count := len({row.card for row in rows})) > 1:
            charts[f"spread-{group.model}-{group.sm_count}sm.svg"] = spread_chart(f"{group}, {count} cards", rows)
    return charts


def _histogram(spread: Spread) -> _Histogram | None:
    low, high = min(spread.values), max(spread.values)
    if math.isclose(low, high):
        return None
    counts, _ = np.histogram(spread.values, _BINS)
    heights = np.ceil(_HISTOGRAM_HEIGHT * np.sqrt(counts / counts.max()))  # so that a single card stays visible
    bars = (f"M{x} {_HISTOGRAM_HEIGHT}h1v-{height:g}h-1z" for x, height in enumerate(heights) if height)
    return _Histogram("".join(bars), low, high)


def _outlier_page(
    subject: Subject, card: SurveyedCard, fleet: FleetFolder, plan: Plan, histogram: Callable[..., _Histogram | None]
) -> str:
    on_slurm = card.node in plan.nodes and bool(plan.nodes[card.node].partition)
    nodes = ["--nodes", card.node] if on_slurm else []
    store = str(fleet.card(card.node, card.card).relative_to(fleet.root))
    report = ["microbench", "report", card.card.device.label, "--measure", "no", "--store", store]
    for folder in plan.probe_folders:
        report += ["--probe-folder", f"PATH/{last_name(folder)}"]
    return markup.render(
        "fleet_card.html",
        subject=subject,
        card=card,
        other_rows=[row for row in subject.rows if not row.notable],
        histogram_of=functools.partial(histogram, card.group),
        amount=lambda value, unit: "" if value is None else format_value(value, unit),
        report_command=shlex.join(report),
        rerun_command=shlex.join(["microbench", "fleet", "run", "--folder", ".", *nodes, "--again"]),
        on_slurm=on_slurm,
        index=f"../{INDEX}",
    )
