"""A check as files: one page with the table and the spread, a CSV of every verdict, and a page for each outlier."""

import functools
import math
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np
from pandas import DataFrame

from microbench.core.units import format_value
from microbench.display import markup, tables
from microbench.fleet.folder import FleetFolder
from microbench.fleet.outcome import Outcome, Subject
from microbench.fleet.output import replace_files
from microbench.fleet.peers import Spread
from microbench.fleet.privacy import last_name
from microbench.fleet.rows import VERDICTS, Row
from microbench.fleet.spread_chart import spread_chart
from microbench.fleet.survey import SurveyedCard, Verdict
from microbench.plots.theme import Chart

INDEX, CSV = "index.html", "verdicts.csv"
_OUTLIERS = "outliers"
_BINS, _STRIP_HEIGHT = 60, 14


def write(outcome: Outcome, fleet: FleetFolder, output: Path, against: Sequence[str]) -> list[str]:
    """Replaces the last check's files. Returns a note on each file of the user's that was in the way."""
    cards = {(card.node, card.card.uuid): card for node in outcome.nodes for card in node.cards}
    links = {
        (subject.node, subject.card): f"{_OUTLIERS}/{subject.node}-{subject.card}.html"
        for subject in outcome.subjects
        if subject.card and any(row.unusual or row.verdict != "no reference" for row in subject.notable)
    }
    charts, strips = _charts(outcome, cards), _Strips(outcome)
    contents = {CSV: tables.frame_csv(as_frame(outcome.rows)), **{name: chart.svg() for name, chart in charts.items()}}
    for subject in outcome.subjects:
        if link := links.get(key := (subject.node, subject.card)):
            contents[link] = _outlier_page(subject, cards[key], fleet, outcome, strips)
    contents[INDEX] = markup.render(
        "fleet.html",
        outcome=outcome,
        conclusion=conclusion(outcome),
        against=against,
        checked=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        measured=sorted({card.summary.started[:10] for card in cards.values() if card.summary}),
        subjects=gravest_first(outcome.subjects),
        absent=[node for node in outcome.nodes if node.trouble],
        links=links,
        charts={name: chart.description for name, chart in charts.items()},
        csv=CSV,
        remarks=remarks,
    )
    return replace_files(output, contents)


def as_frame(rows: Iterable[Row]) -> DataFrame:
    return DataFrame(list(map(msgspec.structs.astuple, rows)), columns=Row.__struct_fields__)


def gravest_first(subjects: Iterable[Subject]) -> list[Subject]:
    return sorted(
        subjects, key=lambda subject: (bool(subject.node), VERDICTS.index(subject.verdict), not subject.notable)
    )


def remarks(subject: Subject, most: int = 2) -> list[str]:
    """Why it does not pass, or what stands out."""
    rows = subject.notable
    most = most if subject.node else len(rows)  # the fleet has no page of its own
    lines = [_remark(row) for row in rows[:most]]
    return lines + [f"and {len(rows) - most} more"] * (len(rows) > most)


def conclusion(outcome: Outcome) -> str:
    cards = Counter(subject.verdict for subject in outcome.subjects if subject.card)
    rejected = {row.node for row in outcome.rows if row.rejects}
    lacking = Counter(subject.verdict for subject in outcome.subjects if subject.node and not subject.card)
    passed = sum(node.name not in rejected for node in outcome.nodes)
    nodes = f"Nodes: {passed} of {len(outcome.nodes)} pass{f' ({_counts(lacking)})' if lacking else ''}."
    whole = " The fleet as a whole does not pass." * ("" in rejected)
    return f"{'Accepted' if outcome.passed else 'Not accepted'}. {nodes} Cards: {_counts(cards) or 'none'}.{whole}"


def _counts(counts: Counter[Verdict]) -> str:
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in reversed(VERDICTS) if counts[verdict])


def _remark(row: Row) -> str:
    what = row.check if row.value is None else f"{row.check} is {format_value(row.value, row.unit)}"
    aside = "" if row.rejects else " (unusual)" if row.unusual else " (not required)"
    return f"{what}{aside}: {row.reason}" if what else row.reason


def _charts(outcome: Outcome, cards: dict[tuple[str, str], SurveyedCard]) -> dict[str, Chart]:
    """By the name of its file."""
    kinds: dict[tuple[str, int], list[Row]] = {}
    for row in outcome.rows:
        if row.from_median_percent is not None:
            kinds.setdefault(cards[row.node, row.card].kind, []).append(row)
    charts = {}
    for (model, sm_count), rows in kinds.items():
        if (count := len({row.card for row in rows})) > 1:
            charts[f"spread-{model}-{sm_count}sm.svg"] = spread_chart(
                f"{model} with {sm_count} SMs, {count} cards", rows
            )
    return charts


class _Strips:
    """Small histograms of a figure, each worked out once for all the pages that show it."""

    def __init__(self, outcome: Outcome) -> None:
        self._spreads = outcome.spreads
        self._bars = functools.cache(lambda kind, name: _bars(self._spreads[kind][name]))

    def of(self, kind: tuple[str, int], row: Row) -> tuple[str, float] | None:
        """The bars as an SVG path, and the card's place among them."""
        if row.value is None or row.from_median_percent is None:
            return None
        path, low, high = self._bars(kind, row.check)
        return (path, _BINS * (row.value - low) / (high - low)) if high > low else None


def _bars(spread: Spread) -> tuple[str, float, float]:
    low, high = min(spread.values), max(spread.values)
    if math.isclose(low, high):
        return "", 0, 0
    counts, _ = np.histogram(spread.values, _BINS)
    heights = np.ceil(_STRIP_HEIGHT * np.sqrt(counts / counts.max()))  # a lone card stays visible
    bars = (f"M{place} {_STRIP_HEIGHT}h1v-{height:g}h-1z" for place, height in enumerate(heights) if height)
    return "".join(bars), low, high


def _outlier_page(subject: Subject, card: SurveyedCard, fleet: FleetFolder, outcome: Outcome, strips: _Strips) -> str:
    planned = outcome.plan.nodes.get(card.node)
    nodes = ["--nodes", card.node] if planned and planned.partition else []
    probes = [word for folder in outcome.plan.probe_folders for word in ("--probe-folder", f"PATH/{last_name(folder)}")]
    store = str(fleet.card(card.node, card.card).relative_to(fleet.root))
    return markup.render(
        "fleet_card.html",
        subject=subject,
        card=card,
        rest=[row for row in subject.rows if not row.notable],
        strip=functools.partial(strips.of, card.kind),
        amount=lambda value, unit: "" if value is None else format_value(value, unit),
        report=shlex.join(
            ["microbench", "report", card.card.device.label, "--measure", "no", "--store", store, *probes]
        ),
        again=shlex.join(["microbench", "fleet", "run", "--folder", ".", *nodes, "--again"]),
        on_slurm=bool(nodes),
        index=f"../{INDEX}",
    )
