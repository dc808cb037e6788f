"""How far a finding moves between separate runs on one card."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from microbench.catalog.data_files import Row, number, read_rows, whole
from microbench.catalog.discovery import Catalog
from microbench.catalog.finding_names import require_finding
from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError
from microbench.core.labels import parse_label
from microbench.store.folder import Store

FEWEST_RUNS = 3
COLUMNS = ("gpu", "finding", "runs", "lowest", "median", "highest")


@dataclass(frozen=True)
class Spread:
    gpu: str
    finding: str
    runs: int
    lowest: float
    median: float
    highest: float

    @property
    def width(self) -> float:
        return self.highest - self.lowest

    @property
    def percent(self) -> float | None:
        """The width as a share of the median, unless that is zero."""
        return 100 * self.width / abs(self.median) if self.median else None if self.width else 0.0


def comparable_runs(store: Store, gpu: str, catalog: Catalog) -> list[Recording]:
    """Each run over the standard axes with the card, profile and seed of the newest, or of the one that is named."""
    selection = store.select(gpu)
    label = selection.gpu
    runs = [*{stored.run.id: stored.run for stored in store.results(label)}.values()]
    kinds = {run.id: (run.device.card_id, run.profile, run.seed) for run in runs if not run.overrides}
    named = [stored.run.id for stored in selection.results if stored.run.id in kinds]
    like = [run for run, kind in kinds.items() if named and kind == kinds[named[-1]]]
    if len(like) < FEWEST_RUNS:
        raise MicrobenchError(
            f"A spread needs {FEWEST_RUNS} runs of one card, profile and seed, and {store.root} has {len(like)} like "
            "its newest. Repeat `microbench run --profile quick --fresh` on that card."
        )
    return [Recording.stored(store, label, catalog, run) for run in like]


def spreads_over(runs: Sequence[Recording]) -> list[Spread]:
    """Of each finding that has a figure, on a card with no other load, in enough of the runs."""
    values: dict[str, list[float]] = {}
    for finding in (finding for run in runs for finding in run.findings):
        if finding.value is not None and not finding.contended:
            values.setdefault(finding.name, []).append(finding.value)
    return [
        Spread(runs[0].gpu, name, len(seen), min(seen), statistics.median(seen), max(seen))
        for name, seen in values.items()
        if len(seen) >= FEWEST_RUNS
    ]


def known_spreads(catalog: Catalog, gpu: str) -> dict[str, Spread]:
    """Those of spreads.csv for this model, by finding. A user's own folder overrides the built-in one."""

    def parse(row: Row) -> Spread:
        figures = [number(row[column]) for column in COLUMNS[3:]]
        if figures != sorted(figures):
            raise ValueError("lowest, median and highest are out of order")
        spread = Spread(parse_label(row["gpu"], [gpu]), row["finding"], whole(row, "runs") or FEWEST_RUNS, *figures)
        if row.from_user:
            require_finding(spread.finding, catalog.select())
        return spread

    return {each.finding: each for each in read_rows(catalog, "spreads.csv", COLUMNS, parse) if each.gpu == gpu}
