"""Slices a stored sweep: one metric along one axis, with every other axis fixed at a value."""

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

_MAX_BARS = 40


def axes_of(analyzed: AnalyzedResult) -> list[str]:
    """Return the probe's axes, starting with those that have the most values."""
    names = [name for point in analyzed.result.points[:1] for name in point.axes]
    return sorted(names, key=lambda name: -analyzed.samples[name].nunique()) if len(analyzed.samples) else []


def metrics_of(analyzed: AnalyzedResult) -> list[str]:
    """Return the columns that the probe measured, starting with those whose names end in a unit."""
    not_metrics = {*RUNNER_COLUMNS, HOST_SLOWDOWN, *axes_of(analyzed)}
    return sorted(
        (name for name in analyzed.result.samples if name not in not_metrics), key=lambda name: not _has_unit(name)
    )


def values_of(analyzed: AnalyzedResult, axis: str, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of an axis that were measured together with the fixed ones, by their labels."""
    return {value_label(axis, value): value for value in select(analyzed.samples, fixed)[axis].unique().tolist()}


def value_label(axis: str, value: Any) -> str:
    if axis.endswith("_bytes") and not isinstance(value, str):
        exact = value < 1024 or value & (value - 1) == 0  # otherwise two values could round to the same label
        return format_bytes(value) if exact else f"{format_bytes(value)} ({value})"
    return str(value)


def slice_along(
    analyzed: AnalyzedResult, metric: str, along: str, fixed: Mapping[str, Any]
) -> tuple[Chart | None, DataFrame]:
    """Return a slice's chart and its table of medians. The chart is None if it would be empty or too crowded."""
    rows = select(analyzed.samples, fixed).dropna(subset=metric)
    # The rows of one sample are not independent, so each sample is first reduced to its median.
    columns = [name for name in (metric, f"{metric}_ceiling") if name in rows]
    rows = rows.groupby(["gpu", along, "point", "sample"], sort=False)[columns].median().reset_index()
    if rows.empty:
        return None, DataFrame()
    medians = []
    for value, values in rows.groupby(along, sort=False)[metric]:
        median, low, high = median_interval(values)
        interval = [low, high] if len(values) >= MIN_SAMPLES else [None, None]
        medians.append([value_label(along, value), median, *interval, len(values)])
    table = DataFrame(medians, columns=[along, metric, "low", "high", "samples"])
    numeric = rows[along].dtype.kind in "iuf"
    if not numeric and len(table) > _MAX_BARS:
        return None, table
    with Chart.drawing(f"{metric} along {along}") as (chart, ax):
        if numeric and len(table) > 1:
            plots.curve(ax, rows, along, metric, linear_x=rows[along].min() <= 0)
            if rows[metric].min() < 0:
                ax.set_ylim(bottom=1.1 * rows[metric].min())
        else:
            plots.bars(ax, rows, rows[along].map(lambda value: value_label(along, value)), metric)
    return chart, table


def _has_unit(name: str) -> bool:
    try:
        return unit_of(name).quantity != "choice"
    except MicrobenchError:
        return False
