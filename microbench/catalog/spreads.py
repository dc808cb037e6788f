"""Measures how much a finding varies between separate runs on one card, and reads known spreads from spreads.csv."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from microbench.catalog.data_files import Count, read_rows
from microbench.catalog.discovery import Catalog
from microbench.catalog.finding_names import require_finding
from microbench.catalog.recording import Recording
from microbench.core.errors import MicrobenchError
from microbench.core.labels import parse_label
from microbench.store.folder import Store

COLUMNS = ("gpu", "finding", "runs", "lowest", "median", "highest")
_MIN_RUNS = 3


@dataclass(frozen=True)
class Spread:
    """The range of one finding over several runs. It is a row of spreads.csv."""

    gpu: str
    finding: str
    lowest: float
    median: float
    highest: float
    runs: Count = _MIN_RUNS

    @property
    def width(self) -> float:
        return self.highest - self.lowest

    @property
    def percent(self) -> float | None:
        """The width as a percentage of the median, or None if the values vary around a median of zero."""
        if not self.width:
            return 0.0
        return 100 * self.width / abs(self.median) if self.median else None


def comparable_runs(store: Store, gpu: str, catalog: Catalog) -> list[Recording]:
    """Return the runs over the standard axes that have the card, profile and seed of the named or newest run."""
    selection = store.select(gpu)
    runs = [stored.run for stored in store.results(selection.gpu)]
    setups = {run.id: (run.device.card_id, run.profile, run.seed) for run in runs if not run.overrides}
    selected = [stored.run.id for stored in selection.results if stored.run.id in setups]
    comparable = [run_id for run_id, setup in setups.items() if selected and setup == setups[selected[-1]]]
    if len(comparable) < _MIN_RUNS:
        raise MicrobenchError(
            f"A spread needs {_MIN_RUNS} runs with the same card, profile and seed, and {store.root} has "
            f"{len(comparable)} like its newest. Repeat `microbench run --profile quick --fresh` on that card."
        )
    return [Recording.stored(store, selection.gpu, catalog, run_id) for run_id in comparable]


def spreads_over(runs: Sequence[Recording]) -> list[Spread]:
    """Return the spread of each finding that enough of the runs measured without contention."""
    by_finding: dict[str, list[float]] = {}
    for finding in (finding for run in runs for finding in run.findings):
        if finding.value is not None and not finding.contended:
            by_finding.setdefault(finding.name, []).append(finding.value)
    return [
        Spread(runs[0].gpu, name, min(values), statistics.median(values), max(values), runs=len(values))
        for name, values in by_finding.items()
        if len(values) >= _MIN_RUNS
    ]


def known_spreads(catalog: Catalog, gpu: str) -> dict[str, Spread]:
    """Return a GPU model's rows of spreads.csv, by finding. A user's folder overrides the built-in one."""

    def parse(spread: Spread, from_user: bool) -> Spread:
        if not spread.lowest <= spread.median <= spread.highest:
            raise ValueError("lowest, median and highest are out of order")
        if from_user:
            require_finding(spread.finding, catalog.select())
        return replace(spread, gpu=parse_label(spread.gpu, [gpu]))

    spreads = read_rows(catalog, "spreads.csv", Spread, COLUMNS, parse)
    return {spread.finding: spread for spread in spreads if spread.gpu == gpu}
