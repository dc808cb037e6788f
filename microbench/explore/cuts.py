"""One metric of a stored sweep along one axis, with every other axis held at a value."""

from collections.abc import Mapping
from typing import Any

from pandas import DataFrame

from microbench import plots
from microbench.catalog.analyzed import AnalyzedResult
from microbench.core.conditions import HOST_SLOWDOWN
from microbench.core.errors import MicrobenchError
from microbench.core.result import RUNNER_COLUMNS
from microbench.core.units import format_bytes, unit_of
from microbench.plots.theme import Chart
from microbench.stats.estimates import select
from microbench.stats.intervals import MIN_SAMPLES, median_interval

_MOST_BARS = 40


def axes_of(reading: AnalyzedResult) -> list[str]:
    """Those with the most values first."""
    names = [name for point in reading.result.points[:1] for name in point.axes]
    return sorted(names, key=lambda name: -reading.samples[name].nunique()) if len(reading.samples) else []


def metrics_of(reading: AnalyzedResult) -> list[str]:
    """What the probe measured: the stored columns, those that end in a unit first."""
    taken = {*RUNNER_COLUMNS, HOST_SLOWDOWN, *axes_of(reading)}
    return sorted((name for name in reading.result.samples if name not in taken), key=lambda name: not _has_unit(name))


def values_of(reading: AnalyzedResult, axis: str, held: Mapping[str, Any]) -> dict[str, Any]:
    """By label, the values that were measured together with the held ones."""
    return {label(axis, value): value for value in select(reading.samples, held)[axis].unique().tolist()}


def label(axis: str, value: Any) -> str:
    if axis.endswith("_bytes") and not isinstance(value, str):
        rounded = format_bytes(value)
        return rounded if value < 1024 or value & (value - 1) == 0 else f"{rounded} ({value})"
    return str(value)


def cut(reading: AnalyzedResult, metric: str, along: str, held: Mapping[str, Any]) -> tuple[Chart | None, DataFrame]:
    rows = select(reading.samples, held).dropna(subset=metric)
    # The rows of one sample are not independent.
    kept = [name for name in (metric, f"{metric}_ceiling") if name in rows]
    rows = rows.groupby(["gpu", along, "point", "sample"], sort=False)[kept].median().reset_index()
    if rows.empty:
        return None, DataFrame()
    medians = []
    for value, own in rows.groupby(along, sort=False)[metric]:
        middle, *bounds = median_interval(own)
        medians.append([label(along, value), middle, *(bounds if len(own) >= MIN_SAMPLES else [None] * 2), len(own)])
    table = DataFrame(medians, columns=[along, metric, "low", "high", "samples"])
    numeric = rows[along].dtype.kind in "iuf"
    if not numeric and len(table) > _MOST_BARS:
        return None, table
    with Chart.drawing(f"{metric} along {along}") as (drawn, ax):
        if numeric and len(table) > 1:
            plots.curve(ax, rows, along, metric, linear_x=rows[along].min() <= 0)
            if rows[metric].min() < 0:
                ax.set_ylim(bottom=1.1 * rows[metric].min())
        else:
            plots.bars(ax, rows, rows[along].map(lambda value: label(along, value)), metric)
    return drawn, table


def _has_unit(name: str) -> bool:
    try:
        return unit_of(name).quantity != "choice"
    except MicrobenchError:
        return False
